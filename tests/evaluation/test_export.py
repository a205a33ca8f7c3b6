"""Exports, read back by the tools that they are for; and the audit."""

import csv
import json
import re
import tracemalloc

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from pycocotools.coco import COCO

from lookhere_eval.export import tables
from tests.support.browser import opened, screenshot
from tests.support.compare import nearly
from tests.support.data import png, read_jsonl, write_json

HOSTILE = '</data><img src=x onerror="alert(1)">'


def write_lines(folder, count, per_image=8, **fields):
    (folder / "a.png").write_bytes(png())
    with (path := folder / "lines.jsonl").open("w") as file:
        for number in range(count):
            line = {"image_id": number // per_image, "annotation_id": number, "file": "a.png"}
            line |= {"image_width": 160, "image_height": 120, "xywh": [16, 30, 80, 60]}
            line |= {"category": "dog", "caption": f"caption {number}", "name": "dog"}
            file.write(json.dumps(line | {"name_confidence": number / count} | fields) + "\n")
    return path


@pytest.fixture
def export(cli):
    def run(lines, out, *flags, expect=0):
        code, printed, logged = cli("export", lines, "--out", out, *flags)
        assert code == expect, logged
        return logged if expect else printed

    return run


def test_their_coco_file_comes_back_with_captions(job, export, later, tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    own = {"image_id": 7, "category_id": 3, "area": 1.5}
    theirs = {
        "info": {"year": 2024},
        "images": [{"id": 7, "file_name": "a.png"}, {"id": 8, "file_name": "a.png"}],
        "categories": [{"id": 3, "name": "café"}],
        "annotations": [
            {**own, "id": 2**60, "bbox": [1, 2, 300, 4], "name": "Rex"},
            {**own, "id": 5, "bbox": [1, 2, 0, 4]},
        ],
    }
    source, lines, out = (
        write_json(tmp_path / "instances.json", theirs),
        tmp_path / "l.jsonl",
        tmp_path / "x" / "o.json",
    )
    job("annotate", tmp_path, lines, later)
    first, _ = read_jsonl(lines)
    assert (first["bbox"], first["xywh"]) == ([1, 2, 300, 4], [1, 2, 159, 4])
    assert "clipped" in first["note"]
    assert export(lines, out, "--format", "coco").startswith("2 lines = 1 captions + 0 under")
    added = {
        "caption": first["caption"],
        "name": "dog",
        "name_confidence": 0.75,
        "input_name": "Rex",
    }
    good, bad = theirs["annotations"]
    assert COCO(out).dataset == theirs | {"annotations": [good | added, bad]}
    export(lines, out, "--format", "coco", "--min-confidence", 0.8)
    assert COCO(out).dataset == theirs
    assert "is an input" in export(lines, source, "--format", "coco", expect=2)


def test_a_table_keeps_its_coordinates_and_columns(job, export, later, tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    rows = ["image,x1,y1,x2,y2,label,caption,Shelf", "a.png,10,20,50,90,=cat,mine,007"]
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    job("annotate", tmp_path / "boxes.csv", lines := tmp_path / "l.jsonl", later)
    export(lines, tmp_path / "o.csv")
    export(lines, tmp_path / "o.parquet")
    with (tmp_path / "o.csv").open(encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    [stored] = pq.read_table(tmp_path / "o.parquet").to_pylist()
    assert (row["category"], stored["category"]) == ("'=cat", "=cat")
    assert (json.loads(row["bbox"]), stored["bbox"], stored["xywh"]) == (
        [10, 20, 50, 90],
        [10, 20, 50, 90],
        [10, 20, 40, 70],
    )
    assert [(e["input_caption"], e["Shelf"]) for e in (row, stored)] == [("mine", "007")] * 2
    assert (stored["name_confidence"], stored["cut_off"]) == (0.75, False)


def test_parquet_takes_columns_that_appear_late_or_change_kind(export, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_ROWS_A_GROUP", 1)
    lines = [{"image_id": 1, "n": 1}, {"image_id": "b", "n": 0.5, "big": 2**70, "error": "\udc80"}]
    (path := tmp_path / "l.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lines))
    export(path, tmp_path / "o.parquet")
    assert pq.read_table(tmp_path / "o.parquet").to_pydict() == {
        "image_id": ["1", "b"],
        "n": [1, 0.5],
        "big": [None, str(2**70)],
        "error": [None, "\\udc80"],
    }


def test_label_studio_tasks_are_in_percent(export, tmp_path):
    lines = write_lines(tmp_path, 4, per_image=2, file="x y/a&b.png")
    export(lines, out := tmp_path / "o.json", "--format", "label-studio", "--min-confidence", 0.2)
    first, second = json.loads(out.read_text())
    assert first["data"]["image"] == "/data/local-files/?d=x%20y/a%26b.png"
    box, *texts = first["predictions"][0]["result"]
    assert box["value"] == {"x": 10, "y": 25, "width": 50, "height": 50, "rotation": 0}
    assert [each["value"]["text"] for each in texts] == [["dog"], ["dog"], ["caption 1"]]
    assert second["predictions"][0]["score"] == 0.5


@pytest.mark.parametrize("kind", ["coco", "csv", "parquet", "label-studio"])
def test_memory_does_not_follow_the_lines(export, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(tables, "_ROWS_A_GROUP", 50)
    export(write_lines(tmp_path, 1), tmp_path / "out", "--format", kind)  # imports
    lines = write_lines(tmp_path, 1000, caption="long " * 1000)
    tracemalloc.start()
    try:
        export(lines, tmp_path / "out", "--format", kind)
        assert tracemalloc.get_traced_memory()[1] < lines.stat().st_size / 3
    finally:
        tracemalloc.stop()


def test_what_cannot_be_exported_says_why_and_leaves_no_file(cli, export, dataset, tmp_path):
    lines, out = write_lines(tmp_path, 1), tmp_path / "out"
    assert "csv is not .parquet" in export(lines, out / "o.parquet", "--format", "csv", expect=2)
    assert "coco, label-studio" in export(lines, out / "o.json", expect=2)
    assert "do not say where the photographs are" in export(lines, out / "o.html", expect=2)
    lines.write_text('{"image_id": 1, "annotation_id": 11, "caption": "as released"}\n')
    assert "has no files or boxes" in export(lines, out / "o.json", "--format", "coco", expect=2)
    assert list(out.iterdir()) == []
    export(
        lines, out / "o.json", "--format", "coco", "--instances-file", dataset / "instances.json"
    )
    assert COCO(out / "o.json").anns[11]["caption"] == "as released"
    code, _, logged = cli("annotate", dataset, "--out", out / "o.parquet")
    assert (code, "lookhere export" in logged) == (2, True)


def test_an_audit_finds_a_swapped_label_and_resumes(
    job, host, teachable, adapter, dataset, tmp_path
):
    content = json.loads((dataset / "instances.json").read_text())
    content["annotations"] = [each for each in content["annotations"] if each["category_id"] < 3]
    content["annotations"][0]["category_id"] = 2  # it is a dog
    write_json(tmp_path / "instances.json", content)
    at, out = host(captioner=teachable, adapter=adapter), tmp_path / "audit.jsonl"
    flags = ("--image-dir", dataset / "images", "--limit", 2)
    printed = job("audit", tmp_path, out, at, *flags)
    worst = min(lines := read_jsonl(out), key=lambda line: line["category_probability"])
    assert (worst["annotation_id"], worst["category"], worst["label"]) == (11, "cat", "dog")
    assert re.search(r"\| 1.png +\| 11 +\| cat +\| .*(relabel as|looks like) dog ", printed)
    out.write_text(out.read_text()[:-30])
    assert "3 lines were already there" in job("audit", tmp_path, out, at, *flags)
    assert read_jsonl(out) == nearly(lines)
    assert "audits was true" in job("annotate", tmp_path, out, at, *flags, expect=2)


@pytest.mark.slow
def test_the_gallery_pages_sorts_and_filters_ten_thousand_regions(export, tmp_path):
    lines = write_lines(tmp_path, 10_000, per_image=100, category=HOSTILE)
    export(lines, out := tmp_path / "review.html", "--image-dir", tmp_path)
    with opened(out.as_uri()) as page:
        cards = page.locator("figure")
        expect(page.locator("#count")).to_have_text("1 to 60 of 10000")
        expect(cards.first).to_contain_text(HOSTILE)
        photo, box = (cards.first.locator(part).bounding_box() for part in ("img", ".box"))
        assert (box["x"] - photo["x"]) / photo["width"] == pytest.approx(0.1, abs=0.01)
        assert box["height"] / photo["height"] == pytest.approx(0.5, abs=0.01)
        page.select_option("#order", "sure")
        expect(cards.first).to_contain_text("caption 9999")
        page.select_option("#show", "unsure")
        page.click("#next")
        expect(page.locator("#count")).to_have_text("61 to 120 of 6000")
        screenshot(page, "review")
        page.fill("#find", "caption 123")
        expect(cards).to_have_count(11)
