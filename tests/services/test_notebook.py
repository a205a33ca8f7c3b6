"""Images and regions as a notebook has them."""

import asyncio
import io
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.processes import free_port
from lookhere import AsyncClient, Box, Client, InvalidInput, Mask, Regions, Target, load_image
from lookhere.images import image_payload
from tests.support.compare import assert_same_captions
from tests.support.data import blocks, png

PIXELS = np.array(blocks())


@pytest.fixture
def client(address):
    with Client(address, address) as connected:
        yield connected


@pytest.mark.parametrize(
    "image",
    [
        PIXELS,
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.uint16) * 257,
        np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)]),
        torch.from_numpy(PIXELS).permute(2, 0, 1),
        (torch.from_numpy(PIXELS).permute(2, 0, 1)[None] / 255).requires_grad_(),
        io.BytesIO(png()),
        bytearray(png()),
    ],
    ids=lambda image: type(image).__name__,
)
def test_every_form_of_an_image_is_the_same_picture_each_time(image):
    for _ in range(2):
        assert np.array_equal(load_image(image_payload(image)), PIXELS)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ((PIXELS / 255 - 0.45) / 0.22, "undo any normalisation"),
        (np.full((9, 9), np.nan), "from nan"),
        (np.stack([PIXELS] * 2), "one picture"),
        (io.StringIO(), '"rb"'),
        (7, "is not a path"),
    ],
)
def test_what_is_no_picture_says_why(image, cause):
    with pytest.raises(InvalidInput, match=cause):
        image_payload(image)


@pytest.mark.parametrize("where", ["client", "captioner"])
def test_n_regions_give_n_results(request, where):
    caption = request.getfixturevalue(where).caption
    corners = torch.tensor([[5, 5, 5, 9], [16, 30, 96, 90], [900, 0, 990, 9]])
    flat, good, outside = caption(PIXELS, Regions.from_boxes(corners, "xyxy")).results
    assert (flat.field, outside.field) == ("targets[0].box", "targets[2].regions[0].box")
    fractions = Regions.from_boxes([[0.35, 0.5, 0.5, 0.5]], "cxcywh-normalised", (160, 120))
    assert_same_captions(
        [good, *caption(PIXELS, fractions)], [caption(png(), [Box(16, 30, 80, 60)])[0]] * 2
    )
    for none in (Regions.from_boxes([], "xyxy"), np.zeros((0, 120, 160), bool)):
        assert (len(reply := caption(PIXELS, none)), reply.receipt.image_size) == (0, (160, 120))
    assert len(caption(PIXELS, [])) == 1  # the unforced caption, as ever
    masked, logits = caption(PIXELS, np.stack([np.eye(3), np.eye(3) - 0.5])).results
    assert_same_captions([masked], caption(png(), [Mask.from_array(np.eye(3))]))
    assert "logits > 0" in str(logits)
    with pytest.raises(InvalidInput, match="from_boxes"):
        caption(PIXELS, corners)


def test_a_call_past_the_limit_is_split(host, answerer, client):
    boxes = [Box(0, 0, 9, 9)] * 299 + [Box(900, 0, 9, 9)]
    at = host(captioner="examples.colour_captioner:ColourCaptioner")

    async def captions():
        async with AsyncClient(at) as other:
            return await other.caption(png(), boxes)

    with Client(at) as colours:
        for reply in (colours.caption(png(), boxes), asyncio.run(captions())):
            assert (len(reply), reply.results[-1].field) == (300, "targets[299].regions[0].box")
    *_, last = client.answer(png(), ["what"] * 256 + ["where is"])
    assert last.text == answerer.answer(png(), "where is")[0].text


def test_info_and_health(client, address, captioner, answerer):
    assert client.info() == {"captioner": captioner.info(), "vqa": answerer.info()}
    addresses = address, f"127.0.0.1:{free_port()}"

    async def asked():
        async with AsyncClient(*addresses) as half, AsyncClient(address, address) as whole:
            return await half.health(), await whole.info()

    with Client(*addresses) as half:
        assert half.health() == {"captioner": True, "vqa": False}
        assert asyncio.run(asked()) == (half.health(), client.info())


def test_a_reply_draws_itself_and_keeps_text_as_text(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", None)
    reply = client.caption(png(), [Box(0, 0, 50, 50), Target()])
    html = replace(reply, results=[reply[0], InvalidInput("policy", "<b>")])._repr_html_()
    assert (html.count("<img"), html.count("<tr>"), "<b>" in html) == (1, 2, False)


@pytest.mark.slow
def test_detections_go_in_and_come_back(naming):
    import supervision as sv

    boxes = np.array([[0.0, 0, 80, 100], [70, 20, 155, 110], [3, 3, 3, 3]])
    found = sv.Detections(boxes, data={"own": np.arange(3)})
    named = naming.caption(png(1), found).add_to(found)
    assert (named["name"].tolist(), named["own"].tolist()) == (["dog", "cat", ""], [0, 1, 2])
    assert (len(named[named["name_confidence"] > 0]), list(found.data)) == (2, ["own"])
    assert len(naming.caption(png(), sv.Detections.empty()).add_to(sv.Detections.empty())) == 0
    masked = sv.Detections(boxes[:1], mask=np.tri(120, 160, dtype=bool)[None])
    assert_same_captions(
        naming.caption(png(), masked), naming.caption(png(), [Mask.from_array(masked.mask[0])])
    )
