"""The review gallery in Chromium, from lines that are written here."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.browser import launched, page_in, screenshot
from tests.support.data import png, write_json
from tests.support.labelled import put

pytestmark = pytest.mark.slow

LINE = {"image_id": 1, "file": "a.png", "image_width": 160, "image_height": 120}


def audited(number, category, xywh, finding="ok", score=0.9, suggestion=None, **more):
    line = LINE | {"annotation_id": number, "category": category, "bbox": xywh, "xywh": xywh}
    line |= {"finding": finding, "finding_score": score, "suggestion": suggestion}
    return line | {"category_probability": 0.0004, "name": "x", "name_confidence": 0.1} | more


AUDIT = [
    audited(2**60 + 1, "person", [0, 0, 80, 100]),
    audited(
        2, "cat", [70, 20, 2, 14], "wrong-class", 0.99, {"action": "relabel", "category": "dog"}
    ),
    audited(3, "dog", [9, 9, 50, 50], "empty", 0.8, {"action": "delete"}),
    audited(None, "dog", [90, 60, 40, 40], "missing", 0.7, {"action": "add", "category": "dog"}),
]


@pytest.fixture(scope="module")
def browser():
    with launched() as running:
        yield running


@pytest.fixture
def gallery(cli, tmp_path):
    def export(lines, *flags, photo=None, expect=0):
        put(tmp_path / "a.png", photo or png())
        path = put(tmp_path / "l.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
        words = "--out", tmp_path / "review.html", "--image-dir", tmp_path, *flags
        code, _, logged = cli("export", path, *words)
        assert code == expect, logged
        return logged if expect else (tmp_path / "review.html").as_uri()

    return export


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    return json.loads(download.value.path().read_text())


def test_decisions_are_made_by_keys_undone_kept_and_carried_away(browser, gallery, tmp_path):
    with page_in(browser, gallery(AUDIT)) as page:
        cards = page.locator("figure")
        expect(cards.first).to_contain_text("Wrong class (99%): relabel it as dog?")
        expect(cards.first).to_contain_text("labelled cat (0.04%)")
        page.keyboard.type("akdr")
        page.fill("#class", "yak")
        page.keyboard.press("Enter")
        expect(page.locator("#progress")).to_have_text("3 decided, 0 findings to go")
        page.fill("#class", "C")
        page.keyboard.press("Enter")
        expect(cards.last).to_contain_text("Decided: relabel it as cat")
        page.keyboard.type("d")
        page.reload()
        expect(cards.last).to_contain_text("Decided: delete it")
        page.keyboard.press("Control+z")
        cards.nth(1).get_by_role("button", name="Keep").click()  # again, which takes it back
        content = downloaded(page)
        made = [
            (d.get("annotation_id"), d["action"], d.get("category")) for d in content["decisions"]
        ]
        assert made == [
            (str(2**60 + 1), "relabel", "cat"),
            ("2", "relabel", "dog"),
            (None, "keep", None),
        ]
        assert str(tmp_path) not in json.dumps(content)
    with page_in(browser, gallery(AUDIT[::-1])) as page:  # as on another machine
        page.set_input_files("#file", write_json(tmp_path / "other.json", {"images": []}))
        expect(page.locator("#notice")).to_contain_text("not a file of decisions")
        page.set_input_files("#file", write_json(tmp_path / "decisions.json", content))
        expect(page.locator("#progress")).to_have_text("3 decided, 1 findings to go")
        page.keyboard.type("u")
        expect(page.locator("#download")).to_be_disabled()


def test_labels_are_searched_and_back_returns_to_the_same_list(browser, gallery):
    url = gallery(AUDIT)
    with page_in(browser, url, viewport={"width": 320, "height": 640}) as page:
        page.locator("#find").press_sequentially("dog")  # letters that are also keys
        page.select_option("#show", "empty")
        page.goto(f"{url}?away")
        page.go_back()
        expect(page.locator("#find")).to_have_value("dog")
        expect(page.locator("figure")).to_have_count(1)
        expect(page.locator("#progress")).to_have_text("0 decided, 3 findings to go")
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        assert page.locator("figure button").first.bounding_box()["height"] >= 44
        screenshot(page, "review-phone")


def test_a_small_box_in_a_large_photo_has_a_sharp_close_up(browser, gallery):
    large = [line | {"image_width": 3200, "image_height": 2400} for line in AUDIT]
    flags = "--only-findings", "--photo-size", 200
    with page_in(browser, gallery(large, *flags, photo=png(size=(3200, 2400)))) as page:
        expect(page.locator("figure")).to_have_count(3)
        first = page.locator("figure").first
        assert first.locator("rect.own").bounding_box()["height"] > 60
        expect(first.locator("image")).to_have_count(2)
        assert first.locator("img").evaluate("image => image.naturalWidth") == 200
        page.keyboard.press("Enter")
        expect(page.locator("#large svg")).to_have_count(2)


def test_questions_are_shown_and_nothing_is_offered_that_does_nothing(browser, gallery):
    asked = LINE | {"question_id": 5, "question": "Who is it?", "answer": "Rex", "confidence": 0.9}
    with page_in(browser, gallery([asked])) as page:
        page.fill("#find", "rex")
        expect(page.locator("figure")).to_contain_text("Who is it?")
        expect(page.locator("#order option")).to_have_text(
            ["as in the file", "least sure", "surest"]
        )
        expect(page.locator("#show option")).to_have_text(["everything"])
        expect(page.locator("#download")).to_be_hidden()


def test_a_threshold_keeps_the_findings_and_other_photos_are_refused(gallery, tmp_path):
    gallery(AUDIT, "--min-confidence", 0.5)
    assert (tmp_path / "review.html").read_text().count("finding_score&#34;") == 3
    assert "a.png is 64 x 48, but" in gallery(AUDIT, photo=png(size=(64, 48)), expect=2)
