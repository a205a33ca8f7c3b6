"""`lookhere evaluate` and `report`, on tiny BLIP models behind gRPC."""

import csv
import json
import shutil

import pytest

from lookhere import Box, Target, load_image
from lookhere.datasets import DataFiles, load_dataset
from lookhere.options import THESIS_DECODING, THESIS_STEERING
from lookhere_eval.jobs.client import Addresses
from lookhere_eval.jobs.evaluate import evaluate
from lookhere_eval.jobs.fan_out import Spread
from lookhere_eval.jobs.sampling import crop
from lookhere_eval.jobs.settings import Options
from lookhere_eval.report.write import write_report
from tests.support.data import png, read_jsonl, write_dataset, write_json
from tests.support.needs import ROOT
from tests.support.processes import lookhere

HOSTILE = '=1+1 <img src=x onerror="alert(1)">|'


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def texts(run, **labels):
    records = read_jsonl(run / "records.jsonl")
    return [
        each["text"] for each in records if ({"kind": "caption"} | labels).items() <= each.items()
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory, address):
    """The default experiment, on data with a broken image, a bad box and hostile text."""
    data, out = write_dataset(tmp_path_factory.mktemp("rough"), 7), tmp_path_factory.mktemp("run")
    (data / "images" / "7.png").write_bytes(png()[:80])
    instances, questions = (
        json.loads((data / f"{n}.json").read_text()) for n in ("instances", "questions")
    )
    instances["categories"][1]["name"] = questions["questions"][0]["question"] = HOSTILE
    instances["annotations"].append(
        {"id": 1, "image_id": 1, "category_id": 1, "bbox": [296.65, 388.33, 1.03, 0]}
    )
    write_json(data / "instances.json", instances)
    write_json(data / "questions.json", questions)
    addresses, options = Addresses(address, address), Options(crop_margin=0.25)
    evaluate(load_dataset(DataFiles(data)), out, options, addresses, Spread(workers=0))
    write_report(out)
    return out


def test_records_hold_what_the_models_say(run, captioner, answerer):
    box, attention = (
        Box(70, 20, 85, 90),
        answerer.answer(png(2), "What color is the dog?")[0].attention,
    )
    unforced, boxed, asked = captioner.caption(png(2), [Target(), box, attention["phrase"]])
    assert texts(run, image_id=2, condition="unforced") == [unforced.text]
    assert texts(run, id=22, condition="steered", policy="tapered-4") == [boxed.text]
    assert texts(run, id=102, level="phrase") == [asked.text]
    for condition, margin in (("crop", 0), ("crop-margin", 0.25)):
        [cropped] = captioner.caption(crop(load_image(png(2)), box, margin))
        assert texts(run, id=22, condition=condition) == [cropped.text]


def test_bad_items_are_listed_and_the_rest_is_scored_with_every_control(run):
    found = metrics(run)
    assert (found["counts"]["image"], found["counts"]["error"]) == (7, 2)
    large = found["steering"]["large"]
    assert set(large["names"]) == {
        "unforced",
        "uniform",
        "other-map",
        "crop",
        "crop-margin",
        "steered",
    }
    assert {figure["of"] for figure in large["names"].values()} == {12}
    assert found["steering"]["small"]["names"]["steered"]["of"] == 6
    gain = large["names"]["steered"]["value"] - large["names"]["crop"]["value"]
    assert found["paired"]["large"]["names"]["crop"]["value"] == pytest.approx(gain)
    assert found["vqa"]["accuracy"]["all"]["of"] == 12
    assert found["attention_on_object"]["uniform map"]["value"] > 0


def test_report_scores_again_and_compares(run, cli, tmp_path):
    again = shutil.copytree(run, tmp_path / "again")
    (again / "metrics.json").unlink()
    code, out, _ = cli("report", again, "--compare", run)
    found = metrics(again)
    assert found.pop("comparison")["differences"] == {}
    assert (code, found) == (0, metrics(run))
    assert f"again and {run.name} tie." in out
    assert "On the 7 images in both runs" in out.partition("### Comparison")[2]


def test_exports_keep_text_as_text(run):
    with (run / "tables.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert f"'{HOSTILE}" in {row["row"] for row in rows}
    [headline] = [
        r
        for r in rows
        if (r["table"], r["column"]) == ("Steering", "Steered") and "Large boxes:" in r["row"]
    ]
    expected = metrics(run)["steering"]["large"]["names"]["steered"]["value"]
    assert float(headline["value"]) == pytest.approx(expected, abs=1e-4)
    assert r'\<img src=x onerror="alert(1)">\|' in (run / "tables.md").read_text()


def test_each_exported_figure_has_its_own_key_and_names_the_models(run):
    with (run / "tables.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len({(r["table"], r["row"], r["column"]) for r in rows}) == len(rows)
    assert not any(r["row"].startswith("...") for r in rows)
    assert not any(r["low"] for r in rows if r["of"] == "1")
    assert not any(r["low"] == r["high"] != "" for r in rows)
    assert {r["n"] for r in rows if "WER" in r["column"]} == {""}
    models = json.loads((run / "manifest.json").read_text())["models"]
    assert rows[0]["captioner"] == "{name}@{revision}".format(**models["captioner"])


@pytest.mark.slow
def test_the_report_opens_with_its_result_and_fits_a_phone(run):
    from playwright.sync_api import expect

    from tests.support.browser import opened

    figure = metrics(run)["steering"]["large"]["single"]["steered"]
    with opened((run / "report.html").as_uri(), viewport={"width": 390, "height": 720}) as page:
        expect(page.locator("h1 + p")).to_contain_text(f"in {figure['n']} of {figure['of']} cases")
        expect(page.locator("dt").first).to_have_text("Steered")
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 390
        expect(page.locator("figure .overlay + .box").first).to_be_visible()
        expect(page.locator(".more").first).to_be_visible()
        table = page.locator(".scroll").first
        expect(table.locator("thead th").nth(1)).to_have_text("Steered")
        table.evaluate("table => { table.scrollIntoView(); table.scrollLeft = 999; }")
        expect(table.locator("tbody th").first).to_be_in_viewport(ratio=0.9)


@pytest.mark.slow
def test_the_report_sorts_shows_words_and_keeps_text_as_text(run):
    from playwright.sync_api import expect

    from tests.support.browser import opened, screenshot

    with opened((run / "report.html").as_uri()) as page:
        expect(page.locator("figcaption", has_text=HOSTILE).first).to_be_visible()
        assert page.locator("img[src=x]").count() == 0
        table = page.locator("table", has_text="CHAIR, objects").first
        for descending in (True, False):
            table.get_by_role("button", name="Cut off").click()
            values = table.locator("tbody td:last-child").evaluate_all(
                "all => all.map(c => +c.dataset.value)"
            )
            assert values == sorted(values, reverse=descending)
        assert len(set(values)) > 1
        figure = page.locator("figure").first
        whole = figure.locator(".overlay").get_attribute("src")
        figure.locator("[data-overlay]").first.focus()
        assert figure.locator(".overlay").get_attribute("src") != whole
        with page.expect_download() as download:
            page.get_by_role("link", name="tables.csv").click()
        assert download.value.path().read_bytes() == (run / "tables.csv").read_bytes()
        screenshot(page, "report")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda lines: [*lines[:3], "{oops\n", *lines[3:]], "line 4: is damaged"),
        (lambda lines: lines + lines, "holds image 1 twice"),
        (lambda lines: [lines[0].replace('"category"', '"x"'), *lines[1:]], "is damaged"),
    ],
)
def test_damaged_records_are_named(run, cli, tmp_path, change, cause):
    copy = shutil.copytree(run, tmp_path / "copy")
    lines = [
        line
        for line in (copy / "records.jsonl").read_text().splitlines(True)
        if '"error"' not in line
    ]
    (copy / "records.jsonl").write_text("".join(change(lines)))
    code, _, err = cli("report", copy)
    assert code == 2
    assert cause in err


def test_a_run_from_a_later_release_is_refused(run, cli, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    write_json(copy / "manifest.json", {"format_version": 99})
    assert "upgrade lookhere" in cli("report", copy)[2]


def test_a_stored_run_of_format_1_scores_as_it_did(cli, tmp_path):
    stored = ROOT / "tests" / "fixtures" / "run-format-1"
    copy = shutil.copytree(stored, tmp_path / "copy")
    assert cli("report", copy)[0] == 0
    then, now = metrics(stored), metrics(copy)
    assert now["counts"] == then["counts"]
    assert now["steering"]["large"]["names"] == then["steering"]["large"]["names"]


@pytest.mark.slow
@pytest.mark.usefixtures("waiting_for_redis")
def test_the_thesis_preset_and_a_second_run_from_redis(
    tiny, dataset, redis, host, captioner, tmp_path
):
    thesis = ("evaluate", dataset, "--preset", "thesis", "--limit", 4)
    flags = ("--model", tiny["captioner"], "--vqa-model", tiny["vqa"], "--precision", "fp32")
    flags += ("--redis", redis.url, "--device", "cpu")
    first = lookhere(*thesis, "--out", tmp_path / "a", *flags)
    at = host(**tiny, redis_url=redis.url)
    second = lookhere(
        *thesis, "--out", tmp_path / "b", "--captioner", at, "--vqa", at, "--workers", 0
    )
    assert "captioner computed 4, vqa computed 4" in first.stderr
    assert "captioner redis 4, vqa redis 4" in second.stderr
    assert "pub. 88.68" in first.stdout
    assert "The table Controllability, as bars" in (tmp_path / "a/report.html").read_text()
    found = metrics(tmp_path / "a")
    assert found == metrics(tmp_path / "b")
    assert len(found["sensitivity"]) == 7
    assert found["usefulness"]["limited-6"]["word"]["answer"]["of"] == 4  # the "other" questions
    manifest = json.loads((tmp_path / "a" / "manifest.json").read_text())
    assert manifest["settings"]["large"] == [80, 90]
    assert manifest["neighbours"]["dog"] == captioner.nearest_words(["dog"], 4)["dog"]
    options = {"steering": THESIS_STEERING, "decoding": THESIS_DECODING}
    [expected] = captioner.caption(
        png(1), [Target(Box(0, 0, 80, 100), policy="limited-3", **options)]
    )
    assert texts(tmp_path / "a", id=11, policy="limited-3") == [expected.text]
