"""A run finishes, or stops for a cause that it names."""

import json
from dataclasses import replace

import pytest
from PIL import Image

from lookhere import LookhereError, Overloaded, Target, Unavailable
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


def test_overload_does_not_use_up_the_patience_for_an_outage(address, monkeypatch):
    class Clock:
        now = 1.0
        monotonic = classmethod(lambda cls: cls.now)

        @classmethod
        def sleep(cls, _):
            cls.now += 10

    def failing(errors):
        def call():
            if errors:
                raise errors.pop(0)
            return "served"

        return BulkClient(Addresses(address, patience=60))._retrying(call)

    monkeypatch.setattr(jobs_client, "time", Clock)
    assert failing([Overloaded()] * 20 + [Unavailable()] * 5) == "served"
    with pytest.raises(Unavailable):
        failing([Unavailable()] * 8)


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


def test_a_flag_that_would_be_ignored_draws_a_warning(cli, address, photos):
    flags = "--captioner", address, "--model=mine", "--precision", "int8"
    code, _, err = cli("caption", photos / "10.png", *flags)
    assert code == 0
    assert f"--model is ignored: the captioner at {address} has its own" in err
    assert "--precision is ignored" in err
    assert "ignored" not in cli("caption", photos / "10.png", "--captioner", address)[2]
