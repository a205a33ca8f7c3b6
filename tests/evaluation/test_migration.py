"""What earlier releases stored opens whole, and what they left half-finished ends as they end it.

`released-0.1.0` is the first release's whole output, with the models of `echo.py`:

    lookhere annotate data --out annotate/out.jsonl --beams 2
    lookhere evaluate data --out run --crops 3 --seed 5 --sharpen 2

`released-d900adc` is that commit's, in a folder /project, on the same data. Its run's reports are
cut to their first lines. The models were `Later`, `ColourNamer` and the tiny `teachable` BLIP:

    lookhere annotate data --out regions.jsonl --zoom
    lookhere evaluate data --out run --brief --crops 2 --pairs 1
    lookhere annotate photos --describe --out things.jsonl
    lookhere audit data --out audit.jsonl --adapter adapter
"""

import json
import shutil

import pytest
from pycocotools.coco import COCO

from lookhere.stored.outputs import Output, is_output
from tests.support.data import png, read_jsonl, write_json
from tests.support.needs import ROOT
from tests.support.segmenter import NAMER, SEGMENTER

FIRST, SECOND = (ROOT / "tests" / "fixtures" / f"released-{name}" for name in ("0.1.0", "d900adc"))
LINES, RECORDS = "annotate/out.jsonl", "run/records.jsonl"


def halved(path):
    """As a kill leaves it: the first image is done, and a line of the second is torn."""
    written = path.read_bytes()
    path.write_bytes(written[: written.index(b'"image_id": 2') + 60])


@pytest.fixture
def old(tmp_path):
    """Both releases' files in one folder, but for the first's run."""
    folder = shutil.copytree(SECOND, tmp_path / "project")
    for name in ("data", "annotate"):
        shutil.copytree(FIRST / name, folder / name)
    for manifest in folder.glob("*.manifest.json"):
        manifest.write_text(manifest.read_text().replace("/project", str(folder)))
    return folder


def assert_holds(path, released, but=()):
    """Line for line, with all that the released line had."""
    for now, then in zip(read_jsonl(path), read_jsonl(released), strict=True):
        assert {key: now[key] for key in then if key not in but} == {
            key: then[key] for key in then if key not in but
        }


@pytest.mark.parametrize(
    ("release", "name", "flags"),
    [
        (FIRST, LINES, ()),
        (FIRST, LINES, ("--beams", 2, "--policy", "tapered-4")),
        (SECOND, "regions.jsonl", ()),
    ],
)
def test_lines_resume_as_they_were_begun(job, old, later, release, name, flags):
    halved(out := old / name)
    assert "3 lines were already there" in job("annotate", old / "data", out, later, *flags)
    assert_holds(out, release / name)
    job("annotate", old / "data", fresh := old / "fresh.jsonl", later)
    for key in ("file", "bbox", "category", "xywh", "image_width", "image_hash", "region_hash"):
        assert [line[key] for line in read_jsonl(out)] == [line[key] for line in read_jsonl(fresh)]
    assert json.loads((old / f"{name}.manifest.json").read_text())["format_version"] == 2
    assert "6 lines were already there" in job("annotate", old / "data", out, later)


def test_questions_resume_without_the_options_that_no_longer_apply(job, old, later):
    (out := old / "regions.jsonl").write_text("")
    manifest = json.loads((path := old / "regions.jsonl.manifest.json").read_text())
    manifest["settings"] |= {"unit": "questions", "zoom": False, "labels": ["dog", "cat"]}
    manifest["settings"]["decoding"]["prefix"] = "a red"
    job("annotate", old / "data", fresh := old / "fresh.jsonl", later, "--questions")
    models = json.loads((old / "fresh.jsonl.manifest.json").read_text())["models"]
    write_json(path, manifest | {"models": manifest["models"] | {"vqa": models["vqa"]}})
    job("annotate", old / "data", out, later, "--questions")
    answers = [[line["answer"] for line in read_jsonl(each)] for each in (out, fresh)]
    assert answers[0] == answers[1] != []


def test_described_lines_resume(job, old, host, tiny_owl):
    out = old / "things.jsonl"
    out.write_text("".join(out.read_text().splitlines(True)[:-1]))
    at = host(captioner=NAMER, segmenter=SEGMENTER, finder=tiny_owl)
    assert "1 images were already there" in job("annotate", old / "photos", out, at)
    assert_holds(out, SECOND / "things.jsonl")


def test_an_audit_resumes_with_a_users_adapter(job, old, host, teachable):
    halved(out := old / "audit.jsonl")
    at = host(captioner=teachable, adapter=old / "adapter")
    assert "3 lines were already there" in job("audit", old / "data", out, at)
    said = ("annotation_id", "caption", "name", "label")
    for now, then in zip(read_jsonl(out), read_jsonl(SECOND / "audit.jsonl"), strict=True):
        assert [now[key] for key in said] == [then[key] for key in said]
        assert now["category_probability"] == pytest.approx(then["category_probability"], abs=0.01)


def figures(metrics, path=()):
    if isinstance(metrics, dict) and "unit" not in metrics:
        return {k: v for key in metrics for k, v in figures(metrics[key], (*path, key)).items()}
    return {path: metrics}


@pytest.mark.parametrize("release", [FIRST, SECOND])
def test_a_run_resumes_as_it_was_begun(job, later, tmp_path, monkeypatch, release):
    monkeypatch.setattr("lookhere_eval.jobs.settings._STRENGTH_SWEEP", ("limited-2",))
    run = shutil.copytree(release / "run", tmp_path / "run")
    halved(tmp_path / RECORDS)
    job("evaluate", FIRST / "data", run, later)
    # These vary with the cache, and with Pillow's version.
    assert_holds(tmp_path / RECORDS, release / RECORDS, but=("features", "jpeg"))
    assert not list(run.glob("*.outdated"))
    if release == FIRST:
        now, then = (
            figures(json.loads((at / "metrics.json").read_text())) for at in (run, FIRST / "run")
        )
        assert {path: now[path] for path in then} == then


@pytest.mark.parametrize(
    ("command", "flags", "cause"),
    [
        ("annotate", ("--beams", 1), "settings.decoding.beams was 2 and is now 1"),
        ("annotate", ("--zoom",), "settings.zoom was unset and is now true"),
        ("annotate", ("--masks",), "settings.masks was false"),
        ("evaluate", ("--policy", "named"), 'settings.policy was "tapered-4"'),
        ("evaluate", ("--seed", 0), "settings.seed was 5 and is now 0"),
        ("evaluate", ("--pairs", 1), "settings.pairs was 0"),
        ("evaluate", ("--preset", "thesis"), "settings.preset was"),
    ],
)
def test_a_stated_option_that_differs_is_refused(job, tmp_path, later, command, flags, cause):
    folder = shutil.copytree(FIRST, tmp_path / "first")
    out = folder / (LINES if command == "annotate" else "run")
    assert cause in job(command, FIRST / "data", out, later, *flags, expect=2)
    assert (folder / LINES).read_bytes() == (FIRST / LINES).read_bytes()


def move_a_box(data):
    content = json.loads((data / "instances.json").read_text())
    content["annotations"][0]["bbox"] = [5, 5, 50, 50]
    write_json(data / "instances.json", content)


def test_only_the_old_line_of_a_moved_box_is_redone(job, cli, old, later):
    move_a_box(old / "data")
    out = old / "regions.jsonl"
    assert "annotation 11 of image 1 has changed" in cli("export", out, "--out", old / "o.csv")[2]
    assert "5 lines were already there" in job("annotate", old / "data", out, later)
    assert read_jsonl(out)[0]["bbox"] == [5, 5, 50, 50]


def test_old_lines_are_redone_if_a_photo_changed_and_kept_if_it_is_away(job, old, later):
    photo, out = old / "data/images/2.png", old / "regions.jsonl"
    photo.unlink()
    assert "2.png is missing" in job("annotate", old / "data", out, later, expect=2)
    photo.write_bytes(png(7) + bytes(99))
    assert "already there" not in job("annotate", old / "data", out, later)
    assert read_jsonl(old / "regions.jsonl.outdated") == read_jsonl(SECOND / "regions.jsonl")


def test_the_first_releases_lines_export_only_onto_their_own_labels(cli, old):
    words = "export", old / LINES, "--out", old / "o.json", "--format", "coco"
    words += "--instances-file", old / "data/instances.json"
    assert cli(*words)[0] == 0
    assert COCO(old / "o.json").anns[23]["caption"].startswith("Box tapered-4")
    move_a_box(old / "data")
    assert "made from other labels" in cli(*words)[2]


def test_old_errors_lose_their_folders_in_an_export(cli, old):
    lines = read_jsonl(old / "regions.jsonl")
    lines[0]["error"] = "image: cannot read /home/ann/Bob's photos/1.png: No such file"
    (old / "regions.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert cli("export", old / "regions.jsonl", "--out", old / "o.csv")[0] == 0
    assert "image: cannot read 1.png: No such file" in (old / "o.csv").read_text()


@pytest.mark.parametrize("name", sorted(path.name for path in (SECOND / "exports").iterdir()))
def test_an_output_with_no_stamp_is_known_and_may_be_replaced(old, name):
    path = old / "exports" / name
    assert path.suffix == ".png" or is_output(path)
    Output(path, "overlay" if path.suffix == ".png" else "export").write("new")
    assert path.read_text() == "new"


def test_an_old_table_that_a_spreadsheet_saved_is_the_users(old):
    path = old / "exports/table.csv"
    path.write_bytes(path.read_bytes().replace(b"False", b"FALSE").replace(b"True", b"TRUE"))
    assert not is_output(path)
