"""The page, in a real browser."""

import pytest
from playwright.sync_api import expect

from benchmarks.processes import served
from lookhere import Box, Mask, Target
from tests.support.browser import opened, screenshot
from tests.support.data import blocks, png, saved

HOSTILE = '<img src=x onerror="alert(1)">'


@pytest.fixture(scope="module")
def url(address):
    with served("web", "--captioner", address, "--vqa", address, "--token", "open-sesame") as web:
        yield f"http://{web.address}/"


def choose(page, data, name="photo.png"):
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": data})


def start(page, name="photo.png"):
    expect(page.get_by_role("alert")).to_contain_text("needs its token")
    page.keyboard.type("open-sesame\n")
    choose(page, png(), name)
    expect(page.locator("#unforced .word").first).to_be_visible()


def steered_by(page, action):
    """The target that an action sends, once its caption is shown."""
    with page.expect_response("**/v1/caption") as exchange:
        action()
    words = exchange.value.json()["results"][0]["caption"]["words"]
    expect(page.locator("#steered .word")).to_have_text([each["word"] for each in words])
    return exchange.value.request.post_data_json["targets"][0]


def drag(page, start, end):
    stage = page.locator("#stage").bounding_box()
    for (x, y), press in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(stage["x"] + x * stage["width"], stage["y"] + y * stage["height"], steps=4)
        press()


def pixels(page):
    return page.evaluate("() => document.getElementById('stage').toDataURL()")


@pytest.mark.slow
def test_drawing_a_box_a_point_and_a_mask_gets_captions(url, captioner):
    with opened(url) as page:
        start(page)
        box = steered_by(page, lambda: drag(page, (0.75, 0.5), (0.25, 0.1)))["regions"][0]["box"]
        assert Box(**box).xywh == pytest.approx((40, 12, 80, 48), abs=1)
        [expected] = captioner.caption(png(), [Target(Box(**box), return_attention=True)])
        expect(page.locator("#steered .word")).to_have_text([w.word for w in expected.words])
        plain = pixels(page)
        page.locator("#steered .word").first.hover()
        assert pixels(page) != plain
        screenshot(page, "box")
        assert (
            steered_by(page, lambda: page.select_option("#policy", "additive"))["policy"]
            == "additive-3"
        )
        assert (
            steered_by(page, lambda: page.press("#strength", "ArrowRight"))["policy"]
            == "additive-3.5"
        )
        page.get_by_label("Point", exact=True).check()
        point = steered_by(page, lambda: drag(page, (0.5, 0.25), (0.5, 0.25)))["regions"][0][
            "point"
        ]
        assert (point["x"], point["y"]) == pytest.approx((80, 30), abs=1)
        page.get_by_label("Paint").check()
        mask = steered_by(page, lambda: drag(page, (0.1, 0.8), (0.6, 0.8)))["regions"][0]["mask"]
        painted = Mask(**mask).to_array()
        assert painted[77, 10:57].all()
        assert not painted[:70].any()


@pytest.mark.slow
def test_it_works_by_keyboard_at_phone_width_and_keeps_text_as_text(url):
    with opened(url, viewport={"width": 360, "height": 740}) as page:
        start(page, f"{HOSTILE}.png")
        page.focus("#stage")
        for key in ("Enter", "Shift+ArrowRight", "Shift+ArrowDown", "Shift+ArrowDown"):
            page.keyboard.press(key)
        box = steered_by(page, lambda: page.keyboard.press("Enter"))["regions"][0]["box"]
        assert Box(**box).xywh == pytest.approx((80, 60, 16, 24))
        page.keyboard.press("Tab")
        asked = steered_by(page, lambda: page.keyboard.type(f"{HOSTILE}\n"))
        expect(page.locator("#levels label")).to_have_text(["word", "phrase", "question"])
        assert steered_by(page, lambda: page.get_by_label("word", exact=True).check()) != asked
        expect(page.locator("#asked")).to_have_text(HOSTILE)
        expect(page.locator("#file-name")).to_have_text(f"{HOSTILE}.png")
        assert page.locator("img").count() == 0
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
        screenshot(page, "phone")


@pytest.mark.slow
def test_it_shows_progress_and_errors_and_recovers(url):
    with opened(url) as page:
        start(page)
        choose(page, b"not a photo")
        expect(page.get_by_role("alert")).to_contain_text("is not an image in a known format")
        held = []
        page.route("**/v1/preview", lambda route: held.append(route))
        choose(page, saved(blocks(3), "TIFF"), "scan.tiff")
        expect(page.locator("#busy")).to_be_visible()
        expect(page.locator("#status")).to_have_text("Reading the photo…")
        while not held:
            page.wait_for_timeout(20)
        held[0].continue_()
        expect(page.locator("#file-name")).to_have_text("scan.tiff")
        expect(page.locator("#busy")).to_be_hidden()
        expect(page.locator("#error")).to_be_empty()


@pytest.mark.slow
def test_it_shows_a_names_confidence(host, teachable, adapter, address):
    at = host(captioner=teachable, adapter=adapter)
    with (
        served("web", "--captioner", at, "--vqa", address) as web,
        opened(f"http://{web.address}/") as page,
    ):
        page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": png(1)})
        expect(page.locator("#unforced")).not_to_be_empty()
        page.click("#stage")
        expect(page.locator("#steered")).to_contain_text("% sure)")
