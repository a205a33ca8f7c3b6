"""What a reader gets from `report`, from records that are written out here."""

import csv
import io
import json
import sys

import numpy as np
import pytest
from PIL import Image

from lookhere_eval.report.comparison import run_names
from tests.support.data import read_jsonl, write_dataset, write_json

SETTINGS = {"preset": "default", "policy": "unlimited", "baseline": None, "levels": ["question"]}
SETTINGS |= {"box_policies": ["unlimited"], "question_policies": ["unlimited"], "seed": 0}
LONG = "hydraulic_" * 12 + "press"


def write_run(folder, hits, model="m", category="dog", images=20, x=0, **settings):
    """One large box an image. The first `hits` captions are right, and the rest say "a cat"."""
    manifest = {"format_version": 1, "settings": SETTINGS | settings, "neighbours": {}}
    manifest["models"] = {
        "captioner": {"name": model, "revision": "r", "precision": "fp32", "device": "cpu"}
    }
    write_json(
        folder / "manifest.json", manifest | {"categories": [category], "data": {"images": images}}
    )
    caption = {"kind": "caption", "cut_off": False, "policy": "unlimited"}
    with (folder / "records.jsonl").open("w") as file:
        for number in range(images):
            text = f"a {category.split()[-1]}" if number < hits else "a cat"
            for record in (
                {"kind": "box", "id": 1, "category": category, "large": True, "bbox": [x, 0, 9, 9]},
                caption | {"condition": "unforced", "policy": None, "text": "a room"},
                caption | {"condition": "uniform", "text": "a room"},
                caption | {"condition": "steered", "id": 1, "text": text},
                {"kind": "image", "categories": [category], "references": [], "features": {}},
            ):
                print(json.dumps({"image_id": number} | record), file=file)
    return folder


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def csv_rows(run):
    with (run / "tables.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def pair(tmp_path):
    return (
        write_run(tmp_path / "new", 18, "big", decoding={"beams": 3}),
        write_run(tmp_path / "old", 8, "small", decoding={"beams": 1}),
    )


def test_a_comparison_says_who_won_whichever_run_is_first(cli, pair):
    for this, other, gap in ((*pair, 50), (*reversed(pair), -50)):
        printed = cli("report", this, "--compare", other)[1]
        assert "new beats old by 50.0 points (95% interval +30.0 to +70.0)" in printed
        assert "in 90.0% of cases, against 40.0%" in printed
        found = metrics(this)["comparison"]
        assert (found["this"], found["other"], found["winner"]) == (this.name, other.name, "new")
        assert found["figures"][found["measure"]]["difference"]["value"] == gap
        assert found["warnings"] == []
    assert found["differences"] == {"captioner": ["small", "big"], "beams": [1, 3]}


@pytest.mark.parametrize(
    ("hits", "images", "said"),
    [
        ((9, 8), 20, "No clear winner: a leads b by 5.0 points (95% interval +0.0 to"),
        ((0, 4), 4, "No clear winner: b leads a by 100.0 points, on too few images"),
        ((8, 8), 20, "a and b tie"),
    ],
)
def test_chance_makes_no_winner(cli, tmp_path, hits, images, said):
    a, b = (write_run(tmp_path / n, h, images=images) for n, h in zip("ab", hits, strict=True))
    printed = cli("report", a, "--compare", b)[1]
    assert said in printed
    assert ("too narrow to trust" in printed) == (images == 4)
    assert metrics(a)["comparison"]["winner"] is None


def test_each_exported_figure_has_its_own_runs_model(cli, pair):
    cli("report", pair[0], "--compare", pair[1])
    rows = [r for r in csv_rows(pair[0]) if (r["table"], r["row"]) == ("Comparison", "Large boxes")]
    assert [(row["column"], row["captioner"], float(row["value"])) for row in rows] == [
        ("new", "big@r", 90),
        ("old", "small@r", 40),
        ("Difference", "big@r minus small@r", 50),
    ]


def test_other_boxes_are_warned_of(cli, pair, tmp_path):
    reseeded = write_run(tmp_path / "reseeded", 8, x=5, seed=1)
    assert (
        "In 20 of the 20 shared images the runs scored different boxes"
        in (cli("report", pair[0], "--compare", reseeded)[1])
    )
    assert metrics(pair[0])["comparison"]["differences"]["seed"] == [0, 1]


def test_runs_are_named_by_no_more_of_their_paths_than_tells_them_apart(tmp_path):
    assert run_names(tmp_path / "a" / "run", tmp_path / "b" / "run") == ("a/run", "b/run")
    assert len(set(run_names(tmp_path, tmp_path))) == 2


def test_the_looser_measure_is_never_below_the_strict_one(cli, tmp_path):
    cli("report", write_run(tmp_path, 10, category="coffee table"))
    large = metrics(tmp_path)["steering"]["large"]
    assert large["names"]["steered"]["n"] == large["single"]["steered"]["n"] == 10


def test_absent_objects_are_listed_and_notes_are_only_those_that_apply(cli, tmp_path):
    for model in ("mine", "Salesforce/blip-large"):
        cli("report", run := write_run(tmp_path / model, 15, model))
        text = (run / "tables.md").read_text()
        assert ("BLIP was trained" in text) == (model != "mine")
        assert "Controllability" in text
        assert "pub" not in text.lower()
    listed = [row for row in csv_rows(run) if row["table"].startswith("Absent")]
    assert [(row["row"], row["n"]) for row in listed] == [("cat", "5")]


@pytest.mark.parametrize("compares", [False, True])
def test_a_terminal_gets_the_result_within_its_width(cli, tmp_path, monkeypatch, compares):
    this, other = write_run(tmp_path / "new", 18), write_run(tmp_path / LONG, 8, LONG)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli("report", this, *["--compare", other] * compares)[1].splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) < 45
    [row] = [line for line in lines if line.startswith("Large boxes ")]
    assert ("+50.0 (+30.0 to +70.0)" if compares else "90.0 (75.0 to 100.0)") in row


def test_the_gallery_judges_as_the_table_does(job, address, cli, tmp_path):
    job(
        "evaluate", write_dataset(tmp_path / "data", 3), run := tmp_path / "run", address, "--brief"
    )
    records, texts = read_jsonl(run / "records.jsonl"), iter(["wood", "wooden", "wood"])
    for record in records:
        if record["kind"] == "question":
            record["answer"] = None if record["image_id"] == 3 else "wood"
        if record["kind"] == "caption" and "level" in record:
            record["text"] = f"a {next(texts)} table"
    (run / "records.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    cli("report", run)
    figure = metrics(run)["steering"]["questions:other"]["answer"]["steered"]
    assert (figure["n"], figure["of"]) == (1, 2)
    parts = {
        part.partition("<")[0]: part for part in (run / "report.html").read_text().split("<h2>")
    }
    shown = [parts[title].count("What color") for title in ("Successes", "Failures", "Not scored")]
    assert shown == [1, 1, 1]


@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import launched

    with launched() as chromium:
        yield chromium


def opened(browser, run, **options):
    from tests.support.browser import page_in

    viewport = {"width": 390, "height": 800}
    return page_in(browser, (run / "report.html").as_uri(), viewport=viewport, **options)


@pytest.mark.slow
def test_on_a_phone_a_comparison_leads_and_a_long_name_leaves_room(cli, browser, tmp_path):
    from playwright.sync_api import expect

    other = "<img src=x>old"
    this = write_run(tmp_path / "new", 18, "big", LONG)
    cli("report", this, "--compare", write_run(tmp_path / other, 8, LONG, LONG, x=5))
    with opened(browser, this) as page:
        expect(page.locator("h1").first).to_have_text(f"lookhere: new against {other}")
        expect(page.locator("h1 + p").first).to_contain_text(f"new beats {other} by 50.0 points")
        expect(page.locator(".warning")).to_contain_text("different boxes")
        for first in (page.locator(".warning"), page.get_by_role("link", name="tables.csv")):
            expect(first).to_be_in_viewport()
        assert page.locator("h2").all_inner_texts()[:2] == ["What differs", "Comparison"]
        expect(page.locator("tbody tr").first.locator("th")).to_have_text(
            ["captioner", "big", LONG]
        )
        page.evaluate("() => document.querySelectorAll('details').forEach(d => d.open = true)")
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 390
        row = page.get_by_role("region", name="Controllability by category").locator("tbody tr")
        name, figure = (row.locator(tag).first.bounding_box() for tag in ("th", "td"))
        assert name["x"] + name["width"] <= figure["x"] + 1
        assert figure["x"] + figure["width"] <= 390


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_plot_follows_the_readers_mode(cli, browser, tmp_path, scheme):
    cli("report", write_run(tmp_path, 18))
    with opened(browser, tmp_path, color_scheme=scheme) as page:
        shot = page.locator(".plot").first.screenshot()
    greys = np.asarray(Image.open(io.BytesIO(shot)).convert("L"))
    brightness = greys if scheme == "light" else 255 - greys
    assert np.median(brightness) > 200
    assert (brightness < 40).mean() > 0.005  # its text and axes stand out
