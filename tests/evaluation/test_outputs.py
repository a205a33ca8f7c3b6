"""No command destroys what it did not write, and no output is taken for an input."""

import csv
import json
import os

import pytest
from PIL import Image

from lookhere import InvalidInput
from lookhere.stored.files import open_alone
from lookhere.stored.outputs import Output
from lookhere_eval.journal import Journal
from tests.support.data import png, read_jsonl, write_dataset, write_json


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def lines(job, later, tmp_path):
    write_dataset(tmp_path / "data", 2)
    job("annotate", tmp_path / "data", tmp_path / "lines.jsonl", later)
    return tmp_path / "lines.jsonl"


@pytest.mark.parametrize("spelling", ["plain", "symlink", "hard link", "dots"])
def test_an_export_replaces_no_other_file_however_it_is_spelled(cli, lines, tmp_path, spelling):
    (tmp_path / "notes.txt").write_text("precious")
    Output(tmp_path / "overlay.png", "overlay").write(png())
    names = "data/instances.json", "data/captions.json", "data/images/1.png", "notes.txt"
    for number, name in enumerate((*names, "overlay.png", "lines.jsonl.manifest.json", lines.name)):
        out = tmp_path / "data" / ".." / name if spelling == "dots" else tmp_path / name
        if "link" in spelling:
            out = tmp_path / f"{number}.json"
            (os.symlink if spelling == "symlink" else os.link)(tmp_path / name, out)
        before = contents(tmp_path)
        assert cli("export", lines, "--out", out, "--format", "coco")[0] == 2
        assert contents(tmp_path) == before


def test_an_export_replaces_its_own_until_the_user_edits_it(cli, lines, tmp_path):
    out, link = tmp_path / "table.csv", tmp_path / "link.csv"
    assert cli("export", lines, "--out", out)[0] == 0
    out.chmod(0o640)
    link.symlink_to(out)
    assert cli("export", lines, "--out", link, "--min-confidence", 0.9)[0] == 0
    assert (link.is_symlink(), out.stat().st_mode & 0o777) == (True, 0o640)
    assert len(out.read_text().splitlines()) == 1
    out.write_text(out.read_text() + "mine\n")
    assert "has been changed" in cli("export", lines, "--out", out)[2]
    assert out.read_text().endswith("mine\n")


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    (output := Output(tmp_path / "o.csv", "export")).write("old")
    before = contents(tmp_path)
    with pytest.raises(InvalidInput, match="No space"), output.writing() as draft:  # noqa: PT012
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["caption", "describe", "ask"])
def test_an_overlay_over_a_photo_is_refused_before_a_model_loads(cli, tmp_path, command):
    for name in ("photo.png", "other.png"):
        (tmp_path / name).write_bytes(png())
    words = command, tmp_path / "photo.png", *["what is it"] * (command == "ask"), "--model", "no/"
    for name in ("photo.png", "other.png"):
        code, _, said = cli(*words, "--overlay", tmp_path / name)
        assert (code, "overlay: " in said, (tmp_path / name).read_bytes()) == (2, True, png())


def test_an_overlay_replaces_itself_but_not_as_an_input(cli, address, tmp_path):
    (photo := tmp_path / "photo.png").write_bytes(png())
    flags = "--captioner", address, "--overlay", (overlay := tmp_path / "o.jpg")
    for box in ("0,0,50,50", "60,60,50,50"):
        assert cli("caption", photo, "--box", box, *flags)[0] == 0
    assert Image.open(overlay).format == "JPEG"
    assert "is an input" in cli("caption", overlay, *flags)[2]


@pytest.mark.parametrize("name", ["manifest.json", "metrics.json", "tables.csv", "report.html"])
def test_a_run_replaces_nothing_in_a_users_folder(job, dataset, later, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    assert name in job("evaluate", dataset, tmp_path, later, expect=2)
    assert contents(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_lines_replace_no_file_of_the_users(job, dataset, later, lines, tmp_path):
    (theirs := tmp_path / "new.jsonl.manifest.json").write_text("{}")
    assert "did not write" in job("annotate", dataset, tmp_path / "new.jsonl", later, expect=2)
    lines.write_text("precious")
    assert "not a record" in job("annotate", tmp_path / "data", lines, later, expect=2)
    assert (theirs.read_text(), lines.read_text()) == ("{}", "precious")


def test_a_journal_stays_locked_when_it_is_rewritten(tmp_path):
    with Journal(path := tmp_path / "l.jsonl") as journal:
        journal.rewrite([{"image_id": 1}])
        journal.append([{"image_id": 2}])
        with pytest.raises(InvalidInput, match="another run"):
            open_alone(path)
    assert read_jsonl(path) == [{"image_id": 1}, {"image_id": 2}]


def test_outputs_in_a_data_folder_are_no_labels_unless_named(cli, job, later, lines, tmp_path):
    photos = tmp_path / "data" / "images"
    job("annotate", photos, out := photos / "whole.jsonl", later)
    for name, kind in (
        ("regions.csv", "csv"),
        ("instances.json", "coco"),
        ("t.json", "label-studio"),
    ):
        assert cli("export", lines, "--out", photos / name, "--format", kind)[0] == 0
    Output(photos / "overlay.png", "overlay").write(png())
    assert job("annotate", photos, out, later).startswith("2 images = 2 captioned")
    assert job("annotate", photos / "instances.json", tmp_path / "n.jsonl", later).startswith(
        "6 re"
    )


def test_an_adapter_is_replaced_only_when_asked_and_by_one_run(cli, teachable, dataset, tmp_path):
    words = "train", "namer", dataset, "--out", tmp_path, "--model", teachable, "--epochs", 1
    (stored := tmp_path / "namer.safetensors").write_bytes(b"trained")
    assert "--overwrite" in cli(*words)[2]
    with open_alone(tmp_path / ".lock"):
        assert "another run" in cli(*words, "--overwrite")[2]
    assert stored.read_bytes() == b"trained"
    assert cli(*words, "--overwrite", "--precision", "fp32")[0] == 0
    assert stored.stat().st_size > 1000


@pytest.mark.parametrize("name", ["history.json", "curves.png", "weights.safetensors"])
def test_a_checkpoint_replaces_nothing_in_a_users_folder(cli, dataset, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "already holds" in cli("train", "captioner", dataset, "--out", tmp_path)[2]
    assert (tmp_path / name).read_text() == "mine"


def test_an_archive_replaces_no_other_model(cli, tiny, tmp_path):
    pytest.importorskip("model_archiver")
    (tmp_path / "vqa.mar").write_text("mine")
    models = "--model", tiny["captioner"], "--vqa-model", tiny["vqa"]
    assert "no archive that lookhere wrote" in cli("package", "--out", tmp_path, *models)[2]
    assert contents(tmp_path) == {tmp_path / "vqa.mar": b"mine"}


@pytest.mark.parametrize("kind", ["coco", "csv", "label-studio", "html"])
@pytest.mark.parametrize("change", ["bbox", "id", "pixels", "doubled"])
def test_lines_that_no_longer_match_are_not_exported(cli, lines, tmp_path, kind, change):
    if change == "pixels":
        (tmp_path / "data/images/1.png").write_bytes(png(5))
    elif change == "doubled":
        lines.write_text(lines.read_text() * 2)
    else:
        content = json.loads((source := tmp_path / "data/instances.json").read_text())
        first, second, *_ = content["annotations"]
        first[change], second[change] = second[change], first[change]
        write_json(source, content)
    code, _, said = cli("export", lines, "--out", tmp_path / "o", "--format", kind)
    assert (code, "no longer matches" in said, (tmp_path / "o").exists()) == (2, True, False)


def test_lines_export_when_their_data_has_moved_or_gone(cli, lines, tmp_path):
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    assert cli("export", lines, "--out", tmp_path / "o.csv")[0] == 0
    flags = "--format", "coco", "--instances-file", moved / "instances.json"
    assert cli("export", lines, "--out", tmp_path / "o.json", *flags)[0] == 0


def test_an_export_says_when_a_run_is_unfinished_and_keeps_a_last_line(cli, lines, tmp_path):
    words = "export", lines, "--out", tmp_path / "o.csv"
    lines.write_text(lines.read_text().rstrip())
    _, printed, said = cli(*words)
    assert (printed.startswith("6 lines"), "unfinished" in said) == (True, False)
    lines.write_text(lines.read_text()[:-9])
    assert "unfinished: it has 5 of 6 regions" in cli(*words)[2]


def test_an_image_is_one_task_whatever_the_order(cli, lines, tmp_path):
    first, *rest = lines.read_text().splitlines(True)
    lines.write_text("".join([*rest, first]))
    assert cli("export", lines, "--out", tmp_path / "o.json", "--format", "label-studio")[0] == 0
    tasks = json.loads((tmp_path / "o.json").read_text())
    assert [task["data"]["image_id"] for task in tasks] == [1, 2]


def test_a_photo_outside_the_data_is_in_no_gallery(cli, job, later, tmp_path):
    data = write_dataset(tmp_path / "data", 2)
    (private := tmp_path / "private.png").write_bytes(png(8))
    (data / "captions.json").unlink()
    content = json.loads((data / "instances.json").read_text())
    content["images"][1]["file_name"] = str(private)
    write_json(data / "instances.json", content)
    job("annotate", data, lines := tmp_path / "l.jsonl", later)
    assert [line["file"] for line in read_jsonl(lines)[2:4]] == ["1.png", "private.png"]
    assert cli("export", lines, "--out", out := tmp_path / "o.html")[0] == 0
    assert out.read_text().count("/9j/") == 1  # how a JPEG starts in base64
    job("evaluate", data, tmp_path / "run", later, "--brief")
    records = read_jsonl(tmp_path / "run/records.jsonl")
    assert [record["image_id"] for record in records if record["kind"] == "example"] == [1]


def test_numbers_stay_numbers_and_area_is_the_masks(cli, job, later, tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    rows = [["image", "x", "y", "width", "height", "segmentation", "tilt", "sum"]]
    rows.append(["a.png", 0, 0, 100, 100, "[[0, 0, 100, 0, 0, 100]]", "-3.5", "-1+A1"])
    with (tmp_path / "boxes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    job("annotate", tmp_path / "boxes.csv", lines := tmp_path / "l.jsonl", later)
    cli("export", lines, "--out", tmp_path / "o.csv")
    [row] = csv.DictReader((tmp_path / "o.csv").read_text().splitlines())
    assert (row["tilt"], row["sum"]) == ("-3.5", "'-1+A1")
    cli("export", lines, "--out", tmp_path / "o.json", "--format", "coco")
    [annotation] = json.loads((tmp_path / "o.json").read_text())["annotations"]
    assert annotation["area"] == pytest.approx(5000, rel=0.03)


def test_an_unreadable_class_is_named_before_an_audit_starts(job, address, tmp_path):
    data = write_dataset(tmp_path / "data", 1)
    content = json.loads((data / "instances.json").read_text())
    content["categories"].append({"id": 9, "name": "自転車"})
    write_json(data / "instances.json", content)
    assert "'自転車'" in job("audit", data, tmp_path / "a.jsonl", address, expect=2)
    assert not (tmp_path / "a.jsonl").exists()
