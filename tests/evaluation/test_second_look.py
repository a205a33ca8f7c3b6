"""Jobs on a service with a second look: what they record, resume with, and measure."""

import json
import shutil
from dataclasses import replace
from zipfile import ZipFile

import pytest

from lookhere import ModelInfo
from lookhere.client.remote import RemoteCaptioner
from lookhere.results import Alternative
from tests.support.data import read_jsonl


@pytest.fixture
def namer(monkeypatch):
    """Gives any service a namer of `namer["revision"]`, which unsurely calls everything a cat."""
    state = {"revision": "one", "replies_as": "one"}
    info, caption = RemoteCaptioner.info, RemoteCaptioner.caption

    def with_namer(self):
        model = ModelInfo("namer", state["revision"], (1, 1)) if state["revision"] else None
        return replace(found := info(self), namer=model, abilities=(*found.abilities, "score"))

    def looked_at(result, target):
        looks = state["revision"] and result.name and not target.skip_second_look
        if looks:
            result = replace(result, text="a small object", name="cat", name_confidence=0.3)
        if target.labels:  # the first label is the best, and only the namer can refuse it
            label = "" if looks and target.labels[0] != "dog" else target.labels[0]
            result = replace(result, label=label, label_scores=(Alternative(target.labels[0], 1),))
        return result

    def captioned(self, image, targets):
        reply = caption(self, image, [replace(target, labels=()) for target in targets])
        results = list(map(looked_at, reply.results, targets))
        receipt = replace(reply.receipt, namer_revision=state["replies_as"])
        return replace(reply, results=results, receipt=receipt)

    monkeypatch.delenv("LOOKHERE_NAMER", raising=False)
    monkeypatch.setattr(RemoteCaptioner, "info", with_namer)
    monkeypatch.setattr(RemoteCaptioner, "caption", captioned)
    return state


def test_a_job_begun_without_a_namer_goes_on_without(job, dataset, later, namer, tmp_path):
    namer["revision"] = None
    job("annotate", dataset, out := tmp_path / "o.jsonl", later, "--limit", 1)
    namer["revision"] = "one"
    job("annotate", dataset, out, later, "--limit", 2)
    assert [line["name"] for line in read_jsonl(out)] == ["dog"] * 6
    job("annotate", dataset, out := tmp_path / "none.jsonl", later, "--limit", 1, "--namer", "none")
    assert [line["name"] for line in read_jsonl(out)] == ["dog"] * 3
    assert "cannot apply" in job("annotate", dataset, out, later, "--namer", "mine", expect=2)


def test_a_job_begun_with_a_namer_needs_that_one(job, dataset, later, namer, tmp_path):
    job("annotate", dataset, out := tmp_path / "o.jsonl", later, "--limit", 1)
    assert [line["name"] for line in read_jsonl(out)] == ["cat"] * 3
    namer["replies_as"] = ""
    assert "the namer service" in job("annotate", dataset, out, later, "--limit", 2, expect=1)
    for namer["revision"] in ("two", None):
        assert "models.namer" in job("annotate", dataset, out, later, expect=2)


def test_names_and_labels_are_measured_against_no_namer(job, dataset, later, namer, tmp_path):
    flags = "--limit", 2, "--brief", "--no-questions", "--label-images", 2
    printed = job("evaluate", dataset, tmp_path, later, *flags)
    metrics = json.loads((tmp_path / "metrics.json").read_text())

    def counts(*path):
        figures = metrics["steering"][path[0]][path[1]]
        return [
            (figures[c]["n"], figures[c]["of"]) for c in ("steered", "no-namer") if c in figures
        ]

    # Each image has a large dog, a large cat and a small ball.
    assert counts("large", "single") == [(0, 4), (2, 4)]
    assert counts("large", "name") == counts("points", "name") == [(2, 4), (2, 4)]
    assert counts("boxes", "unsure") == [(6, 6), (0, 6)]
    assert counts("large", "label") == [(2, 4), (2, 4)]
    assert (counts("boxes", "no_label"), counts("boxes", "label_lost")) == ([(2, 6)], [(0, 6)])
    errors = {group: found["calibration_error"] for group, found in metrics["confidence"].items()}
    assert errors["boxes"]["value"] == pytest.approx(1 / 3 - 0.3, abs=1e-3)
    assert errors["boxes:no-namer"]["value"] == pytest.approx(0.75 - 1 / 3, abs=1e-3)
    assert (metrics["counts"]["question"], "--namer none" in printed) == (0, True)


def test_an_archive_holds_the_namer_and_may_be_made_again(tmp_path):
    pytest.importorskip("model_archiver")
    from lookhere_services.torchserve.archive import Additions, write_archives

    (folder := tmp_path / "siglip").mkdir()
    (folder / "model.safetensors").write_text("weights")
    (nouns := tmp_path / "mine.txt").write_text("gasket")
    models, store = {"captioner": "tests.evaluation.later:Later"}, tmp_path / "store"
    write_archives(models, "fp32", store, Additions())
    shutil.rmtree(store / ".lookhere")  # as an earlier release left it
    write_archives(models, "fp32", store, Additions(namer=str(folder), nouns=nouns))
    with ZipFile(store / "captioner.mar") as archive:
        assert archive.read("namer/model.safetensors") == b"weights"
        assert archive.read("nouns.txt") == b"gasket"
