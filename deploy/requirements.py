"""Print the dependencies in ./pyproject.toml, with those of the extras that are named."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [each for name in sys.argv[1:] for each in project["optional-dependencies"][name]]
print("\n".join([*project["dependencies"], *extras]))
