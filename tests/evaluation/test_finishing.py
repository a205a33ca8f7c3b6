"""A run finishes, or stops for a cause that it names."""

import json
from dataclasses import replace

import pytest
from PIL import Image

from lookhere import LookhereError, Target
from lookhere_eval.jobs import client as jobs_client
from lookhere_eval.jobs.client import Addresses, BulkClient
from tests.support.data import png

ALLERGIC = "--model", "tests.support.backends:Allergic", "--workers", 0


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Photo N.png is N pixels wide."""
    monkeypatch.setattr(jobs_client.random, "uniform", lambda *_: 0)
    (folder := tmp_path / "photos").mkdir()
    for width in range(10, 16):
        Image.new("RGB", (width, 8), "red").save(folder / f"{width}.png")
    return folder


@pytest.mark.parametrize("bad", ["10", "12,13", "15"])
def test_an_image_that_always_fails_gets_an_error_line(cli, photos, tmp_path, monkeypatch, bad):
    monkeypatch.setenv("TEST_ALLERGY", bad)
    out = tmp_path / "out.jsonl"
    assert cli("annotate", photos, "--out", out, *ALLERGIC)[0] == 0
    lines = list(map(json.loads, out.read_text().splitlines()))
    assert len(lines) == 6
    failed = [line for line in lines if "error" in line]
    assert [line["file"] for line in failed] == [f"{width}.png" for width in bad.split(",")]
    assert all(f"{line['file']} always fails" in line["error"] for line in failed)


@pytest.mark.parametrize("bad", ["all", "10,11,12,13,14,15"])
def test_if_everything_fails_the_run_stops_with_nothing_marked_done(
    cli, photos, tmp_path, monkeypatch, bad
):
    monkeypatch.setenv("TEST_ALLERGY", bad)
    code, _, err = cli("annotate", photos, "--out", out := tmp_path / "out.jsonl", *ALLERGIC)
    assert (code, "the service failed" in err, out.read_text()) == (1, True, "")
    monkeypatch.setenv("TEST_ALLERGY", "")
    assert cli("annotate", photos, "--out", out, *ALLERGIC)[0] == 0
    assert "error" not in out.read_text()


def test_a_replica_with_another_precision_or_adapter_stops_the_run(host, teachable, adapter):
    plain = BulkClient(Addresses(host(captioner=teachable))).models()
    for other, words in [
        ({"precision": "bf16"}, "precision bf16"),
        ({"adapter": adapter}, "namer"),
    ]:
        replica = BulkClient(Addresses(host(captioner=teachable, **other)), plain)
        with pytest.raises(LookhereError, match=words):
            replica.caption(png(), [Target()])
    same = {"captioner": replace(plain["captioner"], name="moved")}
    assert BulkClient(Addresses(host(captioner=teachable)), same).caption(png(), [Target()])[0]


def test_an_absurdly_nested_record_fails_alone(cli, address, photos, tmp_path):
    images = [{"id": 1, "file_name": "10.png", "width": 10, "height": 8}]
    boxes = [
        {"id": n, "image_id": 1, "bbox": [0, 0, 5, 5], "segmentation": f"S{n}"} for n in (1, 2)
    ]
    text = json.dumps({"images": images, "annotations": boxes}).replace('"S2"', "[]")
    (photos / "instances.json").write_text(text.replace('"S1"', "[" * 600 + "]" * 600))
    out = tmp_path / "out.jsonl"
    cli("annotate", photos, "--out", out, "--captioner", address, "--workers", 0)
    first, second = map(json.loads, out.read_text().splitlines())
    assert "nested" in first["error"]
    assert second["caption"]


@pytest.mark.parametrize("flags", [("--model", "mine"), ("--precision", "int8")])
def test_a_flag_that_would_be_ignored_is_refused(cli, address, photos, flags):
    code, _, err = cli("caption", photos / "10.png", "--captioner", address, *flags)
    assert (code, f"{flags[0]}: cannot apply" in err) == (2, True)


def test_images_that_always_fail_do_not_stop_a_resumed_run(cli, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_ALLERGY", "11,12,13,14,15")
    for _ in range(2):
        _, printed, _ = cli("annotate", photos, "--out", tmp_path / "out.jsonl", *ALLERGIC)
        assert "1 captioned + 5 errors" in printed
