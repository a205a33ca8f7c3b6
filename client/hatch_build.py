"""Takes the package from the repository, where it lies outside this folder."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class FromRepository(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        is_unpacked_sdist = Path(self.root, "PKG-INFO").exists()  # which holds its own copy
        if not is_unpacked_sdist:
            build_data["force_include"]["../src/lookhere"] = "lookhere"
