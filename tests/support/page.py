"""A captioner whose words can be foretold, and the gestures of someone using the page."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from lookhere import Alternative, AttentionMap, InvalidInput, WordAttention, load_image
from tests.support.data import saved
from tests.support.segmenter import ColourNamer

WORDY = "tests.support.page:Wordy"
PHONE = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}
# Places in the scene, as shares of its sides.
RED, BLUE, GREY, BLACK = (0.25, 0.3), (0.7, 0.3), (0.25, 0.75), (0.7, 0.75)


def scene():
    """Four blocks of colour on white, 160 x 120."""
    picture = Image.new("RGB", (160, 120), "white")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((10, 10, 69, 59), "red")
    draw.rectangle((85, 12, 139, 56), "blue")
    draw.rectangle((15, 70, 64, 109), "grey")
    draw.rectangle((90, 72, 134, 107), "black")
    return saved(picture)


class Wordy(ColourNamer):
    """Says back its prefix, policy and instruction. Every word attends to the region.

    Like the second look, it leaves a name that it is unsure of out of the caption.
    """

    def info(self):
        policies = ("named", "schedule", "unlimited", "additive", "limited")
        return replace(super().info(), policies=policies, abilities=("names", "instruct"))

    def caption(self, image, targets):
        reply, size = super().caption(image, targets), load_image(image).size
        results = [_wordy(*each, size) for each in zip(targets, reply.results, strict=True)]
        return replace(reply, results=results)


def _wordy(target, caption, size):
    if isinstance(caption, InvalidInput):
        return caption
    policy = "" if target.policy == "named" else str(target.policy)
    is_unsure = caption.name and caption.name_confidence < 0.6
    opening = target.decoding.prefix or ("a small object" if is_unsure else caption.text)
    words = f"{opening} {policy} {target.decoding.instruction}".split()
    weights = target.weights(size, (16, 16))
    attention = AttentionMap(np.ones((16, 16)) if weights is None else weights)
    others = (Alternative("mauve", 0.07), Alternative("puce", 0.001)) if caption.name else ()
    return replace(
        caption,
        text=" ".join(words),
        words=tuple(WordAttention(word, attention) for word in words),
        name_alternatives=others,
        spans=(),
    )


def button(within, name):
    return within.get_by_role("button", name=name)


def choose(page, data=None, name="scene.png"):
    data = scene() if data is None else data
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": data})


def open_scene(page, name="scene.png"):
    choose(page, name=name)
    expect(page.locator(".overall .caption")).to_be_visible()


def on_photo(page, x, y):
    photo = page.locator("#photo").bounding_box()
    return photo["x"] + x * photo["width"], photo["y"] + y * photo["height"]


def click(page, place):
    page.mouse.click(*on_photo(page, *place))


def drag(page, start, end):
    page.mouse.move(*on_photo(page, *start))
    page.mouse.down()
    page.mouse.move(*on_photo(page, *end), steps=3)
    page.mouse.up()


def touch(page, *fingers):
    """Each finger goes from its first place on the photo to its second, as real touches."""
    paths = [np.linspace(on_photo(page, *start), on_photo(page, *end), 6) for start, end in fingers]
    screen = page.context.new_cdp_session(page)
    for step, places in enumerate(zip(*paths, strict=True)):
        points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(places)]
        kind = "touchMove" if step else "touchStart"
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def ask(page, text):
    page.get_by_role("tab", name="Questions").click()
    page.get_by_role("textbox", name="Question").fill(text)
    page.keyboard.press("Enter")


def settle(page):
    expect(page.get_by_role("progressbar")).to_have_count(0)


def download(page, kind):
    button(page, "Download").click()
    with page.expect_download() as started:
        button(page, kind).click()
    return Path(started.value.path()).read_bytes()


def results(page):
    """What the page holds once all is done, as it is downloaded."""
    settle(page)
    return json.loads(download(page, "Data"))


def uncovered(locator):
    """Whether its middle is on the screen, with nothing on top of it."""
    return locator.evaluate("""element => {
        const { x, y, width, height } = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }""")


class Held:
    """Keeps the page's requests to one route, or the first `most`, waiting until released."""

    def __init__(self, page, route, most=math.inf):
        self._page, self._waiting, self._most = page, [], most
        page.route(f"**/v1/{route}", self._arrive)

    def _arrive(self, request):
        if len(self._waiting) < self._most:
            self._waiting.append(request)
        else:
            request.continue_()

    def wait(self):
        while not self._waiting:
            self._page.wait_for_timeout(20)

    def release(self):
        self.wait()
        self._most = 0
        for request in self._waiting:
            request.continue_()
