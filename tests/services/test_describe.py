"""Describing and outlining, over gRPC and HTTP and on the command line."""

import asyncio
import base64
import json
import re
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools.coco import COCO

from benchmarks.processes import served
from lookhere import (
    AsyncClient,
    Box,
    Client,
    ImageKey,
    ImageNotCached,
    InvalidInput,
    Mask,
    Outline,
    Overloaded,
    Point,
    Target,
    load_image,
)
from lookhere.geometry import iou
from lookhere_services.model import Name
from lookhere_services.pipeline.listing import listed
from lookhere_services.pipeline.proposals import Proposal, proposals, whole_thing
from tests.support.data import photograph, read_jsonl, saved
from tests.support.http import post
from tests.support.processes import hosted, wait_until
from tests.support.segmenter import GATED_NAMER, NAMER, SEGMENTER

RED, BLUE, GREY = Box(40, 30, 80, 70), Box(125, 5, 30, 30), Box(5, 80, 30, 35)
WHOLE = Box(0, 0, 160, 120)


def scene(*shapes):
    picture = Image.new("RGB", (160, 120), "white")
    for box, colour in shapes:
        corners = box.x, box.y, box.x + box.width - 1, box.y + box.height - 1
        ImageDraw.Draw(picture).rectangle(corners, colour)
    return saved(picture)


SCENE = scene((RED, "red"), (BLUE, "blue"), (GREY, "grey"))


@pytest.fixture(scope="module")
def outlining():
    with hosted(captioner=NAMER, segmenter=SEGMENTER) as at:
        yield at


@pytest.fixture
def client(outlining):
    with Client(outlining) as connected:
        yield connected


def boxes(description):
    return {each.caption.name: each.box for each in description.regions}


def test_things_come_most_prominent_first_without_the_unsure(client):
    found = client.describe(SCENE)
    assert found.caption == "something white"
    assert list(boxes(found).items()) == [("red", RED), ("blue", BLUE), ("white", WHOLE)]
    assert found.regions[0].mask.to_array().sum() == RED.width * RED.height
    assert boxes(client.describe(SCENE, min_confidence=0))["grey"] == GREY
    assert boxes(client.describe(SCENE, max_regions=1)) == {"red": RED}


def test_parts_and_pieces_are_dropped_but_not_what_lies_on_a_thing():
    def thing(name, top, left, side, is_whole=True, chance=0.9):
        pixels = np.zeros((100, 100), bool)
        pixels[top : top + side, left : left + side] = True
        proposal = Proposal(Outline(pixels, 1), pixels, 1, is_whole=is_whole)
        return proposal, Name(name, chance)

    things = [
        *(thing("sky", 0, 50, 50), thing("sky", 0, 0, 4), thing("house", 0, 0, 100)),
        *(thing("man", 5, 5, 40), thing("shirt", 10, 10, 20), thing("person", 30, 30, 12)),
        *(thing("dining table", 55, 20, 35), thing("cup", 60, 30, 10)),
        *(thing("man", 60, 70, 20, chance=0.99), thing("person", 90, 0, 10, chance=0.9)),
    ]
    assert sorted(order := listed(*zip(*things, strict=True), 0.6)) == [0, 3, 6, 7, 8]
    assert order[-2:] == [7, 0]
    rider_and_horse, rider = thing("man", 0, 0, 40, chance=0.8), thing("man", 0, 0, 30, chance=0.99)
    scrap = thing("bottle", 70, 70, 9, is_whole=False, chance=0.8)
    assert listed(*zip(rider_and_horse, rider, scrap, strict=True), 0.7) == [1]


def test_outlines_are_merged_and_cleaned():
    logits = np.full((50, 50), -9.0)
    logits[10:30, 10:30] = logits[45, 45] = 9
    wavering = Outline(np.where(logits > 0, -9, 0.5), 1)
    [only] = proposals([[wavering, Outline(logits, 0.9)], [Outline(np.roll(logits, 1), 0.8)]])
    assert (only.pixels.sum(), only.votes, only.is_whole) == (400, 2, True)
    logits[20, 20] = -9
    assert whole_thing([wavering, Outline(logits, 0.9)], (50, 50)).to_array().sum() == 400


def test_another_policy_keeps_the_names(client):
    thing = client.describe(SCENE, like=Target(policy="unlimited")).regions[0]
    assert (thing.caption.name, thing.caption.spans) == ("red", ())


def test_each_region_is_outlined_or_fails_alone(client):
    regions = [Point(50, 50), Point(900, 0), Mask(1, 1, [0, 1]), Box(120, 0, 40, 40)]
    red, outside, unfit, blue = client.segment(SCENE, regions).results
    assert (red.to_array().sum(), blue.to_array().sum()) == (80 * 70, 30 * 30)
    assert (outside.field, unfit.field) == ("regions[1].point", "regions[2].shape")


def test_segment_captions_the_object_and_not_its_box(client):
    loose = Box(105, 0, 55, 60)
    plain, outlined = client.caption(SCENE, [Target(loose), Target(loose, segment=True)])
    assert (plain.name, outlined.name) == ("white", "blue")
    [left] = client.caption(SCENE, [Target(Box(140, 0, 90, 30), segment=True)])
    assert left.note.startswith("not segmented")


def test_follow_ups_take_a_key_unless_nothing_was_stored(outlining, client):
    first = client.describe(SCENE)
    again = client.describe(first.receipt.image_key)
    assert (again.regions, again.receipt.features) == (first.regions, "memory")
    private = scene((RED, "green"))
    with Client(outlining, no_store=True) as discreet:
        assert "green" in boxes(discreet.describe(private))
    with pytest.raises(ImageNotCached):
        client.segment(ImageKey.of(private), [Point(1, 1)])


def test_the_async_client_agrees(outlining, client):
    async def both():
        async with AsyncClient(outlining) as other:
            return await other.describe(SCENE), await other.segment(SCENE, Point(50, 50))

    found, masks = asyncio.run(both())
    assert found.regions == client.describe(SCENE).regions
    assert masks[0] == found.regions[0].mask


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"max_regions": 33}, "max_regions"),
        ({"min_confidence": float("nan")}, "min_confidence"),
        ({"like": Target(RED)}, "like"),
        ({"like": Target(policy="additive-3")}, "like.policy"),
    ],
)
def test_bad_options_are_named(client, options, field):
    with pytest.raises(InvalidInput) as refusal:
        client.describe(SCENE, **options)
    assert refusal.value.field == field


def test_a_captioner_without_a_segmenter_says_how_to_get_one(host):
    with Client(host(captioner=NAMER)) as plain:
        for call in (
            lambda: plain.describe(SCENE),
            lambda: plain.segment(SCENE, [RED]),
            lambda: plain.caption(SCENE, [Target(RED, segment=True)])[0],
        ):
            with pytest.raises(InvalidInput, match="serve it with --describe"):
                call()


def test_it_shares_the_queue_and_stops_when_its_caller_leaves(host, gate):
    address = host(captioner=GATED_NAMER, segmenter=SEGMENTER, max_queue=1)
    gate.hold()

    async def abandon():
        async with AsyncClient(address) as client:
            call = asyncio.create_task(client.describe(SCENE))
            await asyncio.to_thread(wait_until, lambda: gate.is_holding, "the names")
            with pytest.raises(Overloaded):
                await client.caption(SCENE)
            call.cancel()
            await asyncio.wait([call])
            await client.info()  # on the same connection, so the server has seen it leave

    asyncio.run(abandon())
    gate.allow()

    def captioned():
        with Client(address) as client:
            try:
                return client.caption(SCENE)
            except Overloaded:
                return None

    wait_until(captioned, "a place in the queue")
    assert len(gate.calls) == 2  # the names and that caption, but not the things' captions


@pytest.mark.slow
def test_over_http(outlining, address):
    image = {"data": base64.b64encode(SCENE).decode()}
    with served("web", "--captioner", outlining, "--vqa", address) as web:
        url = f"http://{web.address}"
        found = post(f"{url}/v1/describe", {"image": image, "max_regions": 1})[1]
        regions = [{"point": {"x": 50, "y": 50}}, {"whole_image": {}}]
        good, bad = post(f"{url}/v1/segment", {"image": image, "regions": regions})[1]["results"]
        status, refusal = post(f"{url}/v1/describe", {"image": image, "max_regions": 0})
        samples = post(f"{url}/samples.json", None)[1]
    [thing] = found["regions"]
    assert (Box(**thing["box"]), thing["caption"]["name"]) == (RED, "red")
    assert (good["mask"], good["box"]) == (thing["mask"], thing["box"])
    assert bad["error"]["field"] == "regions[1].shape"
    assert (status, refusal["error"]["field"]) == (400, "max_regions")
    assert all(each["credit"] and each["url"].endswith(".jpg") for each in samples)


def test_the_command(cli, outlining, tmp_path):
    (photo := tmp_path / "photo.png").write_bytes(SCENE)
    lines = cli("describe", photo, "--captioner", outlining)[1].splitlines()
    assert lines[:2] == ["something white", "1\tred\t90%\t40,30,80,70\tsomething red"]
    own = "--model", NAMER, "--segmenter", SEGMENTER
    out = cli("describe", photo, "--json", "--overlay", tmp_path / "things.png", *own)[1]
    first = json.loads(out)["regions"][0]
    assert (first["bbox"], first["name"], first["name_confidence"]) == ([*RED.xywh], "red", 0.9)
    assert load_image((tmp_path / "things.png").read_bytes()).width > 640
    (mask := tmp_path / "mask.json").write_text(json.dumps(first["segmentation"]))
    flags = "--mask", mask, "--box", "105,0,55,60", "--segment", "--overlay", tmp_path / "o.png"
    assert cli("caption", photo, *flags, *own)[:2] == (0, "something red\nsomething blue\n")


def test_a_missing_extra_is_one_line(cli, tmp_path, monkeypatch):
    (photo := tmp_path / "photo.png").write_bytes(SCENE)
    monkeypatch.setitem(sys.modules, "transformers", None)
    code, _, error = cli("describe", photo)
    assert code == 1
    assert len(error.splitlines()) == 1
    assert "[describe]" in error


@pytest.fixture
def annotate(cli, outlining, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    files = [b"broken", SCENE, scene((Box(0, 0, 160, 120), "grey")), scene((RED, "green"))]
    for name, data in zip("abcd", files, strict=True):
        (folder / f"{name}.png").write_bytes(data)
    flags = "--out", tmp_path / "out.jsonl", "--captioner", outlining, "--workers", 0
    return lambda *more: cli("annotate", folder, *flags, *more)


def test_a_folder_is_described_and_resumes_from_any_cut(annotate, tmp_path):
    assert "4 images = 3 captioned + 1 errors" in annotate("--describe", "--max-regions", 2)[1]
    whole, lines = (out := tmp_path / "out.jsonl").read_bytes(), read_jsonl(out)
    assert [(each["file"], each.get("name")) for each in lines][:5] == [
        *[("a.png", None), ("b.png", "red"), ("b.png", "blue")],
        *[("c.png", None), ("d.png", "green")],
    ]
    assert lines[3]["image_caption"] == "something grey"
    for count in (1, 2, 3):
        out.write_bytes(b"".join(whole.splitlines(keepends=True)[:count]) + b'{"image')
        assert annotate()[0] == 0
        assert out.read_bytes() == whole
    code, _, error = annotate("--max-regions", 3)
    assert (code, "describe" in error) == (2, True)


def test_described_lines_export(annotate, cli, tmp_path):
    annotate("--describe")
    for kind in ("coco.json", "label-studio.json", "csv.csv", "parquet.pq", "html.html"):
        flags = "--format", kind.partition(".")[0], "--out", tmp_path / kind
        assert cli("export", tmp_path / "out.jsonl", *flags)[0] == 0
    coco = COCO(tmp_path / "coco.json")
    first = coco.anns[1]
    assert (coco.cats[first["category_id"]]["name"], first["caption"]) == ("red", "something red")
    assert coco.imgs[first["image_id"]]["caption"] == "something white"
    assert np.array_equal(np.argwhere(coco.annToMask(first))[[0, -1]], [[30, 40], [99, 119]])


def test_annotate_segments_boxes_and_remembers_to(cli, outlining, tmp_path):
    (tmp_path / "a.png").write_bytes(SCENE)
    (tmp_path / "regions.csv").write_text("file,x,y,width,height\n" + "a.png,105,0,55,60\n" * 2)
    out = tmp_path / "out" / "lines.jsonl"
    words = "annotate", tmp_path / "regions.csv", "--out", out, "--workers", 0
    assert cli(*words, "--captioner", outlining, "--segment")[0] == 0
    out.write_text(out.read_text().splitlines(keepends=True)[0])
    assert cli(*words, "--model", NAMER, "--segmenter", SEGMENTER)[0] == 0
    assert [each["name"] for each in read_jsonl(out)] == ["blue", "blue"]


@pytest.mark.weights
def test_real_models_find_the_motorcycle():
    from lookhere_services import registry

    models = {"namer": registry.DEFAULT_NAMER, "finder": registry.DEFAULT_FINDER}
    models["segmenter"] = registry.DEFAULT_SEGMENTER
    with hosted(registry.DEFAULT_CAPTIONER, precision="int8", **models) as at, Client(at) as client:
        photo, like = photograph("motorcycle_left.png"), Target(ground=True)
        found = client.describe(photo, max_regions=1, like=like)
    [first], span = found.regions, next(s for s in found.spans if s.name == "motorcycle")
    assert first.caption.name == "motorcycle"
    assert re.fullmatch(r"[A-Z].*motorcycle.*\.", found.caption)
    for box in (first.box, span.bbox):
        assert iou(box, Box(95, 70, 590, 382)) > 0.7
