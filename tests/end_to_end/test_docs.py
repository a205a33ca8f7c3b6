"""The docs' examples run, their commands parse, and their links lead somewhere."""

import re
import shlex
import subprocess
import sys

import pytest

import lookhere
from benchmarks.processes import served
from lookhere_cli.main import build_parser
from tests.support.data import blocks
from tests.support.needs import ROOT, need_program

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
API = (ROOT / "docs" / "api.md").read_text()


@pytest.fixture(scope="module")
def web(address):
    with served("web", "--captioner", address, "--vqa", address) as server:
        yield server.address


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "code"),
    re.findall(r"```(python|sh)\n(.*?)```", API, re.S),
    ids=lambda text: text.split()[0],
)
def test_api_examples(language, code, address, web, tiny, tmp_path):
    blocks().save(tmp_path / "photo.jpg")
    code = re.sub(r"127\.0\.0\.1:5005\d", address, code).replace("127.0.0.1:8000", web)
    code = code.replace("load_captioner()", f"load_captioner({str(tiny['captioner'])!r})")
    if language == "sh":
        need_program(code.split()[0])
    command = [sys.executable, "-c"] if language == "python" else ["bash", "-ec"]
    done = subprocess.run([*command, code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()
    assert language == "python" or '"caption"' in done.stdout


def test_every_public_name_is_documented_and_importable():
    assert [name for name in lookhere.__all__ if f"`{name}`" not in API] == []
    assert all(getattr(lookhere, name) for name in lookhere.__all__)


def test_commands_in_the_docs_parse():
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    code = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.S))
    commands = re.findall(r"(?:^|[ /])lookhere ([a-z].*)", code, re.M)
    assert len(commands) > 15
    for command in commands:
        assert build_parser().parse_args(shlex.split(command, comments=True)).run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
