"""What the default experiment asks of a captioner that names, and what it makes of the replies."""

import json
import re
import shutil

import numpy as np
import pytest

from lookhere import Box, Mask
from lookhere_eval.jobs.sampling import draw_point
from tests.support.data import read_jsonl, write_json
from tests.support.needs import ROOT

DATA = ROOT / "tests" / "fixtures" / "released-0.1.0" / "data"  # a dog, a cat and a small ball


def captions(run):
    return [each for each in read_jsonl(run / "records.jsonl") if each["kind"] == "caption"]


def test_a_brief_run_with_zoom_and_pairs(job, later, tmp_path):
    extras = ("--zooms", 1, "--pairs", 9)
    printed = job("evaluate", DATA, tmp_path, later, "--brief", "--crops", 1, *extras)
    made = [(each["condition"], each.get("policy")) for each in captions(tmp_path)]
    assert {kind: made.count(kind) for kind in made} == {
        ("unforced", None): 2,
        ("steered", "named"): 6 + 2,  # boxes, and the "other" question of each image
        ("steered", "tapered-4"): 6,
        ("mask", "named"): 6,
        ("point", "named"): 4,
        ("zoomed", "named"): 1,
        ("in-order", "named"): 2,
        ("crop", None): 1,
    }
    for each in captions(tmp_path):
        if each["condition"] in ("mask", "point"):
            assert each["text"].startswith(f"a dog in {each['condition'].title()} named object 5")
    first_table = printed.split("### ")[1].splitlines()
    rows = {
        cells[1].strip(): cells[2:-1] for line in first_table[4:] if (cells := line.split("|"))[1:]
    }
    assert first_table[0] == "Single subject"
    assert [each.strip() for each in rows["Measure"][-3:]] == [
        "Forcing alone",
        "No zoom",
        "Steered",
    ]
    for label, count in {
        "Large boxes": "2/4",
        "Small boxes": "0/2",
        "Small boxes, with zoom": "1/1",
        "Masks of large objects": "2/4",
        "Points in large objects": "2/4",
        "Two objects: both named": "2/2",
    }.items():
        assert count in rows[label][-1], label
    assert 'alt="Precision against coverage' in (tmp_path / "report.html").read_text()


def test_the_report_mentions_only_what_ran(job, address, tmp_path):
    job("evaluate", DATA, tmp_path, address, "--brief", "--crops", 0)
    page = re.sub(
        r'"data:[^"]*"|<pre>.*</pre>', "", (tmp_path / "report.html").read_text(), flags=re.S
    )
    for text in (page, (tmp_path / "tables.md").read_text()):
        assert "crop" not in text.lower()
        assert "(pub.)" not in text


def test_labels_are_the_data_sets_class_names(job, address, tmp_path):
    job("evaluate", DATA, tmp_path, address, "--brief", "--crops", 0, "--label-images", 1)
    scored = [each["label_scores"] for each in captions(tmp_path) if "label" in each]
    names = [sorted(score["text"] for score in scores) for scores in scored]
    assert names == [["cat", "dog", "sports ball"]] * 3
    found = json.loads((tmp_path / "metrics.json").read_text())["steering"]
    assert [found[size]["label"]["steered"]["of"] for size in ("large", "small")] == [2, 1]


def test_outside_coco(job, later, tmp_path):
    data = shutil.copytree(DATA, tmp_path / "data")
    instances = json.loads((data / "instances.json").read_text())
    instances["categories"] = [
        {"id": 1, "name": "hound", "synonyms": ["hunting_dog"], "in_coco": False},
        {"id": 2, "name": "feline", "in_coco": True},
        {"id": 3, "name": "marble", "in_coco": False},  # too small
    ]
    instances["annotations"][3]["coco_box"] = "dog"  # the second image's hound
    write_json(data / "instances.json", instances)
    printed = job("evaluate", data, tmp_path / "run", later, "--outside-coco", "--crops", 0)
    assert {(c["image_id"], c.get("id")) for c in captions(tmp_path / "run")} == {
        (1, None),
        (1, 11),
    }
    [row] = [line for line in printed.split("### ")[1].splitlines() if "Boxes outside" in line]
    assert row.rstrip(" |").endswith("100.0 (1/1)")
    assert "an absent object" not in printed


def test_an_extra_that_the_model_lacks_is_refused_at_the_start(job, host, tmp_path):
    at = host(captioner="tests.evaluation.echo:Echo", vqa="tests.evaluation.echo:EchoAnswerer")
    assert "does not list 'in-order'" in job("evaluate", DATA, tmp_path, at, "--pairs", 1, expect=2)


def test_points_reach_every_pixel_of_a_mask_and_no_other():
    pixels = np.array([[1, 0, 0, 1], [1, 0, 1, 0], [0, 0, 1, 1]])
    mask, whole = Mask.from_array(pixels), Box(0, 0, 40, 30)
    points = [draw_point(whole, mask, (40, 30), seed, 1) for seed in range(60)]
    reached = {(int(each.y // 10), int(each.x // 10)) for each in points}
    assert reached == set(map(tuple, np.argwhere(pixels).tolist()))


@pytest.mark.parametrize("seed", range(5))
def test_without_a_mask_a_point_is_near_the_middle_of_what_is_in_the_image(seed):
    point = draw_point(Box(70, 0, 300, 60), None, (100, 100), seed, 1)
    assert 80 <= point.x <= 90
    assert 20 <= point.y <= 40
