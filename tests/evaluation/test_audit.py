"""An audit's findings, their resuming, and what exports make of them."""

import json

import pytest
from pycocotools.coco import COCO

from lookhere import Box
from lookhere.results import Found
from lookhere_eval.findings.evidence import Scene, Seen
from lookhere_eval.findings.judging import FINDINGS, judge
from tests.support import oracle
from tests.support.data import read_jsonl, write_json
from tests.support.labelled import about, put, read

EXPECTED = [
    ("a.png", 1, "ok", None),
    ("a.png", 2, "wrong-class", {"action": "relabel", "category": "cat"}),
    ("a.png", 3, "ok", None),
    ("a.png", 4, "duplicate", {"action": "delete"}),
    ("a.png", 5, "empty", {"action": "delete"}),
    ("b.png", 6, "loose", {"action": "move", "xywh": [10, 10, 30, 30]}),
    ("c.png", None, "missing", {"action": "add", "category": "bench", "xywh": [4, 4, 50, 40]}),
    ("d.png", None, "ok", None),
]


def findings(path):
    keys = ("file", "annotation_id", "finding", "suggestion")
    return [tuple(line[key] for key in keys) for line in read_jsonl(path)]


@pytest.fixture
def asked(monkeypatch):
    return oracle.install(monkeypatch)


@pytest.fixture
def audit(job, later, asked, tmp_path):
    def run(*flags, **options):
        return job("audit", tmp_path / "data", tmp_path / "audit.jsonl", later, *flags, **options)

    return run


def test_each_kind_is_found_with_its_fix(audit, tmp_path):
    oracle.write_planted(tmp_path / "data")
    printed = audit()
    out = tmp_path / "audit.jsonl"
    assert findings(out) == EXPECTED
    assert "8 regions and images with none = 8 audited + 0 errors" in printed
    assert "3 ok, 1 wrong-class, 1 empty, 1 duplicate, 1 loose, 1 missing" in printed
    assert "relabel as cat" in printed
    lines = read_jsonl(out)
    assert lines[3]["duplicate_of"] == 3
    assert all(0.4 <= line["finding_score"] <= 1 for line in lines[:-1])
    assert (lines[6]["caption"], lines[6]["xywh"]) == ("a bench", [4, 4, 50, 40])


def test_without_captions_the_findings_are_the_same(audit, tmp_path):
    oracle.write_planted(tmp_path / "data")
    assert "no use for a policy" in audit("--no-captions", "--beams", 2, expect=2)
    audit("--no-captions", "--limit", 1)
    audit("--limit", 9)  # the flag is remembered
    assert findings(tmp_path / "audit.jsonl") == EXPECTED
    assert not any("caption" in line for line in read_jsonl(tmp_path / "audit.jsonl"))


def test_a_kill_anywhere_loses_no_missing_box(audit, asked, tmp_path):
    labels = oracle.write_planted(tmp_path / "data") / "labels"
    put(labels / "a.txt", (labels / "a.txt").read_text().splitlines()[0])
    audit()
    whole = (out := tmp_path / "audit.jsonl").read_text()
    assert [line[2] for line in findings(out)[:3]] == ["missing", "missing", "ok"]
    lines = whole.splitlines(keepends=True)
    for count in range(1, len(lines)):
        out.write_text("".join(lines[:count]) + lines[count][:30])
        audit()
        assert out.read_text() == whole
    asked.clear()
    assert "4 lines were already there" in audit()
    assert len(asked) == 1  # the trial of the labels


def test_a_corrected_label_has_its_image_judged_again(audit, tmp_path):
    labels = oracle.write_planted(tmp_path / "data") / "labels"
    audit()
    rows = (labels / "a.txt").read_text().splitlines()
    put(labels / "a.txt", "\n".join([*rows[:2], "1 .9 .9 .1 .1", *rows[3:]]))  # the twin has gone
    put(labels / "c.txt", "2 0.453125 0.5 0.78125 0.8333")
    audit()
    found = findings(tmp_path / "audit.jsonl")
    assert (found[3][2], found[6][1:3], len(found)) == ("ok", (7, "ok"), 8)


def test_synonyms_count_for_their_class_and_partial_labels_lack_nothing(audit, tmp_path):
    path = oracle.write_planted(tmp_path / "data", "coco") / "instances.json"
    content = json.loads(path.read_text())
    content["categories"][0] |= {"name": "canis", "synonyms": ["puppy", "cat"]}
    content["images"][0]["neg_category_ids"] = []
    write_json(path, content)
    audit()
    lines = read_jsonl(tmp_path / "audit.jsonl")
    assert [lines[0][key] for key in ("finding", "label")] == ["ok", "canis"]
    assert lines[0]["category_probability"] > 0.9
    assert "missing" not in [line["finding"] for line in lines]


def test_exports_carry_findings_and_add_no_box_undecided(audit, cli, tmp_path):
    oracle.write_planted(tmp_path / "data")
    audit()
    for kind, name in (
        ("label-studio", "t.json"),
        ("coco", "c.json"),
        ("yolo", "y"),
        ("csv", "t.csv"),
    ):
        code, _, logged = cli(
            "export", tmp_path / "audit.jsonl", "--format", kind, "--out", tmp_path / name
        )
        assert (code, "unfinished" in logged) == (0, False)
    assert read(tmp_path / "y") == about(oracle.PLANTED)
    assert [each["finding"] for each in COCO(tmp_path / "c.json").anns.values()] == [
        line[2] for line in EXPECTED[:6]
    ]
    first, _, third, last = json.loads((tmp_path / "t.json").read_text())
    assert [task["data"]["findings"] for task in (first, last)] == [
        "duplicate, empty, wrong-class",
        "",
    ]
    [said] = [each for each in third["predictions"][0]["result"] if each["from_name"] == "finding"]
    assert said["value"]["text"][0].endswith("add as bench")
    assert third["predictions"][0]["score"] < last["predictions"][0]["score"]


def test_a_crowd_is_not_judged_and_its_members_are_not_missing():
    crowd = Seen(Box(0, 0, 90, 90), "dog", {"dog": 0, "cat": 1}, is_exempt=True)
    found = [
        Found(name, Box(10 + 40 * at, 10, 20, 20), 0.9) for at, name in enumerate(["dog", "cat"])
    ]
    scene = Scene((100, 100), [crowd], found)
    assert [verdict.finding for verdict in judge(scene)] == ["ok"]
    assert [each.query for each in scene.proposals()] == ["cat"]


def test_through_a_real_service_every_line_has_a_finding(job, finding, tmp_path):
    data = oracle.write_planted(tmp_path / "data")
    put(data / "labels/d.txt", "0 .5 .5 0 0")
    job("audit", data, out := tmp_path / "audit.jsonl", finding, "--no-captions")
    lines = read_jsonl(out)
    assert all(line["finding"] in ((None,) if "error" in line else FINDINGS) for line in lines)
    assert {line["annotation_id"] for line in lines} == {None, *range(1, 8)}
    assert "finder" in json.loads(out.with_name("audit.jsonl.manifest.json").read_text())["models"]


@pytest.mark.parametrize("side", [20, 60, 400])
def test_a_class_that_the_finder_is_blind_to_is_judged_by_the_second_look(side):
    def finding(own, fits_none=False):
        region = Seen(Box(9, 9, side, side), "pallet", {"pallet": own, "crate": 1 - own}, fits_none)
        return judge(Scene((640, 480), [region], []))[0].finding

    assert (finding(0.95), finding(0.55), finding(0.002)) == ("ok", "ok", "wrong-class")
