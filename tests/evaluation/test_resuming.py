"""Resuming redoes what changed or failed, keeps the rest, and never drops or doubles a line."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lookhere_services.hardware import Hardware
from tests.support.data import png, read_jsonl, saved, write_dataset, write_json
from tests.support.processes import hosted
from tests.support.segmenter import NAMER, SEGMENTER


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data", 3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture(scope="module")
def colours():
    with hosted(captioner=NAMER, segmenter=SEGMENTER) as at:
        yield at


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def marked(path):
    """Marks every line, so that one that was made again can be told from one that was kept."""
    write_lines(path, [line | {"mine": True} for line in read_jsonl(path)])


def redone(path, key="annotation_id"):
    return [line[key] for line in read_jsonl(path) if "mine" not in line]


def edit(path, change):
    change(content := json.loads(path.read_text()))
    write_json(path, content)


def test_any_order_gaps_and_copies_end_as_an_unbroken_run(job, data, out, later):
    job("annotate", data, out, later)
    whole = read_jsonl(out)

    @settings(max_examples=20)
    @given(st.lists(st.sampled_from(whole), min_size=1), st.sampled_from(["", "\n", '\n{"ima']))
    def check(lines, end):
        out.write_text("\n".join(map(json.dumps, lines)) + end)
        kept = len({line["annotation_id"] for line in lines})
        assert f"({kept} lines were already there)" in job("annotate", data, out, later)
        assert sorted(read_jsonl(out), key=lambda line: line["annotation_id"]) == whole

    check()
    assert not list(out.parent.glob("*.outdated"))


def test_described_lines_stay_in_any_order_and_a_photo_is_redone_whole(job, out, colours, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for name in "abc":
        picture = Image.new("RGB", (160, 120), "white")
        picture.paste("red", (10, 10, 70, 70))
        picture.paste("blue", (100, 40, 150, 100))
        picture.save(photos / f"{name}.png")
    job("annotate", photos, out, colours, "--describe")
    whole = read_jsonl(out)
    assert len(whole) == 9  # with the white ground
    write_lines(out, backwards := sorted(whole, key=lambda line: -line["annotation_id"]))
    assert "3 images were already there" in job("annotate", photos, out, colours)
    assert read_jsonl(out) == backwards
    write_lines(out, whole[:2] + whole[3:])
    assert "2 images were already there" in job("annotate", photos, out, colours)
    assert read_jsonl(out) == whole


def test_errors_are_tried_again_and_hold_no_local_path(job, data, out, later):
    photo = data / "images/2.png"
    photo.unlink()
    assert "6 captioned + 3 errors" in job("annotate", data, out, later)
    failed = out.read_text()
    assert data.parent.name not in failed
    job("annotate", data, out, later)
    assert out.read_text() == failed
    photo.write_bytes(png(2))
    marked(out)
    assert "9 captioned + 0 errors" in job("annotate", data, out, later)
    assert redone(out) == [21, 22, 23]
    photo.unlink()
    assert "9 lines were already there" in job("annotate", data, out, later)


def test_a_repainted_photo_of_the_same_size_is_redone(job, out, colours, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    red, blue = (saved(Image.new("RGB", (40, 40), name), "BMP") for name in ("red", "blue"))
    for name in "ab":
        (photos / f"{name}.bmp").write_bytes(red)
    job("annotate", photos, out, colours)
    out.chmod(0o600)
    (photos / "a.bmp").write_bytes(blue)
    assert "1 lines were already there" in job("annotate", photos, out, colours)
    assert [line["caption"] for line in read_jsonl(out)] == ["something blue", "something red"]
    [before] = read_jsonl(aside := tmp_path / "out.jsonl.outdated")
    assert before["caption"] == "something red"
    assert {path.stat().st_mode & 0o777 for path in (out, aside)} == {0o600}


@pytest.mark.parametrize(("flags", "expected"), [((), [11, 12, 7]), (("--distinct",), None)])
def test_changed_labels_redo_only_their_own_lines(job, data, out, later, flags, expected):
    def change(content):
        first, second, *_ = boxes = content["annotations"]
        first["bbox"], second["bbox"] = second["bbox"], first["bbox"]
        boxes[3] |= {"bbox": list(map(float, boxes[3]["bbox"])), "checked": "yes"}
        boxes[-1]["id"] = 7

    job("annotate", data, out, later, *flags)
    marked(out)
    edit(data / "instances.json", change)
    job("annotate", data, out, later)
    lines = read_jsonl(out)
    assert [line["annotation_id"] for line in lines] == [11, 12, 13, 21, 22, 23, 31, 32, 7]
    assert redone(out) == (expected or [11, 12, 13, 7])  # told apart, a line depends on the others
    assert (lines[0]["bbox"], lines[3]["columns"]) == ([70, 20, 85, 90], {"checked": "yes"})


def test_other_data_is_refused_and_nothing_is_lost(job, data, out, later, tmp_path):
    job("annotate", data, out, later)
    before = out.read_bytes()
    other = write_dataset(tmp_path / "other", 4)
    for number in range(1, 5):
        (other / f"images/{number}.png").write_bytes(png(10 + number))
    assert "belongs to other data" in job("annotate", other, out, later, expect=2)
    assert out.read_bytes() == before


def test_a_limit_is_kept_may_grow_and_drops_nothing(job, data, out, later):
    for flags, count in (("--limit", 1), 3), ((), 3), (("--limit", 2), 6), (("--limit", 1), 6):
        job("annotate", data, out, later, *flags)
        assert len(read_jsonl(out)) == count


def test_a_run_redoes_changed_failed_and_incomplete_images_in_any_order(job, later, tmp_path):
    data, run = write_dataset(tmp_path / "data", 5), tmp_path / "run"
    (data / "images/1.png").unlink()
    job("evaluate", data, run, later, "--brief")
    assert not any(tmp_path.name in path.read_text() for path in run.glob("*.*") if path.is_file())
    marked(records := run / "records.jsonl")
    lines = [r for r in read_jsonl(records) if (r["kind"], r.get("id")) != ("box", 41)]
    random.Random(0).shuffle(lines)
    write_lines(records, lines)
    (data / "images/1.png").write_bytes(png(1))
    (data / "images/2.png").write_bytes(png(9))
    edit(data / "instances.json", lambda content: content["annotations"][6].update(category_id=2))
    job("evaluate", data, run, later)
    assert set(redone(records, "image_id")) == {1, 2, 3, 4}
    job("evaluate", data, fresh := tmp_path / "fresh", later, "--brief")
    now, unbroken = (json.loads((at / "metrics.json").read_text()) for at in (run, fresh))
    assert now["counts"] == unbroken["counts"]
    assert now["steering"]["large"]["names"] == unbroken["steering"]["large"]["names"]


def test_a_new_file_records_the_models_defaults_and_its_adapter(job, data, out, later, host):
    job("annotate", data, out, later, "--carry", 2, "--masks", "--zoom", "--limit", 1)
    settings = json.loads(out.with_name("out.jsonl.manifest.json").read_text())["settings"]
    assert (settings["policy"], settings["decoding"]["max_tokens"]) == ("named", 9)
    assert (settings["steering"]["sharpen"], settings["steering"]["carry"]) == (5, 2)
    whole = out.read_text()
    out.write_text(whole[: whole.index("\n") + 9])
    refitted = host(captioner="tests.evaluation.later:Refitted")
    assert 'revision was "base+namer.1"' in job("annotate", data, out, refitted, expect=2)
    job("annotate", data, out, later)
    assert out.read_text() == whole


@pytest.mark.parametrize("command", ["annotate", "evaluate"])
def test_an_absent_option_is_unset_and_an_unknown_one_is_refused(job, data, out, later, command):
    manifest = out / "manifest.json" if command == "evaluate" else f"{out}.manifest.json"
    job(command, data, out, later, "--limit", 1)
    edit(manifest := out.parent / manifest, lambda m: m["settings"]["steering"].pop("damping"))
    job(command, data, out, later)
    assert "damping was unset" in job(command, data, out, later, "--damping", 0.1, expect=2)
    edit(manifest, lambda content: content["settings"].update(sparkle=True))
    assert "sparkle was true" in job(command, data, out, later, expect=2)


@pytest.mark.parametrize(
    ("key", "code"), [("name", 0), ("device", 0), ("revision", 2), ("grid", 2)]
)
def test_only_a_models_name_and_device_may_change(job, data, out, later, key, code):
    job("annotate", data, out, later, "--limit", 1)
    manifest = out.with_name("out.jsonl.manifest.json")
    edit(manifest, lambda content: content["models"]["captioner"].update({key: "another"}))
    said = job("annotate", data, out, later, expect=code)
    assert (f"models.captioner.{key} was" if code else "3 lines were already there") in said


@pytest.mark.parametrize(("flags", "sent"), [((), None), (("--list-penalty", 4), 4)])
def test_unforced_captions_get_a_list_penalty_only_if_it_is_stated(
    job, data, out, later, tmp_path, monkeypatch, flags, sent
):
    from lookhere.client.remote import RemoteCaptioner

    seen, real = set(), RemoteCaptioner.caption

    def caption(self, image, targets):
        seen.update((bool(target.regions), target.decoding.list_penalty) for target in targets)
        return real(self, image, targets)

    monkeypatch.setattr(RemoteCaptioner, "caption", caption)
    job("annotate", data, out, later, "--limit", 1, *flags)
    job("annotate", data, out, later, "--limit", 2)
    job("evaluate", data, tmp_path / "run", later, "--limit", 1, "--brief", *flags)
    assert seen == {(False, sent), (True, sent or 2.5)}


@pytest.mark.parametrize("command", ["annotate", "evaluate"])
def test_a_job_resumes_in_the_precision_that_it_recorded(cli, tiny, dataset, tmp_path, command):
    out = tmp_path / "out.jsonl" if command == "annotate" else tmp_path / "run"
    words = command, dataset, "--out", out, "--limit", 2, "--workers", 0, "--device", "cpu"
    words += "--model", tiny["captioner"]
    if command == "evaluate":
        words += "--vqa-model", tiny["vqa"], "--brief", "--crops", 0
    other = "fp32" if Hardware.choose("cpu").precision == "bf16" else "bf16"
    assert cli(*words, "--precision", other)[0] == 0
    lines = out if command == "annotate" else out / "records.jsonl"
    write_lines(lines, [line for line in read_jsonl(lines) if line["image_id"] == 1])
    code, _, said = cli(*words, "--precision", "int8")
    assert (code, "precision" in said) == (2, True)
    assert cli(*words)[0] == 0
    assert {line["image_id"] for line in read_jsonl(lines)} == {1, 2}
    if command == "evaluate":
        for path in out.glob("[!.]*"):
            assert str(tiny["captioner"].parent) not in path.read_text()
