"""The second look in the pipeline, with every family of captioner. The models are tiny."""

import pytest

from lookhere import AttentionMap, Box, Client, Decoding, InvalidInput, Mask, Point, Target
from lookhere.conformance import check_captioner
from lookhere.regions import WholeImage
from lookhere.results import SURE, Caption, WordAttention
from lookhere_services import load_captioner
from lookhere_services.models.blip.naming import Namer
from lookhere_services.pipeline.checking import maps, sentences, step
from lookhere_services.pipeline.hot_spots import cleaned, hot_spot
from lookhere_services.pipeline.second_look.nouns import Nouns
from tests.support.compare import assert_same_captions
from tests.support.data import SIZE, png
from tests.support.decoder_only import ARCHITECTURES, write_tiny
from tests.support.processes import hosted
from tests.support.segmenter import SEGMENTER
from tests.support.siglip import write_tiny_siglip

DOG, CAT = Box(0, 0, 80, 100), Box(70, 20, 85, 90)
MAP = AttentionMap([[1, 0]])
THINGS = [DOG, Point(100, 60), Mask.from_array([[0, 1], [0, 1]])]


@pytest.fixture(scope="module")
def namer(tmp_path_factory):
    return write_tiny_siglip(tmp_path_factory.mktemp("namer"))


@pytest.fixture(scope="module")
def checked(teachable, adapter, namer):
    return load_captioner(teachable, "cpu", "fp32", adapter, namer)


@pytest.fixture(scope="module")
def at(teachable, adapter, namer):
    with hosted(teachable, adapter=adapter, namer=namer, segmenter=SEGMENTER) as address:
        yield address


def test_it_conforms_and_is_the_same_over_grpc_and_by_key(checked, at):
    assert set(check_captioner(checked).values()) == {None}
    targets = [*map(Target, THINGS), Target(CAT, return_attention=True, labels=["dog", "猫"])]
    local = checked.caption(png(1), targets)
    assert local.receipt.namer_revision == checked.info().namer.revision
    assert [word.word for word in local[3].words] == local[3].text.replace(",", "").split()
    with Client(at) as client:
        key = client.caption(png(1)).receipt.image_key
        assert_same_captions(client.caption(key, targets), local)


def test_skipping_it_and_the_studys_policies_give_the_captioner_alone(checked, naming):
    plain = [Target(), Target(DOG, policy="tapered-4"), Target(MAP, skip_second_look=True)]
    reply = checked.caption(png(1), [*plain, Target(DOG, skip_second_look=True), CAT])
    assert_same_captions(list(reply)[:-1], naming.caption(png(1), [*plain, DOG]))


@pytest.mark.parametrize("regions", [[MAP, CAT], [DOG, CAT], WholeImage()])
@pytest.mark.parametrize(
    ("bars", "expected"), [((0, 0), "a dog on a beach"), ((0, 2), "a dog"), ((2, 2), "an object")]
)
def test_a_caption_with_no_one_name_says_only_what_is_seen(
    checked, regions, bars, expected, monkeypatch
):
    async def write(request, records):
        for record in records:
            record.caption = Caption("a dog on a beach", -1)

    monkeypatch.setattr(step.writing, "write", write)
    monkeypatch.setattr(step, "SURE", 2)
    monkeypatch.setattr(sentences, "_SEEN", bars[0])
    monkeypatch.setattr(sentences, "_SEEN_AS_SCENE", bars[1])
    assert checked.caption(png(1), [Target(regions)])[0].text == expected


def test_a_map_is_named_and_captioned_where_it_is_hottest(checked, monkeypatch):
    async def write(request, records):
        for record in records:
            record.caption = Caption("people playing", -1)

    monkeypatch.setattr(step.writing, "write", write)
    monkeypatch.setattr(sentences, "_SEEN", 0)
    box = hot_spot(cleaned(MAP), SIZE)
    of_map, of_box = checked.caption(png(1), [MAP, box])
    assert box.x + box.width < 0.6 * SIZE[0]
    assert (of_map.name, of_map.name_confidence) == (of_box.name, of_box.name_confidence)
    assert (of_map.text, of_map.spans) == (f"{of_box.text}; people playing", ())


@pytest.mark.parametrize(
    ("thing", "sentence", "expected"),
    [
        ("a black racket", "a man on a court", "a black racket; a man on a court"),
        ("a pink cat on a bus", "a kitty", "a pink cat on a bus"),
        ("a dog", "a brown dog running", "a brown dog running"),
        ("a small object", "a table", "a table"),
        ("a red object", "a table", "a red object; a table"),
        ("a zebra", "", "a zebra"),
        ("a black racket", "a man and a woman on a court", "a black racket"),  # too long
    ],
)
def test_a_maps_two_parts_are_joined_with_nothing_said_twice(thing, sentence, expected):
    joined = maps.joined(Caption(thing, -1, name="its"), Caption(sentence, -2), Nouns.load(), 10)
    assert (joined.text, joined.name) == (expected, "its")


def test_a_reworded_caption_keeps_each_words_attention():
    looks = [AttentionMap([[1, weight]]) for weight in range(7)]
    words = ["an", "orange", "cat", "on", "a", "bed", "today"]
    caption = Caption(" ".join(words), -1, words=tuple(map(WordAttention, words, looks)))
    found = sentences.reworded(caption, "a cat on a bed").words
    assert [looks.index(word.attention) for word in found] == [0, 2, 3, 4, 5]


def test_a_local_captioner_encodes_a_photo_and_its_windows_once(checked, monkeypatch):
    first = checked.caption(png(77), [DOG])
    for model in (checked.model, checked.second.matcher):
        monkeypatch.setattr(model.encoder, "encode", None)
    again = checked.caption(png(77), [DOG])
    assert (first.receipt.features, again.receipt.features) == ("computed", "memory")
    assert_same_captions(again, first)


def test_targets_on_one_thing_have_it_named_once(checked, monkeypatch):
    named, name = [], Namer.__call__
    monkeypatch.setattr(Namer, "__call__", lambda self, x: named.extend(x) or name(self, x))
    targets = [Target(DOG), Target(DOG, skip_second_look=True), Target(DOG, labels=["dog", "cat"])]
    checked.caption(png(1), [*targets, Target(DOG, avoid=CAT)])
    assert len(named) == 2


def test_an_unsure_name_is_reported_but_not_said(checked, monkeypatch):
    for sure, is_said in ((0, True), (1.1, False)):
        monkeypatch.setattr("lookhere_services.pipeline.checking.step.SURE", sure)
        [caption] = checked.caption(png(1), [DOG])
        [span] = caption.spans
        assert caption.name == span.name
        assert caption.text[: span.end].endswith(f" {caption.name}") == is_said


def test_a_callers_name_and_prefix_stand(checked):
    prefixed = Target(DOG, decoding=Decoding(prefix="two red"))
    named, opened = checked.caption(png(1), [Target(DOG, name="kite"), prefixed])
    assert (named.text[:6], opened.text[:7]) == ("a kite", "two red")


@pytest.mark.parametrize("family", ["blip", "decoder-only", "class"])
def test_a_captioner_that_cannot_name_gains_names_order_and_describe(family, tiny, namer, tmp_path):
    if family == "decoder-only":
        model = write_tiny(tmp_path, next(iter(ARCHITECTURES)))
    else:
        model = tiny["captioner"] if family == "blip" else "tests.support.backends:Obedient"
    with hosted(model, namer=namer, segmenter=SEGMENTER) as address, Client(address) as client:
        *things, tour = client.caption(png(1), [*THINGS, Target([DOG, CAT], in_order=True)])
        described = client.describe(png(1), min_confidence=0, max_regions=2)
    for caption in (*things, *(thing.caption for thing in described.regions)):
        assert 0 <= caption.name_confidence <= 1
        assert caption.name in caption.text or caption.name_confidence < SURE
    assert [span.region for span in tour.spans] == [0, 1]
    assert described.regions


def test_a_class_of_ones_own_gets_no_namer_unasked(monkeypatch):
    monkeypatch.delenv("LOOKHERE_NAMER")
    assert load_captioner("examples.colour_captioner:ColourCaptioner").info().namer is None


def test_a_namer_that_cannot_be_had_says_how_to_do_without(tiny, tmp_path):
    with pytest.raises(InvalidInput, match=r"namer: .* not a SiglipModel.* --namer none"):
        load_captioner(tiny["captioner"], namer=tiny["vqa"])
    with pytest.raises(InvalidInput, match="nouns: are for the second look"):
        load_captioner(tiny["captioner"], nouns=tmp_path / "nouns.txt")
