"""`annotate --questions`, `evaluate --asks` and `report --reader`."""

import json

import pytest

from lookhere import Client
from lookhere_eval.records import ImageRecords
from lookhere_eval.scoring.asking import score_asks
from lookhere_eval.scoring.tally import Tally
from tests.support.answerer import SCRIPTED
from tests.support.data import png, read_jsonl
from tests.support.processes import hosted
from tests.support.segmenter import SEGMENTER


@pytest.fixture(scope="module")
def at(tiny, tiny_owl):
    with hosted(tiny["captioner"], SCRIPTED, finder=tiny_owl, segmenter=SEGMENTER) as address:
        yield address


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def test_lines_are_what_ask_gives_and_resume_and_export_whole(job, cli, dataset, at, tmp_path):
    out = tmp_path / "out.jsonl"
    job("annotate", dataset, out, at, "--questions", "--segment", "--limit", 1)
    colour, denial = first = read_jsonl(out)
    with Client(at, at) as client:
        assert client.ask(png(1), colour["question"]).record().items() <= colour.items()
    assert colour["segmentation"]
    assert (denial["answer"], denial["caption"], denial["box"]) == ("no", None, None)
    job("annotate", dataset, out, at, "--limit", 2)
    assert read_jsonl(out)[:2] == first
    assert "finder" in json.loads((tmp_path / "out.jsonl.manifest.json").read_text())["models"]
    for kind, name in (("csv", "a.csv"), ("parquet", "a.parquet"), ("html", "a.html")):
        code, _, err = cli("export", out, "--format", kind, "--out", tmp_path / name)
        assert code == 0, err
    refusal = job(
        "annotate", dataset, tmp_path / "b.jsonl", at, "--questions", "--prefix", "a", expect=2
    )
    assert "prefix: does not apply" in refusal


def test_a_run_measures_ask_beside_the_blind_experiment(job, dataset, at, tmp_path):
    flags = "--brief", "--crops", 0, "--limit", 3, "--asks", 2
    run = tmp_path / "run"
    assert "### Ask" in job("evaluate", dataset, run, at, *flags)
    figures = metrics(run)["ask"]
    assert (figures["states"]["n"], figures["states"]["of"]) == (2, 2)
    assert (figures["denial_shown"]["n"], figures["denial_shown"]["of"]) == (0, 2)
    assert (figures["true_premise"]["n"], figures["true_premise"]["of"]) == (0, 2)
    records = read_jsonl(run / "records.jsonl")
    job("evaluate", dataset, run, at)
    assert read_jsonl(run / "records.jsonl") == records
    refusal = job("evaluate", dataset, tmp_path / "none", at, *flags, "--no-questions", expect=2)
    assert "asks: needs questions" in refusal


def test_an_absent_class_is_in_no_box_and_no_caption(job, dataset, at, tmp_path):
    instances = json.loads((dataset / "instances.json").read_text())
    instances["categories"] += [{"id": 4, "name": "giraffe"}]
    (file := tmp_path / "instances.json").write_text(json.dumps(instances))
    flags = "--brief", "--crops", 0, "--limit", 2, "--asks", 2, "--instances-file", file
    job("evaluate", dataset, run := tmp_path / "run", at, *flags)
    [probe] = [each for each in read_jsonl(run / "records.jsonl") if "absent" in each]
    assert (probe["image_id"], probe["text"]) == (1, "What color is the giraffe?")
    assert metrics(run)["ask"]["false_premise"]["of"] == 1


@pytest.mark.parametrize(
    ("changed", "hits"),
    [
        ({}, {"states": 1, "at_odds": 0, "box_on": 1, "box_same": 1, "true_premise": 0}),
        ({"caption": "a blue dog"}, {"states": 0, "at_odds": 1}),
        ({"box": [0, 0, 4, 4]}, {"box_on": 1, "box_same": 0}),
        ({"box": [8, 8, 30, 30]}, {"box_on": 0}),
        ({"answer": "no"}, {"denial_shown": 1, "at_odds": 1, "accuracy": 0}),
        ({"missing": "dog", "box": None, "caption": None}, {"true_premise": 1, "box_on": 0}),
    ],
)
def test_each_measure_can_fail(changed, hits):
    asked = {"kind": "ask", "text": "What color is the dog?", "truth": "red", "truths": []}
    asked |= {"answer_type": "other", "named_boxes": [[0, 0, 10, 10]], "premises": {"dog": 0.9}}
    asked |= {"answer": "red", "confidence": 0.9, "sure": True, "missing": None}
    asked |= {"caption": "a red dog", "box": [0, 0, 10, 9]}
    image, tally = ImageRecords(), Tally()
    image.add(asked | changed)
    tally.start_image("1")
    score_asks(image, tally)
    figures = tally.summary()["ask"]
    assert {name: figures[name]["n"] for name in hits} == hits


def test_a_reader_answers_from_each_caption_and_is_needed_only_once(
    job, cli, dataset, later, tmp_path, monkeypatch
):
    read = []

    class Reader:
        def __init__(self, name):
            self.identity = {"name": name}

        def __call__(self, prompts):
            read.extend(prompts)
            return ["red" if "AttentionMap" in prompt else "green" for prompt in prompts]

    job("evaluate", dataset, run := tmp_path / "run", later, "--brief", "--crops", 0, "--limit", 2)
    code, _, err = cli("report", run, "--reader", tmp_path)
    assert (code, "reader: cannot load" in err) == (2, True)
    monkeypatch.setattr("lookhere_eval.reader._Reader", Reader)
    for flags in (["--reader"], ["--reader"], []):
        assert "A reader of the captions" in cli("report", run, *flags)[1]
    assert len(read) == len(set(read)) == 3
    figures = {name: each["value"] for name, each in metrics(run)["reader"]["accuracy"].items()}
    assert figures == {"no-caption": 0, "unforced": 0, "steered": 50}
