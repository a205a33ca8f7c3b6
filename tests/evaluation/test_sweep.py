"""`evaluate --sweep layers`."""

import json

import pytest

from lookhere import Box, Steering, Target
from tests.support.data import read_jsonl
from tests.support.needs import ROOT

DATA = ROOT / "tests" / "fixtures" / "released-0.1.0" / "data"  # a dog, a cat and a small ball
SWEEP = "--sweep", "layers", "--brief", "--no-questions", "--crops", 0


@pytest.fixture
def sweep(cli, tmp_path):
    def run(at, *flags):
        return cli("evaluate", DATA, "--out", tmp_path, "--captioner", at, "--workers", 0, *flags)

    return run


def test_it_forces_each_layer_and_counts_what_each_named(sweep, address, captioner, cli, tmp_path):
    assert sweep(address, *SWEEP, "--policy", "schedule-1,0.5", "--heads", "0-2")[0] == 0
    records = read_jsonl(tmp_path / "records.jsonl")
    [image, *_] = (each for each in records if each["kind"] == "image")
    [box, *_] = large = [each for each in records if each["kind"] == "box" and each["large"]]
    swept = [each for each in records if each.get("condition") == "swept"]
    own = {each["layers"]: each["text"] for each in swept if each["id"] == box["id"]}
    assert sorted(own) == ["0", "0-2", "1", "1-2", "2"]
    assert len(swept) == len(own) * len(large)
    targets = [
        Target(Box(*box["bbox"]), policy="schedule-1,0.5", steering=Steering(layers=k, heads="0-2"))
        for k in own
    ]
    direct = captioner.caption(next(DATA.rglob(image["file"])), targets)
    assert [caption.text for caption in direct] == list(own.values())

    # As if only layer 1 mattered.
    categories = {each["id"]: each["category"] for each in large}
    for each in swept:
        is_heard = each["layers"] in ("1", "0-2", "1-2")
        each["text"] = f"a {categories[each['id']]}" if is_heard else "a room"
    (tmp_path / "records.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    assert "Layers" in cli("report", tmp_path)[1]
    for figures in json.loads((tmp_path / "metrics.json").read_text())["layers"].values():
        assert [figures["alone"][layer]["value"] for layer in "012"] == [0, 100, 0]
        assert [figures["onward"][layer]["value"] for layer in "012"] == [100, 100, 0]
        assert figures["unforced"]["of"] == len(large)
    assert 'alt="Controllability, k@1, by the layers' in (tmp_path / "report.html").read_text()
    assert sweep(address)[0] == 0  # it resumes with the sweep that it recorded


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (("--layers", "1"), "leave out --layers"),
        (("--policy", "self-attending"), "never forces"),
        (("--heads", "9"), "only heads 0 to 3"),
    ],
)
def test_a_sweep_that_cannot_apply_is_refused(sweep, address, flags, problem):
    code, _, logged = sweep(address, *SWEEP, *flags)
    assert code == 2
    assert problem in logged


def test_a_model_with_no_layers_cannot_be_swept(sweep, later):
    assert "no layers to choose from" in sweep(later, *SWEEP)[2]
