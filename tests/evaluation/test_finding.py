"""`annotate --find` and `evaluate --preset find`."""

import json
import re

import pytest

from lookhere import Client
from lookhere.datasets import DataFiles, load_dataset
from lookhere_eval.report.write import write_report
from tests.support.data import png, read_jsonl, write_json
from tests.support.owl import write_tiny_owl

FEW = "--min-score", 0, "--max-regions", 3


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in (1, 2, 3):
        (folder / f"{number}.png").write_bytes(png(number))
    return folder


@pytest.fixture
def using_the_second_look(monkeypatch):
    monkeypatch.delenv("LOOKHERE_NAMER")


@pytest.fixture
def annotate(job, finding, photos, tmp_path, using_the_second_look):
    def run(*flags, **options):
        return job("annotate", photos, tmp_path / "out.jsonl", finding, *flags, **options)

    return run


def test_each_thing_gets_a_line_and_a_bad_photo_its_error(annotate, finding, photos, tmp_path):
    (photos / "2.png").write_bytes(png(2)[:70])
    printed = annotate("--find", "zebra, a red car", "--segment", *FEW)
    assert printed.startswith("3 images = 2 searched + 1 errors")
    lines = read_jsonl(tmp_path / "out.jsonl")
    with Client(finding) as client:
        expected = client.find(png(1), ["zebra", "a red car"], min_score=0, max_regions=3)
    assert [line["file"] for line in lines] == ["1.png"] * 3 + ["2.png"] + ["3.png"] * 3
    for line, found in zip(lines, expected, strict=False):
        assert (line["category"], line["score"]) == (found.query, round(found.score, 4))
        assert line["bbox"] == pytest.approx(found.box.xywh, abs=0.051)
        assert line["segmentation"]["size"] == [120, 160]
    assert "damaged" in lines[3]["error"]
    models = json.loads((tmp_path / "out.jsonl.manifest.json").read_text())["models"]
    assert set(models) == {"finder", "namer", "segmenter"}
    assert models["finder"]["revision"] == expected.receipt.model_revision


def test_it_resumes_to_the_same_lines_and_redoes_a_changed_photo(annotate, photos, tmp_path):
    annotate("--find", "zebra,cat", *FEW)
    whole = (out := tmp_path / "out.jsonl").read_bytes()
    out.write_bytes(b"".join(whole.splitlines(True)[:5])[:-9])  # torn within the second image
    assert "(1 images were already there)" in annotate()
    assert out.read_bytes() == whole
    (photos / "1.png").write_bytes(png(9))
    assert "(2 images were already there)" in annotate()
    assert out.read_bytes().splitlines()[3:] == whole.splitlines()[3:]
    assert out.read_bytes().splitlines()[0] != whole.splitlines()[0]


def test_other_texts_or_another_finder_cannot_resume_it(annotate, cli, tiny_owl, photos, tmp_path):
    command = "annotate", photos, "--out", tmp_path / "out.jsonl", "--workers", 0
    command += "--namer", "none", "--precision", "fp32"
    assert cli(*command, "--find", "zebra,cat", "--finder", tiny_owl, "--limit", 1)[0] == 0
    before = (tmp_path / "out.jsonl").read_bytes()
    assert "settings.find.texts was" in annotate("--find", "cat,zebra", expect=2)
    other = write_tiny_owl(tmp_path / "other", seed=1)
    assert "models.finder.revision was" in cli(*command, "--finder", other)[2]
    assert (tmp_path / "out.jsonl").read_bytes() == before
    # It began with no second look, and goes on without the one that this service has.
    assert "(1 images were already there)" in annotate("--limit", 3)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--find", "cat", "--labels", "a,b"], "--labels: cannot apply"),
        (["--find", " , "], "give at least one"),
        (["--find", "cat," + "very " * 40 + "long"], "the text 'very very"),
        (["--min-score", "0.2"], "it is for --find"),
    ],
)
def test_what_cannot_apply_is_refused_before_any_line(annotate, tmp_path, flags, said):
    assert said in annotate(*flags, expect=2)
    assert not (tmp_path / "out.jsonl").exists()


def test_a_labelled_folder_is_searched_whole_for_the_texts_alone(job, finding, photos, tmp_path):
    (tmp_path / "yolo" / "labels").mkdir(parents=True)
    photos.rename(tmp_path / "yolo" / "images")
    (tmp_path / "yolo" / "labels" / "2.txt").write_text("0 .5 .5 .5 .5\n")
    job("annotate", tmp_path / "yolo", tmp_path / "out.jsonl", finding, "--find", "zebra", *FEW)
    found = {(line["file"], line["category"]) for line in read_jsonl(tmp_path / "out.jsonl")}
    assert found == {(f"{number}.png", "zebra") for number in (1, 2, 3)}


def test_lines_of_captions_are_not_searched_over(annotate):
    annotate("--limit", 1)
    assert "--find did not make" in annotate("--find", "cat", expect=2)


def test_an_export_has_exactly_the_classes_and_every_photo(annotate, cli, tmp_path):
    (tmp_path / "classes.txt").write_text("zebra\nMercedes, red\napple\n")
    annotate("--find-file", tmp_path / "classes.txt", "--min-score", 1)
    out = tmp_path / "found.json"
    assert cli("export", tmp_path / "out.jsonl", "--format", "coco", "--out", out)[0] == 0
    coco = json.loads(out.read_text())
    names = [(each["id"], each["name"]) for each in coco["categories"]]
    assert names == [(1, "zebra"), (2, "Mercedes, red"), (3, "apple")]
    assert (len(coco["images"]), coco["annotations"]) == (3, [])


def test_a_yolo_export_numbers_the_texts_and_drops_boxes_under_the_threshold(
    annotate, cli, tmp_path
):
    annotate("--find", "zebra,cat", *FEW)
    lines = sorted(read_jsonl(tmp_path / "out.jsonl"), key=lambda line: -line["score"])
    flags = "--format", "yolo", "--out", tmp_path / "yolo", "--min-confidence", lines[3]["score"]
    assert "9 lines = 4 kept + 5 under" in cli("export", tmp_path / "out.jsonl", *flags)[1]
    exported = load_dataset(DataFiles(tmp_path / "yolo"))
    assert exported.class_ids == {0: "zebra", 1: "cat"}
    classes = [each.category for sample in exported.samples for each in sample.annotations]
    assert sorted(classes) == sorted(line["category"] for line in lines[:4])


@pytest.mark.usefixtures("using_the_second_look")
def test_the_experiment_runs_resumes_and_has_both_conditions(job, cli, finding, dataset, tmp_path):
    printed = job("evaluate", dataset, tmp_path, finding, "--preset", "find", "--limit", 2)
    assert re.search(r"With the second look +\| Detector alone", printed)
    figures = json.loads((tmp_path / "metrics.json").read_text())["find"]
    assert figures["best_box"]["checked"]["of"] == figures["best_box"]["alone"]["of"] == 6
    assert "tie. With the second look" in cli("report", tmp_path, "--compare", tmp_path)[1]
    whole = (records := tmp_path / "records.jsonl").read_bytes()
    records.write_bytes(whole[:-20])
    job("evaluate", dataset, tmp_path, finding)
    assert records.read_bytes() == whole
    assert "cannot apply" in job("evaluate", dataset, tmp_path, finding, "--zooms", 2, expect=2)


def test_the_measures_of_a_worked_example(tmp_path):
    def box(category, x, is_crowd=False):
        facts = {"category": category, "is_crowd": is_crowd, "is_ignored": False}
        return {"kind": "box", "id": x, "bbox": [x, 0, 10, 10], **facts}

    def found(query, x, score):
        return {"query": query, "bbox": [x, 0, 10, 10], "score": score}

    regions = [
        found("dog", 0, 0.95),  # right
        found("dog", 1, 0.85),  # the same dog again
        found("dog", 60, 0.75),  # in a crowd, which counts neither way
        found("cat", 20, 0.65),  # absent, and an animal as the dog is
        found("car", 40, 0.25),  # right, but not listed
    ]
    search = {"kind": "search", "condition": "checked", "best": regions[::4], "regions": regions}
    image = {"kind": "image", "categories": ["car", "dog"], "features": {}}
    records = [box("dog", 0), box("dog", 20), box("car", 40), box("dog", 60, True), search, image]
    lines = [json.dumps(record | {"image_id": 1}) + "\n" for record in records]
    (tmp_path / "records.jsonl").write_text("".join(lines))
    groups = {"dog": "animal", "cat": "animal", "car": "vehicle", "bus": "vehicle", "fork": "tool"}
    manifest = {
        "format_version": 2,
        "settings": {"preset": "find", "conditions": ["checked"], "min_score": 0.5},
        "data": {"images": 1},
        "models": {},
        "categories": list(groups),
        "supercategories": groups,
        "partly_labelled": False,
    }
    write_json(tmp_path / "manifest.json", manifest)

    figures = write_report(tmp_path).scored.metrics()["find"]

    counts = {key: (each["checked"]["n"], each["checked"]["of"]) for key, each in figures.items()}
    assert counts["best_box"] == (2, 2)
    assert counts["best_box_listed"] == (1, 2)
    assert (counts["absent_sibling"], counts["absent"]) == ((1, 2), (1, 3))
    assert counts["precision"] == counts["recall"] == (1, 3)
    assert figures["calibration"]["checked"]["value"] == pytest.approx(
        (0.05 + 0.85 + 0.65 + 0.75) / 4
    )
    # Dogs have full precision at 51 of COCO's 101 recalls, and cars at all.
    assert figures["ap"]["checked"]["value"] == pytest.approx(100 * (51 / 101 + 1) / 2)

    write_json(tmp_path / "manifest.json", manifest | {"partly_labelled": True})
    assert set(write_report(tmp_path).scored.metrics()["find"]) == {"best_box", "best_box_listed"}
