"""Finding by text over gRPC, mostly with small random models."""

import asyncio
import json
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookhere import (
    AsyncClient,
    Box,
    Client,
    ImageKey,
    ImageNotCached,
    InvalidInput,
    LookhereError,
    load_image,
)
from lookhere.geometry import iou
from lookhere.searches import Search
from lookhere_services.detecting import Detections
from lookhere_services.hardware import Hardware
from lookhere_services.registry import load_finder, load_servicers
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call
from lookhere_services.serving.local import run_here
from lookhere_services.serving.server import serving_in_background
from tests.support.data import photograph, png
from tests.support.processes import hosted
from tests.support.siglip import write_tiny_siglip

TEXTS = ["a red car", "dog"]


@pytest.fixture(scope="module")
def client(finding):
    with Client(finding) as connected:
        yield connected


def everything(client, image, texts, **options):
    return list(client.find(image, texts, min_score=0, max_regions=256, **options))


def test_boxes_come_best_first_inside_the_photo(client):
    found = everything(client, png(1), TEXTS)
    assert {each.query for each in found} == set(TEXTS)
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)
    for each in found:
        assert each.box.clipped((160, 120)).xywh == pytest.approx(each.box.xywh)
        assert 0 < each.score < 1
        assert each.mask is None


def test_the_least_score_and_the_most_boxes_only_cut_the_list(client):
    found = everything(client, png(1), TEXTS)
    assert list(client.find(png(1), TEXTS, min_score=found[4].score)) == found[:5]
    assert list(client.find(png(1), TEXTS, min_score=0, max_regions=2)) == found[:2]
    assert not client.find(png(1), TEXTS, min_score=1)


def test_a_text_finds_the_same_alone_twice_or_with_an_article(client):
    alone = everything(client, png(2), "dog")
    for texts in (TEXTS, ["dog", "dog"], ["The Dog"]):
        found = [each for each in everything(client, png(2), texts) if each.query == texts[-1]]
        assert [each.score for each in found] == pytest.approx([e.score for e in alone], abs=1e-4)


def test_the_second_look_changes_scores_unless_it_is_skipped(client, host, tiny_owl):
    def scores(found):
        return [each.score for each in found]

    # A text's embedding is rounded a little differently beside other texts.
    skipping = scores(everything(client, png(1), TEXTS, skip_second_look=True))
    skipping = pytest.approx(skipping, abs=1e-5)
    with Client(host(finder=tiny_owl)) as without:
        assert scores(everything(without, png(1), TEXTS)) == skipping
    assert scores(everything(client, png(1), TEXTS)) != skipping


def test_an_image_is_encoded_once_for_any_texts(client, finding):
    first = client.find(png(33), "dog", min_score=0)
    again = client.find(first.receipt.image_key, ["cat", "dog"], min_score=0)
    assert (first.receipt.features, again.receipt.features) == ("computed", "memory")
    with Client(finding, no_store=True) as discreet:
        discreet.find(png(34), "dog")
    with pytest.raises(ImageNotCached):
        client.find(ImageKey.of(png(34)), "dog")


def test_features_are_shared_through_redis(host, redis, waiting_for_redis, tiny_owl):
    with hosted(finder=tiny_owl, redis_url=redis.url) as address, Client(address) as first:
        fresh = first.find(png(5), TEXTS, min_score=0)
    with Client(host(finder=tiny_owl, redis_url=redis.url)) as second:
        cached = second.find(png(5), TEXTS, min_score=0)
    assert (cached.receipt.features, cached.results) == ("redis", fresh.results)


def test_checking_the_best_box_gives_its_score(tiny_owl, tmp_path):
    async def scores(searcher):
        photo = await searcher.open(Call(png(6)))
        found = await searcher.find(photo, ["a red car"], Search(min_score=0))
        evidence = await searcher.evidence(photo, ["a red car"], alone=False)
        [first] = [each for each in found if each.box == evidence.boxes[0]]
        return first.score, *await searcher.check(photo, [("a red car", first.box)])

    models = {"finder": str(tiny_owl), "namer": str(write_tiny_siglip(tmp_path))}
    [servicer] = load_servicers(models, "cpu", "fp32", CacheOptions(no_store=True), 1)
    found, checked = run_here(lambda batcher, _: servicer(batcher).role, scores)
    assert checked == pytest.approx(found, abs=1e-5)


def test_things_are_outlined_on_request(client):
    found = client.find(png(1), "dog", min_score=0, max_regions=3, segment=True)
    assert [each.mask for each in found] == list(client.segment(png(1), [f.box for f in found]))


@pytest.mark.parametrize(
    ("texts", "options", "said"),
    [
        ([], {}, "texts: is empty"),
        (["dog", " "], {}, r"texts\[1\]: is empty"),
        (["?!"], {}, "no letter or digit"),
        (["dog", "dog", "very " * 40], {}, r"texts\[2\]: is too long for the finder"),
        (["red car"] * 257, {}, "257 texts that start with a colour"),
        (["dog"] * 3000, {}, "over the limit"),
        (["dog"], {"min_score": float("nan")}, "min_score"),
        (["dog"], {"max_regions": 0}, "max_regions"),
    ],
)
def test_bad_input_is_refused_by_name(client, texts, options, said):
    with pytest.raises(InvalidInput, match=said):
        client.find(png(1), texts, **options)


def test_a_service_says_what_it_lacks(address, host, tiny_owl):
    with Client(address) as plain, pytest.raises(InvalidInput, match="--finder none"):
        plain.find(png(1), "dog")
    with Client(host(finder=tiny_owl)) as bare, pytest.raises(InvalidInput, match="--describe"):
        bare.find(png(1), "dog", segment=True)


def test_the_model_loads_once_when_needed_and_holds_nothing_up(tiny, tiny_owl, monkeypatch, caplog):
    loads, may_finish = [], threading.Event()

    def slow(*given):
        loads.append(given)
        if len(loads) == 1:
            raise InvalidInput("finder", "no space left in /private")
        may_finish.wait()
        return load_finder(tiny_owl, Hardware.choose("cpu", "fp32"))

    async def use(address):
        async with AsyncClient(address) as client:
            await client.caption(png())
            assert not loads
            with pytest.raises(LookhereError, match=r"loaded; the service's log says why$"):
                await client.find(png(), "dog")
            given_up, *waiting = (asyncio.create_task(client.find(png(), "dog")) for _ in range(3))
            while len(loads) < 2:
                await client.caption(png())
            given_up.cancel()
            await client.caption(png())
            may_finish.set()
            return await asyncio.gather(*waiting)

    monkeypatch.setattr("lookhere_services.registry.load_finder", slow)
    models = {"captioner": str(tiny["captioner"]), "finder": None}
    servicers = load_servicers(models, "cpu", "fp32", CacheOptions(), 8, defer_finder=True)
    with serving_in_background(servicers) as address:
        try:
            one, other = asyncio.run(use(address))
        finally:
            may_finish.set()
    assert (len(loads), one.results) == (2, other.results)
    assert "/private" in caplog.text


@given(st.integers(0, 10_000), st.integers(1, 30))
def test_the_best_boxes_are_apart_and_hide_only_worse_ones(seed, count):
    random = np.random.default_rng(seed)
    corners = np.sort(random.integers(0, 12, (25, 2, 2)), 1).reshape(-1, 4).astype(np.float32)
    detections = Detections(corners, random.normal(size=(1, 25)).astype(np.float32))
    best, logits = detections.best(0, count), detections.logits[0]
    assert list(logits[best]) == sorted(logits[best], reverse=True)
    for index in np.flatnonzero((corners[:, 2:] > corners[:, :2]).all(1)):
        better = [each for each in best if logits[each] > logits[index]]
        is_hidden = any(iou(detections.box(each), detections.box(index)) > 0.5 for each in better)
        assert (index in best) == (not is_hidden and len(better) < count)


def test_the_command_prints_json_and_draws_with_no_captioner(cli, tiny_owl, tmp_path):
    (photo := tmp_path / "a.png").write_bytes(png(1))
    command = "find", photo, *TEXTS, "--finder", tiny_owl
    code, printed, _ = cli(*command, "--min-score", 0, "--json", "--overlay", tmp_path / "o.png")
    regions = json.loads(printed)["regions"]
    assert (code, list(regions[0])) == (0, ["query", "bbox", "score"])
    assert load_image((tmp_path / "o.png").read_bytes()).size == (800, 600)
    assert cli(*command, "--min-score", 0)[1].split("\t")[:2] == ["1", regions[0]["query"]]
    assert cli(*command, "--min-score", 1, "--json")[:2] == (0, '{"regions": []}\n')
    assert "no captioner is needed" in cli(*command, "--model", "x")[2]
    assert "nothing can be found" in cli("find", photo, "dog", "--finder", "none")[2]


@pytest.mark.weights
def test_real_models_find_what_is_there_and_not_what_is_absent(cli, tmp_path):
    (photo := tmp_path / "garage.png").write_bytes(photograph("motorcycle_left.png"))
    code, printed, logged = cli(
        "find", photo, "motorcycle", "cardboard box", "bus", "horse", "--json"
    )
    assert code == 0, logged
    regions = json.loads(printed)["regions"]
    assert {each["query"] for each in regions} == {"motorcycle", "cardboard box"}
    for text, box in (
        ("motorcycle", Box(120, 75, 565, 380)),
        ("cardboard box", Box(602, 180, 98, 98)),
    ):
        assert max(iou(Box(*each["bbox"]), box) for each in regions if each["query"] == text) > 0.7
