"""The recipes in the docs, run as they stand, with a tiny model."""

import re
import shlex
from pathlib import Path

import nbclient
import nbformat
import pytest
import supervision as sv
from playwright.sync_api import expect
from pycocotools.coco import COCO

from tests.support import oracle
from tests.support.browser import opened, screenshot
from tests.support.data import png, read_jsonl
from tests.support.labelled import about, files_in
from tests.support.needs import ROOT

RECIPES = (ROOT / "docs" / "recipes.md").read_text()


def commands_under(heading):
    block = re.search(rf"## {heading}\n.*?```sh\n(.*?)```", RECIPES, re.S)[1]
    return [shlex.split(command, comments=True)[1:] for command in block.splitlines()]


@pytest.fixture
def follow(cli, host, teachable, adapter, tiny_owl, tmp_path, monkeypatch):
    """Runs the commands under a heading, beside a YOLO folder."""
    for folder in ("images", "labels"):
        (tmp_path / "yolo" / folder).mkdir(parents=True)
    (tmp_path / "yolo" / "images" / "1.png").write_bytes(png(1))
    (tmp_path / "yolo" / "labels" / "1.txt").write_text(
        "1 .25 .4167 .5 .8333\n1 .45 .2 .95 .2 .95 .9 .45 .9\n"
    )
    (tmp_path / "yolo" / "data.yaml").write_text("names: [dog, cat]\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "LOOKHERE_CAPTIONER", host(captioner=teachable, adapter=adapter, finder=tiny_owl)
    )

    def run(heading):
        printed = ""
        for words in commands_under(heading):
            code, out, logged = cli(*words)
            assert code == 0, logged
            printed += out
        return printed

    return run


@pytest.mark.slow
def test_an_unlabelled_folder_to_a_first_data_set(follow, tmp_path):
    (tmp_path / "photos" / "monday").mkdir(parents=True)
    for number, name in enumerate(("a.png", "monday/a.png")):
        (tmp_path / "photos" / name).write_bytes(png(number))
    assert "2 images = 2 searched" in follow("An unlabelled folder to a first data set")
    coco = COCO(tmp_path / "first.json")
    assert [coco.cats[number]["name"] for number in coco.cats] == ["forklift", "pallet", "person"]
    assert [image["file_name"] for image in coco.imgs.values()] == ["a.png", "monday/a.png"]
    lines = read_jsonl(tmp_path / "found.jsonl")
    assert [
        (coco.cats[a["category_id"]]["name"], a["bbox"], a["score"]) for a in coco.anns.values()
    ] == [(line["category"], line["bbox"], line["score"]) for line in lines]
    assert lines[0]["category"] in (tmp_path / "review.html").read_text()


@pytest.mark.slow
def test_yolo_to_coco(follow, tmp_path):
    follow("A YOLO folder to COCO with captions")
    coco = COCO(tmp_path / "captioned.json")
    box, polygon = coco.loadAnns(coco.getAnnIds(coco.getImgIds()))
    assert (box["name"], coco.cats[box["category_id"]]["name"]) == ("dog", "cat")
    assert box["bbox"] == pytest.approx([0, 0, 80, 100], abs=0.01)
    assert coco.annToMask(polygon).sum() == pytest.approx(80 * 84, rel=0.05)


@pytest.mark.slow
def test_from_planted_faults_to_a_corrected_folder(cli, address, tmp_path, monkeypatch):
    oracle.install(monkeypatch)
    before = files_in(oracle.write_planted(tmp_path / "yolo"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOKHERE_CAPTIONER", address)
    audit, export, apply = commands_under("Audit, decide and correct")
    for words in (audit, export):
        code, _, logged = cli(*words, *["--workers", 0] * (words is audit))
        assert code == 0, logged
    with opened((tmp_path / "review.html").as_uri()) as page:
        page.keyboard.type("aaaaad")  # the five findings, and a slip on the first right box
        page.reload()
        page.keyboard.type("u")
        expect(page.locator("#progress")).to_have_text("5 decided, 0 findings to go")
        screenshot(page, "decided")
        with page.expect_download() as download:
            page.click("#download")
        download.value.save_as(tmp_path / download.value.suggested_filename)
    code, printed, logged = cli(*apply)
    assert code == 0, logged
    assert "5 decisions = 1 relabelled + 1 moved + 2 deleted + 1 added + 0 kept" in printed
    assert files_in(tmp_path / "yolo") == before
    theirs = sv.DetectionDataset.from_yolo("fixed/images", "fixed/labels", "fixed/data.yaml")
    corrected = {}
    for path, found in theirs.annotations.items():
        regions = zip(found.class_id, sv.xyxy_to_xywh(found.xyxy).tolist(), strict=True)
        corrected[Path(path).name] = [(theirs.classes[number], box) for number, box in regions]
    assert corrected == about(oracle.TRUTH)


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
