"""The wheel, installed away from the checkout."""

import subprocess
import sys
import tomllib
import zipfile

import pytest

from lookhere import Box
from tests.support.data import png
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

CLIENT = """
import sys, lookhere
with lookhere.Client(sys.argv[1], sys.argv[1]) as client:
    print(client.caption("a.png", lookhere.Box(0, 0, 70, 70))[0].text)
    print(client.ask("a.png", "what").answer)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
    [path] = folder.glob("*.whl")
    return path


def files_under(*folders):
    names = set()
    for folder in folders:
        for path in (ROOT / folder).rglob("*.*"):
            if "__pycache__" not in path.parts:
                names.add(path.relative_to(ROOT / folder).as_posix())
    return names


def files_in(wheel):
    return {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}


def test_the_wheel_holds_every_file_of_the_four_packages(wheel):
    assert files_in(wheel) == files_under("src", "cli", "services", "evaluation")


def test_the_clients_sdist_builds_a_wheel_with_all_its_code(tmp_path):
    # With no flag, `build` makes the sdist, and then the wheel from that alone.
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, ROOT / "client"], check=True)
    [path] = tmp_path.glob("*.whl")
    assert files_in(path) == files_under("src")


def test_the_client_alone_works_on_the_lowest_declared_versions(
    wheel, tmp_path, address, captioner, answerer
):
    whole, light = (
        tomllib.loads((f / "pyproject.toml").read_text())["project"]
        for f in (ROOT, ROOT / "client")
    )
    needed = light["dependencies"]
    assert (needed, light["version"]) == (whole["dependencies"][:4], whole["version"])
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    python, lowest = tmp_path / "bin" / "python", [each.replace(">=", "==") for each in needed]
    subprocess.run([python, "-m", "pip", "install", "-q", *lowest], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", ROOT / "client"], check=True)
    subprocess.run([python, "-m", "pip", "check"], check=True)
    (tmp_path / "a.png").write_bytes(png())
    printed = subprocess.check_output([python, "-c", CLIENT, address], cwd=tmp_path, text=True)
    caption, answer = (
        captioner.caption(png(), Box(0, 0, 70, 70))[0].text,
        answerer.answer(png(), "what")[0].text,
    )
    assert printed.splitlines() == [caption, answer]
    subprocess.run([python, "-m", "pip", "uninstall", "-qy", "lookhere-client"], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-deps", wheel], check=True)
    command = [
        tmp_path / "bin" / "lookhere",
        "caption",
        "a.png",
        "--box",
        "0,0,70,70",
        "--captioner",
        address,
    ]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == f"{caption}\n"
