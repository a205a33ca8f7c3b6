"""The page, in a real browser, against real servers."""

import re
import signal
from contextlib import ExitStack

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.processes import free_port, served
from lookhere import Box, Mask, Point, Target, load_image
from lookhere.show.render import COLOURS, heat
from tests.support import grounding
from tests.support.browser import launched, page_in, screenshot
from tests.support.data import blocks, png, saved
from tests.support.page import (
    BLACK,
    BLUE,
    GREY,
    PHONE,
    RED,
    WORDY,
    Held,
    ask,
    button,
    choose,
    click,
    download,
    drag,
    on_photo,
    open_scene,
    results,
    scene,
    settle,
    touch,
    uncovered,
)
from tests.support.processes import hosted
from tests.support.segmenter import SEGMENTER

pytestmark = pytest.mark.slow

HOSTILE = '<img src=x onerror="alert(1)">'
MODEL_CALLS = re.compile("/v1/(preview|caption|segment|answer|ask)")


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser


@pytest.fixture(scope="module")
def url(address):
    with (
        hosted(captioner=WORDY, segmenter=SEGMENTER) as at,
        served("web", "--captioner", at, "--vqa", address) as web,
    ):
        yield f"http://{web.address}/"


@pytest.fixture
def page(browser, url):
    with page_in(browser, url) as page:
        yield page


@pytest.fixture
def phone(browser, url):
    with page_in(browser, url, **PHONE) as page:
        yield page


def names(page):
    return page.locator(".region .name")


def captions(page):
    return page.locator(".region .caption")


def announced(page):
    return page.get_by_role("log").locator("p")


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def tool(page, name):
    page.get_by_role("radio", name=name, exact=True).check()


def rename(page, name):
    button(page, "Rename").click()
    page.keyboard.type(f"{name}\n")


def show_photos(page):
    button(page, "your photos").click()


def listed(page):
    return page.locator(".recent strong")


def reload(page):
    """Once the browser has finished the writes that the page has begun."""
    page.evaluate("async () => (await import('./storage.js')).readSummaries().catch(() => {})")
    page.reload()


def pixels(region):
    return Mask(*region["mask"]["size"], region["mask"]["counts"]).to_array()


def rgb(colour):
    return "rgb({}, {}, {})".format(*bytes.fromhex(colour[1:]))


def test_a_sample_opens_and_one_button_describes_everything(page):
    button(page, "A cup of coffee").click()
    expect(page.locator(".overall .caption")).to_contain_text("something")
    open_scene(page)
    with page.expect_response("**/v1/describe") as exchange:
        button(page, "Describe everything").click()
    found = exchange.value.json()["regions"]
    assert {"red", "blue", "black"} <= {each["caption"]["name"] for each in found}
    expect(names(page)).to_have_text([each["caption"]["name"] for each in found])
    expect(page.locator("#region-1-select")).to_be_focused()
    screenshot(page, "described")
    kept = results(page)["regions"]
    assert [each["bbox"] for each in kept] == [
        pytest.approx(Box(**each["box"]).xywh) for each in found
    ]
    assert [each["mask"]["counts"] for each in kept] == [each["mask"]["runs"] for each in found]

    # A click on a listed thing selects it, and describing again brings back only what was removed.
    click(page, BLUE)
    expect(page.locator(".selected .name")).to_have_text("blue")
    button(page.locator(".selected"), "Remove").click()
    button(page, "Describe everything").click()
    expect(names(page).last).to_have_text("blue")
    expect(names(page)).to_have_count(len(found))

    picture = np.asarray(load_image(download(page, "Picture")))
    outlined = picture[:120, :160]
    assert (outlined == list(bytes.fromhex(COLOURS[len(found)][1:]))).all(-1).sum() > 200


def test_the_picture_has_the_photos_own_pixels_and_what_was_asked(page):
    stripes = np.zeros((1600, 2400, 3), np.uint8)
    stripes[:, ::2] = 255  # which the copy on the screen is too small to show
    answer = {"answer": "grey", "confidence": 0.9, "sure": True}
    answer["box"] = {"x": 400, "y": 400, "width": 800, "height": 800}
    page.route("**/v1/ask", lambda call: call.fulfill(json=answer))
    choose(page, saved(load_image(stripes)))
    expect(page.locator(".overall .caption")).to_be_visible()
    plain = np.asarray(load_image(download(page, "Picture"))).astype(int)
    assert plain.shape[1] == 2400
    assert np.abs(plain[:1600] - stripes).mean() < 10

    ask(page, "what colour is it")
    settle(page)
    asked = np.asarray(load_image(download(page, "Picture")))
    assert len(asked) > len(plain)
    assert (asked[600:1100, 1199:1202] == 255).all()  # the right edge of the answer's box

    page.route("**/v1/preview", lambda call: call.abort())
    assert load_image(download(page, "Picture")).size == asked.shape[1::-1]


def test_describing_does_not_list_again_what_was_clicked(page):
    open_scene(page)
    click(page, BLUE)
    expect(names(page)).to_have_text(["blue"])
    button(page, "Describe everything").click()
    expect(names(page).filter(has_text="red")).to_have_count(1)
    expect(names(page).filter(has_text="blue")).to_have_count(1)


def test_regions_stay_side_by_side_and_can_be_changed_removed_and_undone(page):
    open_scene(page)
    drag(page, (0.4, 0.45), (0.1, 0.1))
    click(page, BLUE)
    click(page, GREY)
    expect(names(page)).to_have_text(["red", "blue", "grey?"])
    expect(page.locator(".region .sureness")).to_have_text(["90% sure", "90% sure", "unsure, 30%"])
    expect(page.locator("#region-3-outline path").last).not_to_have_css("stroke-dasharray", "none")
    expect(page.get_by_role("log")).to_contain_text("Region 3: grey, 30% sure")
    expect(page.locator(".chip")).to_have_text(["mauve 7%"])  # and none at 0%
    box, outlined, _ = results(page)["regions"]
    assert box["bbox"] == pytest.approx((16, 12, 48, 42), abs=1)
    assert outlined["bbox"] == pytest.approx((85, 12, 55, 45), abs=1)

    button(page, "mauve").click()
    expect(captions(page).last).to_have_text("a mauve")
    page.click("#region-2-select")
    rename(page, "owl")
    expect(captions(page)).to_have_text(["something red", "an owl", "a mauve"])
    button(page.locator("#region-2"), "Remove").click()
    expect(page.locator(".region .badge")).to_have_text(["1", "3"])
    expect(page.locator("#region-3 .badge")).to_have_css("background-color", rgb(COLOURS[2]))
    expect(page.locator("#region-3-select")).to_be_focused()
    for _ in range(2):
        button(page, "Undo").click()
    expect(names(page)).to_have_text(["red", "blue", "mauve"])
    page.keyboard.press("Control+Shift+Z")
    expect(names(page)).to_have_text(["red", "owl", "mauve"])

    page.click("#region-1-select")
    drag(page, (0.4, 0.45), (0.3, 0.3))  # by its corner
    assert results(page)["regions"][0]["bbox"] == pytest.approx((16, 12, 32, 24), abs=1)
    button(page, "Reshape").click()
    drag(page, (0.6, 0.65), (0.8, 0.85))
    expect(names(page)).to_have_text(["black", "owl", "mauve"])
    drag(page, (0.1, 0.95), (0.9, 0.95))  # however thin, a drag is a box
    assert results(page)["regions"][3]["bbox"][2] == pytest.approx(128, abs=1)


def test_work_returns_after_a_reload_without_asking_the_models_again(page):
    open_scene(page)
    click(page, BLUE)
    rename(page, "owl")
    drag(page, (0.1, 0.1), (0.4, 0.45))
    ask(page, "what is this")
    tab(page, "Advanced")
    tool(page, "unlimited")
    before = results(page)
    assert before["regions"][0]["caption"] == "an owl unlimited"
    page.route(MODEL_CALLS, lambda request: request.abort())
    reload(page)
    expect(names(page)).to_have_text(["owl", "red"])
    assert results(page) == before

    page.unroute(MODEL_CALLS)
    click(page, BLACK)  # which needs the file itself
    expect(names(page)).to_have_text(["owl", "red", "black"])
    expect(captions(page).last).to_have_text("something black unlimited")


def test_each_photo_keeps_its_work_until_it_is_deleted(page):
    open_scene(page, "a.png")
    click(page, RED)
    expect(names(page)).to_have_text(["red"])
    describing = Held(page, "describe", most=1)
    button(page, "Describe everything").click()
    describing.wait()
    open_scene(page, "b.png")
    click(page, BLUE)
    expect(names(page)).to_have_text(["blue"])
    page.go_back()
    expect(names(page).filter(has_text="black")).to_have_count(1)  # describing went on
    button(page, "Undo").click()
    choose(page, b"words", "notes.txt")
    expect(page.get_by_role("alert")).to_contain_text("not an image")
    expect(names(page)).to_have_text(["red"])
    reload(page)
    expect(names(page)).to_have_text(["red"])
    page.go_forward()
    expect(names(page)).to_have_text(["blue"])

    show_photos(page)
    expect(listed(page)).to_have_count(2)
    button(page, "Delete “a.png”").click()
    screenshot(page, "recent")
    button(page, "Keep").click()
    button(page, "Delete “b.png”").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(listed(page)).to_have_text(["a.png"])
    reload(page)
    expect(listed(page)).to_have_text(["a.png"])
    page.go_back()
    expect(page.get_by_role("alert")).to_have_text("That photo is not kept in this browser.")
    page.set_viewport_size(PHONE["viewport"])
    screenshot(page, "recent-narrow")
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 390
    listed(page).click()
    expect(names(page)).to_have_text(["red"])


def test_two_tabs_on_one_photo_keep_each_others_work(page, url):
    open_scene(page)
    other = page.context.new_page()
    other.goto(url)
    listed(other).click()
    click(other, RED)
    expect(names(page)).to_have_text(["red"])
    click(page, BLUE)
    expect(names(other)).to_have_text(["red", "blue"])
    reload(other)
    expect(names(other)).to_have_text(["red", "blue"])


@pytest.mark.parametrize("broken", ["IDBFactory.prototype.open", "IDBObjectStore.prototype.put"])
def test_storage_that_fails_is_said_and_breaks_nothing(page, broken):
    page.add_init_script(f"{broken} = () => {{ throw new DOMException('refused'); }}")
    page.reload()
    open_scene(page)
    click(page, RED)
    expect(page.locator("#unkept")).to_contain_text("storage is full or switched off")
    show_photos(page)
    listed(page).click()
    expect(names(page)).to_have_text(["red"])


def test_nothing_is_kept_for_a_server_that_stores_nothing(browser, address):
    with (
        served("web", "--captioner", address, "--vqa", address, "--no-store") as web,
        page_in(browser, f"http://{web.address}/") as page,
    ):
        open_scene(page)
        expect(page.locator("#unkept")).to_contain_text("no photo be stored")
        reload(page)
        expect(page.get_by_role("alert")).to_have_text("That photo is not kept in this browser.")


def test_a_region_keeps_the_name_that_it_is_given(page):
    open_scene(page)
    click(page, GREY)
    expect(names(page)).to_have_text(["grey?"])
    expect(captions(page)).to_have_text(["a small object"])
    button(captions(page), "object").hover()
    expect(page.locator("#legend")).to_contain_text("Attention for “object”")
    screenshot(page, "unsure")
    button(page, "Confirm the name").click()
    expect(names(page)).to_have_text(["grey"])
    expect(captions(page)).to_have_text(["a grey"])
    rename(page, "owl")
    button(page, "Rename").click()
    expect(page.get_by_role("textbox", name="Name")).to_have_value("owl")
    button(page, "Save").click()
    [region] = results(page)["regions"]
    assert (region["name"], region["caption"]) == ("owl", "an owl")
    button(page, "Rename").click()
    page.keyboard.press("Delete")
    button(page, "Save").click()
    expect(names(page)).to_have_text(["grey?"])


def test_a_question_keeps_the_region_that_it_was_asked_about(page):
    open_scene(page)
    click(page, RED)
    click(page, BLUE)
    expect(names(page)).to_have_text(["red", "blue"])
    tab(page, "Questions")
    for region in ("region-1", "region-2"):
        page.get_by_label("About").select_option(region)
        ask(page, "what color")
    page.click("#question-1-select")
    expect(page.locator("#heat")).to_be_visible()
    expect(page.locator(".outline")).to_have_id("region-1-outline")
    tab(page, "Regions")
    button(page, "Remove all").click()
    click(page, BLACK)
    expect(page.locator(".region .badge")).to_have_text(["3"])
    tab(page, "Questions")
    expect(page.locator("#question-1")).to_contain_text("Region 1 has since been removed.")
    expect(page.locator(".outline")).to_have_id("region-1-outline")
    assert results(page)["questions"][0]["bbox"] == pytest.approx((10, 10, 60, 50), abs=1)


def test_a_screen_reader_gets_every_result_whatever_their_order(page):
    open_scene(page)
    first = Held(page, "caption", most=1)
    drag(page, (0.1, 0.1), (0.4, 0.45))
    first.wait()
    click(page, BLUE)
    expect(announced(page).last).to_contain_text("Region 2")
    first.release()
    expect(announced(page)).to_have_text(
        [
            "Opened scene.png.",
            "The whole photo: something white.",
            "Region 2: blue, 90% sure. something blue.",
            "Region 1: red, 90% sure. something red.",
        ]
    )

    # The same words twice are two announcements.
    page.route("**/v1/caption", lambda request: request.abort())
    click(page, GREY)
    button(page, "Try again").click()
    expect(announced(page).filter(has_text="The server cannot be reached.")).to_have_count(2)


def test_painting_has_an_eraser_and_undo(page):
    open_scene(page)
    tool(page, "Paint")
    drag(page, (0.1, 0.2), (0.4, 0.2))
    drag(page, (0.1, 0.4), (0.4, 0.4))
    tool(page, "Erase")
    drag(page, (0.25, 0.1), (0.25, 0.25))
    [region] = results(page)["regions"]
    assert region["name"] == "red"
    mask = pixels(region)
    assert mask.shape == (120, 160)  # the photo's, although it was painted on a finer grid
    upper, lower = mask[24], mask[48]
    assert (upper[19], upper[40], lower[16:64].all(), mask[62:].any()) == (1, 0, True, False)
    button(page, "Undo").click()
    assert pixels(results(page)["regions"][0])[24, 16:64].all()
    button(page, "Remove all").click()
    expect(names(page)).to_have_count(0)


def test_policies_are_explained_and_compared_and_keep_their_strength(page):
    open_scene(page)
    drag(page, (0.1, 0.1), (0.4, 0.45))
    tab(page, "Advanced")
    policies = "", "limited-6", "additive-3", "unlimited", "schedule-1,1,0.5"
    said = [f"something red {each}".strip() for each in policies]
    expect(page.locator(".policy .caption")).to_have_text(said)
    assert all(page.locator(".policy .help").all_inner_texts())
    page.get_by_role("textbox", name="Shares").fill("0, 1")
    page.keyboard.press("Enter")
    expect(page.locator("#policy-schedule .caption")).to_have_text("something red schedule-0,1")
    page.get_by_role("slider", name="Weight of additive").press("ArrowRight")
    for policy in ("additive", "limited", "additive"):
        tool(page, policy)
    page.get_by_role("textbox", name="Instruction").fill("briefly")
    page.keyboard.press("Enter")
    screenshot(page, "policies")
    tab(page, "Regions")
    expect(captions(page)).to_have_text(["something red additive-3.5 briefly"])
    expect(names(page)).to_have_text(["red"])


def test_small_regions_zoom_unless_told_not_to(page):
    open_scene(page)
    drag(page, (0.1, 0.1), (0.25, 0.3))
    expect(page.locator("#region-1")).to_contain_text("zoomed in")
    tab(page, "Advanced")
    page.get_by_role("checkbox", name="Zoom").uncheck()
    tab(page, "Regions")
    expect(captions(page)).to_have_text(["something red"])
    expect(page.locator("#region-1")).not_to_contain_text("zoomed in")


def test_attention_lights_up_a_dark_thing_in_the_overlays_colours(page):
    open_scene(page)
    with page.expect_response("**/v1/caption") as exchange:
        drag(page, (0.56, 0.6), (0.84, 0.9))
    button(captions(page), "black").hover()
    expect(page.locator("#legend")).to_contain_text("Attention for “black”")
    shown = np.asarray(load_image(page.screenshot()))
    dark, white = (
        shown[int(y), int(x)] for x, y in (on_photo(page, *at) for at in (BLACK, (0.05, 0.95)))
    )
    assert dark[0] > 140 > white[0]
    weights = exchange.value.json()["results"][0]["caption"]["words"][1]["attention"]["weights"]
    drawn = page.locator("#heat").evaluate("""image => {
        const context = new OffscreenCanvas(16, 16).getContext("2d");
        context.drawImage(image, 0, 0);
        return [...context.getImageData(0, 0, 16, 16).data];
    }""")
    assert drawn == pytest.approx(np.ravel(heat(np.reshape(weights, (16, 16)))).tolist(), abs=3)


def test_nothing_cancels_a_photo_that_is_loading(page, answerer):
    open_scene(page)
    loading = Held(page, "preview")
    choose(page, saved(blocks(3), "TIFF"), "scan.tiff")
    expect(page.locator("#status")).to_have_text("Opening scan.tiff…")
    ask(page, "what is this")
    tab(page, "Advanced")
    tool(page, "unlimited")
    loading.release()
    found = results(page)
    [expected], [other] = (answerer.answer(each, ["what is this"]) for each in (png(3), scene()))
    assert found["file"] == "scan.tiff"
    assert found["questions"][0]["answer"] == expected.text != other.text


def test_an_answer_shows_its_evidence_and_a_false_premise_has_none(page):
    replies = {
        "what color is the block": {
            "answer": "red",
            "confidence": 0.4,
            "sure": False,
            "caption": "a red block",
            "name": "block",
            "box": {"x": 10, "y": 10, "width": 60, "height": 50},
        },
        "what color is the hat": {
            "answer": "I see no hat",
            "confidence": 0.9,
            "sure": True,
            "missing": "hat",
        },
    }
    page.route(
        "**/v1/ask",
        lambda call: call.fulfill(json=replies[call.request.post_data_json["question"]]),
    )
    open_scene(page)
    ask(page, "what color is the block")
    expect(page.locator(".answer")).to_have_text("red unsure, 40%")
    expect(page.locator(".question .caption")).to_have_text("a red block")
    expect(page.locator("#evidence.unsure path").last).to_have_attribute("d", "M10 10h60v50h-60Z")
    ask(page, "what color is the hat")
    expect(page.locator("#question-2 .answer")).to_have_text("I see no hat 90% sure")
    expect(page.locator("#evidence, #question-2 .caption")).to_have_count(0)
    found, absent = results(page)["questions"]
    assert found["evidence"] == {"name": "block", "bbox": [10, 10, 60, 50]}
    assert (absent["missing"], absent["evidence"], absent["caption"]) == ("hat", None, None)


def test_a_question_outlives_a_change_of_policy_or_level(page, answerer):
    open_scene(page)
    answering = Held(page, "ask")
    ask(page, "what is this")
    tab(page, "Advanced")
    tool(page, "unlimited")
    tab(page, "Questions")
    answering.release()
    [expected] = answerer.answer(scene(), ["what is this"])
    expect(page.locator(".answer strong")).to_have_text(expected.text)
    expect(page.locator(".level strong")).to_have_text(["word", "phrase", "question"])
    assert all(page.locator(".level small").all_inner_texts())
    page.locator(".level input").first.check()
    expect(page.locator("#legend")).to_contain_text("word level")
    with page.expect_request("**/v1/caption") as sent:
        tab(page, "Advanced")
    [region] = sent.value.post_data_json["targets"][0]["regions"]
    assert region["map"]["weights"] == pytest.approx(
        expected.attention["word"].weights.ravel(), rel=1e-4
    )
    tab(page, "Regions")

    click(page, RED)
    tab(page, "Questions")
    expect(page.get_by_label("About")).to_contain_text("region 1, red")
    page.get_by_label("About").select_option("region-1")
    with page.expect_request("**/v1/ask") as sent:
        ask(page, "what color")
    assert list(sent.value.post_data_json["regions"][0]) == ["mask"]
    expect(page.locator(".answer")).to_have_count(2)


def test_bad_input_gets_a_plain_sentence_and_loses_nothing(page, tmp_path):
    alert, file = page.get_by_role("alert"), tmp_path / "cut.png"
    file.write_bytes(png()[:200])
    with page.expect_file_chooser() as chooser:
        button(page, "Choose a photo").click()
    chooser.value.set_files(file)
    expect(alert).to_have_text("“cut.png” is damaged, and cannot be opened.")
    assert page.input_value("#file") == ""  # or the browser would ignore the same file
    file.write_bytes(scene())
    page.set_input_files("#file", file)
    expect(alert).to_be_empty()
    click(page, RED)

    with (huge := tmp_path / "huge.tiff").open("wb") as sparse:
        sparse.truncate(70 * 2**20)
    page.set_input_files("#file", huge)
    expect(alert).to_have_text("“huge.tiff” is 70 MB, and the most that can be opened is 64 MB.")
    choose(page, b"words", "notes.txt")
    expect(alert).to_contain_text("“notes.txt” is not an image in a known format")
    expect(page.locator("#file-name")).to_have_text("cut.png")
    expect(names(page)).to_have_text(["red"])

    ask(page, " ")
    expect(alert).to_have_text("Type a question first.")
    ask(page, "why " * 200)
    expect(alert).to_have_text("That question is too long. Keep it to 500 characters.")
    ask(page, "これは何ですか")
    expect(page.locator(".question")).to_contain_text("the model reads only English")
    expect(page.locator(".answer")).to_have_count(0)


def test_it_works_by_keyboard_and_keeps_text_as_text(page):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    open_scene(page, f"{HOSTILE}.png")
    page.focus("#photo")
    press("Tab", "ArrowRight", "Shift+Tab")  # the box tool
    press("Shift+ArrowUp", "Enter", *["Shift+ArrowLeft"] * 4, *["Shift+ArrowUp"] * 3, "Enter")
    expect(names(page)).to_have_text(["red"])
    press("Enter", "Shift+ArrowDown", "Shift+ArrowRight")
    expect(page.locator(".draft")).to_have_count(1)
    expect(page.locator("#guidance")).to_have_text("20% across, 20% down")
    press("Escape")
    expect(page.locator(".draft")).to_have_count(0)
    page.focus("#region-1-select")
    press("Tab", "ArrowRight")
    expect(page.locator("#legend")).to_contain_text("“red”")
    page.focus("#tab-regions")
    press("ArrowLeft")
    tool(page, "unlimited")
    [region] = results(page)["regions"]
    assert region["bbox"] == pytest.approx((16, 12, 64, 36))
    assert region["caption"] == "something red unlimited"

    ask(page, HOSTILE)
    expect(page.locator(".asked")).to_have_text(HOSTILE)
    expect(page.locator("#file-name")).to_have_text(f"{HOSTILE}.png")
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_a_phone_shows_photo_progress_and_result_together(phone):
    def all_in_sight(*selectors):
        return all(uncovered(phone.locator(each)) for each in ("#photo", *selectors))

    open_scene(phone)
    for place in (RED, BLUE, GREY):
        phone.touchscreen.tap(*on_photo(phone, *place))
        settle(phone)
    captioning = Held(phone, "caption")
    phone.touchscreen.tap(*on_photo(phone, *BLACK))
    captioning.wait()
    assert all_in_sight("#status", "#region-4 .waiting")
    captioning.release()
    expect(names(phone).last).to_have_text("black")
    assert all_in_sight("#region-4 .name", "#region-4 .caption")
    button(captions(phone), "black").tap()
    expect(phone.locator("#heat")).to_be_in_viewport(ratio=0.99)
    screenshot(phone, "phone")
    ask(phone, "what color is the dog")
    expect(phone.locator(".question .caption")).to_be_visible()
    assert all_in_sight(".answer", ".question .caption")
    for name in ("Regions", "Questions", "Advanced"):
        tab(phone, name)
        assert phone.evaluate("() => document.documentElement.scrollWidth") <= 390


def test_a_finger_draws_only_with_a_tool_chosen_for_it(phone):
    open_scene(phone)
    tool(phone, "Box")
    touch(phone, ((0.1, 0.1), (0.4, 0.45)))
    expect(names(phone)).to_have_text(["red"])
    before = phone.evaluate("() => scrollY")
    touch(phone, ((0.7, 0.1), (0.72, 0.8)) if before else ((0.7, 0.9), (0.72, 0.1)))
    phone.wait_for_function("before => scrollY !== before", arg=before)
    tool(phone, "Paint")
    touch(phone, ((0.45, 0.5), (0.1, 0.5)), ((0.55, 0.5), (0.9, 0.5)))
    phone.wait_for_function("() => visualViewport.scale > 1")
    expect(names(phone)).to_have_text(["red"])
    expect(phone.locator(".draft, .stroke")).to_have_count(0)


def test_blip_behind_a_token_and_with_no_segmenter(browser, host, teachable, adapter, tiny, naming):
    at = host(captioner=teachable, adapter=adapter, vqa=tiny["vqa"])
    with (
        served("web", "--captioner", at, "--vqa", at, "--token", "open-sesame") as web,
        page_in(browser, f"http://{web.address}/") as page,
    ):
        expect(page.get_by_label("This server needs its token")).to_be_focused()
        upload = Held(page, "preview")
        choose(page, png(1))
        upload.wait()
        page.get_by_label("token").fill("guess")
        page.keyboard.press("Enter")
        page.get_by_label("Try another").fill("open-sesame")
        page.keyboard.press("Enter")
        expect(page.locator("#no-segmenter")).to_contain_text("--describe")
        upload.release()  # it was sent with no token
        drag(page, (0.05, 0.05), (0.5, 0.8))
        click(page, (0.75, 0.55))
        for number in (2, 1):
            button(page, f"Tell region {number}").click()
        box, point = results(page)["regions"]
        regions = Point(*point["point"]), Box(*box["bbox"])
        *alone, told = naming.caption(png(1), [*regions, Target(regions, in_order=True)])
        assert [(e["name"], e["caption"]) for e in (point, box)] == [
            (e.name, e.text) for e in alone
        ]
        expect(page.locator("#story .caption")).to_have_text(told.text)
        marks = page.locator("#story mark")
        expect(marks).to_have_text([told.text[each.start : each.end] for each in told.spans])
        expect(marks.first).to_have_css("background-color", rgb(COLOURS[1]))
        expect(marks.last).to_have_css("background-color", rgb(COLOURS[0]))

        # A name of the user's own takes the place of the model's phrase, and of nothing else.
        rename(page, "dog")
        span = told.spans[0]
        renamed = f"{told.text[: span.start]}a dog{told.text[span.end :]}"
        assert renamed != told.text
        expect(page.locator("#story .caption")).to_have_text(renamed)
        expect(marks.first).to_have_text("a dog")
        assert results(page)["sentence"]["text"] == renamed


def test_a_captioner_that_is_down_hangs_or_dies(browser, address):
    def back_for(place):
        # The web server notices a moment later that its captioner is back.
        while not page.request.get(f"{page.url}health").ok:
            page.wait_for_timeout(50)
        button(place, "Try again").click()

    port = free_port()
    with (
        served("web", "--captioner", f"127.0.0.1:{port}", "--vqa", address) as web,
        page_in(browser, f"http://{web.address}/") as page,
        ExitStack() as stack,
    ):
        expect(page.get_by_role("alert")).to_contain_text("is not answering")
        choose(page)
        expect(page.locator(".overall")).to_contain_text("The captioner is not answering.")
        captioner = stack.enter_context(served("captioner", "--model", WORDY, "--port", port))
        stack.callback(captioner.process.kill)
        back_for(page.get_by_role("alert"))
        expect(page.locator(".overall .caption")).to_have_text("something white")
        expect(page.get_by_role("alert")).to_be_empty()

        captioner.process.send_signal(signal.SIGSTOP)
        click(page, RED)
        expect(page.locator("#status")).to_have_text("Captioning…")
        page.clock.set_fixed_time(page.evaluate("() => Date.now() / 1000 + 60"))
        expect(page.locator("#status")).to_contain_text("the server may be busy or stuck")
        button(page, "Stop").click()
        expect(page.locator("#region-1")).to_contain_text("Stopped before it finished.")
        captioner.process.send_signal(signal.SIGCONT)
        back_for(page.locator("#region-1"))
        expect(names(page)).to_have_text(["red"])

        captioner.process.kill()
        captioner.process.wait()
        click(page, BLUE)
        expect(page.locator("#region-2")).to_contain_text("The captioner is not answering.")
        expect(announced(page).last).to_contain_text("The captioner is not answering.")
        expect(captions(page)).to_have_text(["something red"])
        web.process.terminate()
        web.process.wait()
        button(page, "Try again").click()
        expect(page.locator("#region-2")).to_contain_text("The server cannot be reached.")


def test_a_search_adds_its_matches_once_and_can_be_undone(browser, address, tiny_owl):
    match = {"query": HOSTILE, "box": {"x": 10, "y": 10, "width": 60, "height": 50}, "score": 0.83}

    def with_one_match(route):
        """A random finder's scores say nothing, so its reply's list is replaced."""
        regions = [match] if HOSTILE in route.request.post_data_json["texts"] else []
        reply = route.fetch()
        route.fulfill(response=reply, json=reply.json() | {"regions": regions})

    def search(text):
        page.get_by_role("textbox", name="Things to find").fill(text)
        page.keyboard.press("Enter")

    with (
        hosted(captioner=WORDY, finder=tiny_owl) as at,
        served("web", "--captioner", at, "--vqa", address) as web,
        page_in(browser, f"http://{web.address}/") as page,
    ):
        page.route("**/v1/find", with_one_match)
        open_scene(page)
        search("zebra")
        expect(page.get_by_text("Found nothing for “zebra”.")).to_be_visible()
        search(f"zebra, {HOSTILE}")
        expect(names(page)).to_have_text(["red"])
        expect(page.locator(".match")).to_have_text(f"Found as “{HOSTILE}”, 83% sure")
        search(HOSTILE)
        expect(page.get_by_text("Found nothing new")).to_be_visible()
        [region] = results(page)["regions"]
        assert (region["query"], region["bbox"]) == (HOSTILE, [10, 10, 60, 50])
        button(page, "Undo").click()
        expect(names(page)).to_have_count(0)


def test_a_phrase_is_shown_on_its_box(browser, address, tiny_owl, monkeypatch):
    grounding.teach_the_finder(monkeypatch)
    with (
        hosted(captioner=grounding.TELLER, finder=tiny_owl) as at,
        served("web", "--captioner", at, "--vqa", address) as web,
        page_in(browser, f"http://{web.address}/") as page,
    ):
        open_scene(page)
        page.get_by_role("tab", name="Advanced").click()
        page.get_by_label("Show where each phrase is").check()
        expect(page.locator(".phrase")).to_have_text(["two dogs", "two dogs"])
        drag(page, (0.06, 0.08), (0.44, 0.5))
        expect(page.locator(".phrase")).to_have_text(["a bench"])
        label = page.locator(".phrase").bounding_box()
        assert (label["x"], label["y"]) == pytest.approx(on_photo(page, 90 / 160, 0.6), abs=2)
        screenshot(page, "phrases")
        [region] = results(page)["regions"]
    assert region["phrases"][1] == {"text": "a bench", "bbox": [90, 72, 45, 36]}
