"""The recipes in the docs, run as they stand, with a tiny model."""

import re
import shlex

import nbclient
import nbformat
import pytest
from pycocotools.coco import COCO

from tests.support.data import png
from tests.support.needs import ROOT

RECIPES = (ROOT / "docs" / "recipes.md").read_text()


@pytest.fixture
def follow(cli, host, teachable, adapter, tmp_path, monkeypatch):
    """Runs the commands under a heading, beside a YOLO folder."""
    for folder in ("images", "labels"):
        (tmp_path / "yolo" / folder).mkdir(parents=True)
    (tmp_path / "yolo" / "images" / "1.png").write_bytes(png(1))
    (tmp_path / "yolo" / "labels" / "1.txt").write_text(
        "1 .25 .4167 .5 .8333\n1 .45 .2 .95 .2 .95 .9 .45 .9\n"
    )
    (tmp_path / "yolo" / "data.yaml").write_text("names: [dog, cat]\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOKHERE_CAPTIONER", host(captioner=teachable, adapter=adapter))

    def run(heading):
        printed = ""
        for command in re.search(rf"## {heading}\n.*?```sh\n(.*?)```", RECIPES, re.S)[
            1
        ].splitlines():
            code, out, logged = cli(*shlex.split(command, comments=True)[1:])
            assert code == 0, logged
            printed += out
        return printed

    return run


@pytest.mark.slow
def test_yolo_to_coco(follow, tmp_path):
    follow("A YOLO folder to COCO with captions")
    coco = COCO(tmp_path / "captioned.json")
    box, polygon = coco.loadAnns(coco.getAnnIds(coco.getImgIds()))
    assert (box["name"], coco.cats[box["category_id"]]["name"]) == ("dog", "cat")
    assert box["bbox"] == pytest.approx([0, 0, 80, 100], abs=0.01)
    assert coco.annToMask(polygon).sum() == pytest.approx(80 * 84, rel=0.05)


@pytest.mark.slow
def test_audit_and_review(follow, tmp_path):
    assert re.search(r"\| cat +\| \S+ +\| dog ", follow("Audit and review"))
    assert "category_probability" in (tmp_path / "review.html").read_text()


@pytest.mark.slow
def test_the_notebook_runs_and_draws_and_is_the_recipe(teachable, adapter, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "detections.ipynb", 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    recipe = re.search(r"```python\n(.*?)```", RECIPES, re.S)[1]
    assert recipe.split() == " ".join(cell.source for cell in code).split()
    for cell in code:
        tiny = f"load_captioner({str(teachable)!r}, adapter={str(adapter)!r})"
        cell.source = cell.source.replace("load_captioner()", tiny)
    nbclient.execute(notebook, cwd=tmp_path)
    shown = [output["data"] for cell in code for output in cell.outputs if "data" in output]
    assert "<img" in shown[0]["text/html"]
    assert "name_confidence" in shown[1]["text/plain"]
