"""What release 0.1.0 left half-finished must end as that release ended it.

The fixtures are its whole output with the models of `echo.py`, from these commands:

    lookhere annotate data --out annotate/out.jsonl --beams 2
    lookhere evaluate data --out run --crops 3 --seed 5 --sharpen 2
"""

import json
import shutil
from dataclasses import fields

import pytest

from lookhere import Decoding, InvalidInput, Steering, Target
from lookhere.stored_files import check_unchanged
from lookhere_eval.jobs.annotate import Annotator
from lookhere_eval.jobs.resuming import BEFORE_IT_EXISTED
from lookhere_eval.jobs.settings import Settings
from lookhere_services.hardware import Hardware
from tests.support.data import read_jsonl
from tests.support.needs import ROOT

RELEASED = ROOT / "tests" / "fixtures" / "released-0.1.0"
DATA, LINES, RECORDS = RELEASED / "data", "annotate/out.jsonl", "run/records.jsonl"


def halved(path):
    """As a kill leaves it: the first image is done, and a line of the second is torn."""
    written = path.read_bytes()
    path.write_bytes(written[: written.index(b'"image_id": 2') + 200])


@pytest.fixture
def half(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "half")
    halved(folder / LINES)
    halved(folder / RECORDS)
    return folder


@pytest.mark.parametrize("flags", [(), ("--beams", 2, "--policy", "tapered-4")])
def test_an_annotate_file_resumes_as_it_was_begun(job, half, later, flags):
    assert "lines were already there" in job("annotate", DATA, half / LINES, later, *flags)
    assert (half / LINES).read_text() == (RELEASED / LINES).read_text()


def figures(metrics, path=()):
    if isinstance(metrics, dict) and "unit" not in metrics:
        return {k: v for key in metrics for k, v in figures(metrics[key], (*path, key)).items()}
    return {path: metrics}


def test_a_run_resumes_as_it_was_begun(job, half, later, monkeypatch):
    monkeypatch.setattr("lookhere_eval.jobs.settings._STRENGTH_SWEEP", ("limited-2",))
    job("evaluate", DATA, half / "run", later)
    varying = dict.fromkeys(["features", "jpeg"])  # with the cache, and with Pillow's version
    now, then = ([r | varying for r in read_jsonl(at / RECORDS)] for at in (half, RELEASED))
    assert now == then
    now, then = (
        figures(json.loads((at / "run/metrics.json").read_text())) for at in (half, RELEASED)
    )
    assert {path: now[path] for path in then} == then


@pytest.mark.parametrize(
    ("command", "flags", "cause"),
    [
        ("annotate", ("--beams", 1), "settings.decoding.beams was 2 and is now 1"),
        ("annotate", ("--zoom",), "settings.zoom was false and is now true"),
        ("annotate", ("--masks",), "settings.masks was false"),
        ("annotate", ("--limit", 1), "data.images was 2"),
        ("evaluate", ("--policy", "named"), 'settings.policy was "tapered-4"'),
        ("evaluate", ("--seed", 0), "settings.seed was 5 and is now 0"),
        ("evaluate", ("--pairs", 1), "settings.pairs was 0"),
        ("evaluate", ("--preset", "thesis"), "settings.preset was"),
    ],
)
def test_a_stated_option_that_differs_is_refused(job, half, later, command, flags, cause):
    out = half / (LINES if command == "annotate" else "run")
    assert cause in job(command, DATA, out, later, *flags, expect=2)


def test_every_option_added_since_says_what_it_was_before():
    run, lines = (
        json.loads((RELEASED / name).read_text())["settings"]
        for name in ("run/manifest.json", f"{LINES}.manifest.json")
    )
    for part, today, released in (
        ("evaluate", [each.name for each in fields(Settings)], run),
        ("annotate", Annotator("regions", Target()).settings(), lines),
        ("steering", [each.name for each in fields(Steering)], run["steering"]),
        ("decoding", [each.name for each in fields(Decoding)], run["decoding"]),
    ):
        assert set(today) - set(released) == set(BEFORE_IT_EXISTED[part])


def test_a_new_file_records_the_models_defaults_and_its_adapter(job, later, host, tmp_path):
    out = tmp_path / "out.jsonl"
    job("annotate", DATA, out, later, "--carry", 2, "--masks", "--zoom", "--limit", 1)
    settings = json.loads((tmp_path / "out.jsonl.manifest.json").read_text())["settings"]
    assert (settings["policy"], settings["decoding"]["max_tokens"]) == ("named", 9)
    assert (settings["steering"]["sharpen"], settings["steering"]["carry"]) == (5, 2)
    whole = out.read_text()
    out.write_text(whole[: whole.index("\n") + 9])
    refitted = host(captioner="tests.evaluation.later:Refitted")
    assert 'revision was "base+namer.1"' in job("annotate", DATA, out, refitted, expect=2)
    job("annotate", DATA, out, later)
    assert out.read_text() == whole


@pytest.mark.parametrize("key", ["name", "device"])
def test_only_a_models_own_name_and_device_may_change(tmp_path, key):
    before, now = ({"settings": {"adapter": {key: value}}} for value in "ab")
    with pytest.raises(InvalidInput, match=f"settings.adapter.{key} was"):
        check_unchanged(tmp_path, before, now, ["settings"])


@pytest.mark.parametrize("command", ["annotate", "evaluate"])
def test_a_job_resumes_in_the_precision_that_it_recorded(cli, tiny, dataset, tmp_path, command):
    out = tmp_path / "out.jsonl" if command == "annotate" else tmp_path / "run"
    words = command, dataset, "--out", out, "--limit", 2, "--workers", 0, "--device", "cpu"
    words += "--model", tiny["captioner"]
    if command == "evaluate":
        words += "--vqa-model", tiny["vqa"], "--brief", "--crops", 0
    other = "fp32" if Hardware.choose("cpu").precision == "bf16" else "bf16"
    assert cli(*words, "--precision", other)[0] == 0
    halved(lines := out if command == "annotate" else out / "records.jsonl")
    code, _, said = cli(*words, "--precision", "int8")
    assert (code, "precision" in said) == (2, True)
    assert cli(*words)[0] == 0
    assert {line["image_id"] for line in read_jsonl(lines)} == {1, 2}
