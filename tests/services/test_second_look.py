"""The second look's windows, names and labels, on tiny random models and on the real one."""

import asyncio
import io
from contextlib import asynccontextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lookhere import Box, ImageNotCached, InvalidInput, Mask, Point, Target
from lookhere.images import ImageKey, encode_png
from lookhere_services.hardware import Hardware
from lookhere_services.models.siglip.matcher import DEFAULT_MATCHER, SiglipMatcher
from lookhere_services.pipeline.roles import Captioning
from lookhere_services.pipeline.second_look import viewer, windows
from lookhere_services.pipeline.second_look.lexicon import Lexicon
from lookhere_services.pipeline.second_look.namer import SecondLook, SecondModel
from lookhere_services.pipeline.second_look.nouns import Noun, Nouns
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call
from tests.support.needs import need_weights
from tests.support.siglip import write_tiny_siglip

PHOTO = encode_png(Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 200, 3), "u1")))
THINGS = [Box(10, 20, 30, 40), Point(150, 40), Mask.from_array(np.tri(15, 20, -9))]


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    folder = write_tiny_siglip(tmp_path_factory.mktemp("siglip"))
    matcher = SiglipMatcher(str(folder), Hardware.choose("cpu", "fp32"))
    people = [noun for noun in Nouns.load() if noun.name in ("person", "man", "woman", "child")]
    things = [Noun(name) for name in ("dog", "cat", "car", "tree", "cup", "red square")]
    return SecondModel(matcher, Lexicon(matcher, Nouns([*people, *things])))


@pytest.fixture
def encoded(second, monkeypatch):
    """Grows by one with each window that is encoded."""
    windows, encode = [], second.matcher.encoder.encode
    monkeypatch.setattr(second.matcher.encoder, "encode", lambda x: windows.extend(x) or encode(x))
    return windows


@asynccontextmanager
async def serving(captioner, second, **cache):
    """Gives a function that names or labels targets."""
    batcher, options = Batcher(), CacheOptions(**cache)
    role = Captioning(captioner.model, batcher, options)
    namer = SecondLook(second, captioner.model.identity.info, batcher, options)

    async def ask(steps, targets, image=PHOTO, store=True):
        call = Call(image, store)
        request = role.request(call, await role.engine.encode(call), targets)
        results = [await getattr(namer, step)(request, request.records) for step in steps.split()]
        return results[-1], [record.notes for record in request.records]

    yield ask
    await batcher.close()


def once(captioner, second, steps, targets, image=PHOTO):
    async def run():
        async with serving(captioner, second, no_store=True) as ask:
            return (await ask(steps, targets, image))[0]

    return asyncio.run(run())


def summary(names):
    return [(name.text, round(name.confidence, 4)) for name in names]


@pytest.mark.parametrize("first", ["captioner", "naming"])
def test_every_kind_of_region_gets_a_noun_whatever_else_is_asked(first, second, request):
    captioner, targets = request.getfixturevalue(first), list(map(Target, THINGS))
    names = once(captioner, second, "name", targets)
    for name in names:
        assert second.lexicon.nouns.find(name.text) is not None
        others = [other.confidence for other in name.alternatives]
        assert max(others, default=0) <= name.confidence <= 1 - sum(others) + 1e-6
        assert (name.weights is not None) == (first == "naming")
    alone = [once(captioner, second, "name", [target])[0] for target in targets]
    assert summary(alone) == summary(names)


def test_a_bad_region_fails_alone(captioner, second):
    covered = Target(THINGS[0], avoid=[Box(0, 0, 200, 150)])
    targets = [Target(Point(500, 5)), Target(THINGS[0]), Target(Box(300, 0, 5, 5)), covered]
    found = once(captioner, second, "name", targets)
    assert [isinstance(each, InvalidInput) for each in found] == [True, False, True, True]


def test_a_request_decodes_once_and_encodes_each_window_once(
    captioner, second, encoded, monkeypatch
):
    decodes = []
    monkeypatch.setattr(
        viewer, "load_image", lambda data: decodes.append(1) or Image.open(io.BytesIO(data))
    )
    targets = [Target(thing, labels=["dog", "cat"]) for thing in [*THINGS, THINGS[0]]]
    once(captioner, second, "name label", targets)
    assert (len(decodes), len(encoded)) == (1, len(THINGS) + 1)  # and the whole photo


def test_a_follow_up_by_key_opens_new_windows_and_reuses_old(naming, second, encoded):
    targets = list(map(Target, THINGS))

    async def run():
        async with serving(naming, second) as ask:
            await ask("name", targets[:1])
            return await ask("name", targets, ImageKey.of(PHOTO))

    names, notes = asyncio.run(run())
    assert len(encoded) == len(THINGS) + 1
    assert summary(names) == summary(once(naming, second, "name", targets))
    assert not any(notes)


def test_a_key_whose_photo_is_not_held_says_so(captioner, naming, second, monkeypatch):
    monkeypatch.setattr(viewer.Viewer, "keep_photo", lambda self, request: None)

    async def run(first):
        async with serving(first, second) as ask:
            await ask("name", [Target(THINGS[0])])
            return await ask("name", list(map(Target, THINGS[:2])), ImageKey.of(PHOTO))

    names, notes = asyncio.run(run(naming))
    assert all(name.text for name in names)
    assert notes == [[], ["no second look: that needs the file, not its key"]]
    with pytest.raises(ImageNotCached):
        asyncio.run(run(captioner))


def test_no_store_keeps_no_window(captioner, second, encoded):
    async def run():
        async with serving(captioner, second) as ask:
            for _ in range(2):
                await ask("name", [Target(THINGS[0])], store=False)

    asyncio.run(run())
    assert len(encoded) == 4


def test_a_users_own_adapter_keeps_its_names(naming, second, monkeypatch):
    target = Target(THINGS[0])
    [own] = naming.caption(PHOTO, [target])
    trusting = SecondModel(second.matcher, second.lexicon, has_own_adapter=True)
    # How sure the tiny adapter becomes in training differs from one machine to the next.
    bar = "lookhere_services.pipeline.second_look.namer._LIKELY"
    monkeypatch.setattr(bar, own.name_confidence - 0.01)
    assert summary(once(naming, trusting, "name", [target])) == [
        (own.name, round(own.name_confidence, 4))
    ]


@pytest.mark.parametrize("regions", [[THINGS[0]], THINGS, []])
@pytest.mark.parametrize("labels", [["dog"], ["Dogs", "red_car", "blue car"], ["собака", "猫"]])
def test_label_scores_sum_to_one_in_any_script(naming, second, regions, labels):
    [(best, scores)] = once(naming, second, "label", [Target(regions, labels=labels)])
    assert sorted(score.text for score in scores) == sorted(labels)
    assert sum(score.confidence for score in scores) == pytest.approx(1)
    assert best in ([scores[0].text, ""] if len(regions) == 1 else [scores[0].text])


def test_an_invisible_label_is_refused(captioner, second):
    [error] = once(captioner, second, "label", [Target(THINGS[0], labels=["dog", "\u200b"])])
    assert (error.field, error.problem) == ("labels[1]", "has no visible character")


@given(st.tuples(*[st.integers(1, 5000)] * 2), st.tuples(*[st.floats(0.001, 0.999)] * 4))
def test_a_window_lies_in_the_photo_and_holds_its_thing(size, shares):
    x, y, width, height = (share * side for share, side in zip(shares, size * 2, strict=True))
    box = Box(x, y, width, height).clipped(size)
    window = windows.window_for(box, size)
    assert window.clipped(size) == window
    covered = windows.coverage_in(window, box, size, (14, 14))
    area = covered.mean() * window.width * window.height
    assert area == pytest.approx(box.width * box.height, rel=1e-6)
    around = windows.window_for(Point(x, y), size)
    assert windows.spot_in(around, Point(x, y), size, (14, 14)).max() > 0


def test_weights_keep_their_place_in_a_window():
    weights = np.zeros((4, 4))
    weights[1, 2] = 1
    moved = windows.moved_into(Box(100, 0, 100, 50), weights, (200, 100), (2, 2))
    np.testing.assert_allclose(moved, [[0, 0], [1, 0]])


@pytest.mark.weights
def test_the_real_model_names_and_labels_with_no_first_look(captioner):
    photos = pytest.importorskip("skimage.data")
    need_weights(DEFAULT_MATCHER)
    matcher = SiglipMatcher(DEFAULT_MATCHER, Hardware.for_serving("cpu", "auto"))
    real = SecondModel(matcher, Lexicon(matcher, Nouns.load()))
    photo = encode_png(Image.fromarray(photos.coffee()))
    cup, spoon = Box(170, 15, 242, 290), Box(322, 62, 105, 265)
    names = once(captioner, real, "name", [Target(spoon)], photo)
    assert "spoon" in names[0].text
    assert "_text" not in vars(matcher), "an embedding is missing; run its recipe"
    lists = [["car", "spoon", "dog"], ["car", "tree", "dog"], ["машина", "ложка", "собака"]]
    found = once(captioner, real, "label", [Target(spoon, labels=each) for each in lists], photo)
    assert [best for best, _ in found] == ["spoon", "", "ложка"]
    # It takes the full cup for its espresso, so whether any label fits is an even chance.
    lists = [["car", "cup", "dog"], ["машина", "чашка", "собака"]]
    found = once(captioner, real, "label", [Target(cup, labels=each) for each in lists], photo)
    assert [scores[0].text for _, scores in found] == ["cup", "чашка"]
