"""Phrases with boxes, and captions that pick out one thing in the whole photo."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookhere import (
    AttentionMap,
    Box,
    Caption,
    Client,
    InvalidInput,
    Point,
    Span,
    Target,
    WordAttention,
    load_image,
)
from lookhere_services import load_captioner
from lookhere_services.pipeline.distinct import Namesake, told_apart
from lookhere_services.pipeline.grounding.mentions import mentions_in, without
from lookhere_services.pipeline.grounding.placing import boxes_for
from lookhere_services.pipeline.grounding.rivals import Rival, clear_places
from lookhere_services.pipeline.second_look.nouns import Nouns
from tests.support import grounding
from tests.support.data import read_jsonl
from tests.support.grounding import (
    BENCH,
    DOG,
    OTHER_BENCH,
    OTHER_DOG,
    TELLER,
    detections_of,
    serving_the_scene,
)
from tests.support.page import scene
from tests.support.processes import hosted

NOUNS, SIZE = Nouns.load(), (160, 120)


@pytest.fixture(scope="module")
def telling(tiny_owl):
    with pytest.MonkeyPatch.context() as patch, hosted(captioner=TELLER, finder=tiny_owl) as at:
        grounding.teach_the_finder(patch)
        yield at


def placed(caption):
    return [(caption.text[span.start : span.end], span.bbox) for span in caption.spans]


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("a man wearing a white t - shirt, on a street", "a man|a white t - shirt|a street"),
        ("there is a black and white cat on a man ' s lap", "a black and white cat|a man ' s lap"),
        ("a group of people stand on top of a hill", "a group of people|a hill"),
        ("a man skis by parking meters in the background", "a man|parking meters"),
        ("a man painting a wall and looking at the camera", "a man|a wall"),
        ("a close up of a zorble next to a hot dog", "a zorble|a hot dog"),
    ],
)
def test_a_caption_is_read_as_its_noun_phrases(text, phrases):
    found = [text[mention.start : mention.end] for mention in mentions_in(text, NOUNS)]
    assert found == phrases.split("|")


WORDS = "a two of group and , red dog dogs hot sitting on ' s İ - 猫"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=12))
def test_mentions_are_in_order_and_leaving_one_out_keeps_the_others(words):
    text = " ".join(words)
    found = mentions_in(text, NOUNS)
    edges = [edge for mention in found for edge in (mention.start, mention.end)]
    assert edges == sorted(edges)
    caption = Caption(
        text,
        0,
        words=tuple(WordAttention(word, AttentionMap([[1]])) for word in words),
        spans=tuple(Span(0, mention.start, mention.end, "") for mention in found),
    )
    for at, mention in enumerate(found):
        shorter = without(caption, mention.start, mention.end)
        assert placed(shorter) == placed(caption)[:at] + placed(caption)[at + 1 :]
        assert len(shorter.words) < len(words)


def test_a_phrase_gets_the_box_that_its_link_allows():
    own, other = Box(20, 10, 20, 10), Box(120, 10, 20, 10)
    detections = detections_of({other: "hat", own: "hat"}, ["hat"])

    def boxes(text, subject):
        [mention] = mentions_in(text, NOUNS)
        return boxes_for(mention, detections, 0, None, subject, SIZE)

    assert boxes("wearing a hat", Box(10, 10, 40, 100)) == [own]
    assert boxes("wearing a hat", Box(60, 10, 40, 100)) == []
    assert boxes("next to a hat", other) == [own]
    assert boxes("near hats", None) == [own, other]


def test_attention_picks_the_box_and_what_cannot_be_placed_is_not_said(telling):
    targets = [Target(DOG), *(Target(r, ground=True) for r in (DOG, Point(99, 30), ()))]
    with Client(telling) as client:
        plain, boxed, pointed, whole = client.caption(scene(), targets)
        [shown] = client.caption(scene(), Target(DOG, ground=True, return_attention=True))
    assert (plain.text, plain.spans[0].bbox) == ("a dog near a bench under a kite", None)
    assert (boxed.text, boxed.words) == ("a dog near a bench", ())
    assert placed(boxed) == [("a dog", DOG), ("a bench", OTHER_BENCH)]
    assert pointed.spans[0].bbox == OTHER_DOG
    assert (whole.text, placed(whole)) == ("two dogs", [("two dogs", DOG), ("two dogs", OTHER_DOG)])
    assert [word.word for word in shown.words] == boxed.text.split()


def test_in_the_callers_process_it_is_the_same(telling, tiny_owl):
    target = Target(DOG, ground=True)
    with Client(telling) as client:
        remote = client.caption(scene(), target)
    assert list(load_captioner(TELLER, finder=tiny_owl).caption(scene(), target)) == list(remote)


def test_without_a_finder_it_is_refused(address):
    with Client(address) as client, pytest.raises(InvalidInput, match="--finder"):
        list(client.caption(scene(), Target(DOG, ground=True)))


def test_the_command_prints_and_draws_the_boxes(cli, telling, tmp_path):
    (photo := tmp_path / "photo.png").write_bytes(scene())
    words = "caption", photo, "--box", "10,10,60,50", "--captioner", telling, "--overlay"
    out = cli(*words, tmp_path / "with.png", "--ground")[1]
    assert out == "a dog [10,10,60,50] near a bench [90,72,45,36]\n"
    cli(*words, tmp_path / "without.png")
    pictures = [load_image((tmp_path / f"{n}.png").read_bytes()) for n in ("with", "without")]
    # The second phrase's colour, on the right edge of the bench.
    assert [(0x56, 0xB4, 0xE9) in map(tuple, np.asarray(p)[260]) for p in pictures] == [True, False]
    [record] = json.loads(cli(*words[:-1], "--ground", "--json")[1])["captions"]
    assert record["spans"][1] == {
        "region": 0,
        "start": 11,
        "end": 18,
        "name": "bench",
        "bbox": [90, 72, 45, 36],
    }


def test_lines_resume_and_export_as_odvg(cli, telling, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for name, data in (("a", scene()), ("b", scene()), ("c", b"broken")):
        (photos / f"{name}.png").write_bytes(data)
    lines, out = tmp_path / "lines.jsonl", tmp_path / "odvg.jsonl"
    words = "annotate", photos, "--captioner", telling, "--workers", 0, "--out"
    cli(*words, lines, "--ground")
    lines.write_text(lines.read_text().splitlines(keepends=True)[0])
    assert cli(*words, lines)[0] == cli("export", lines, "--format", "odvg", "--out", out)[0] == 0
    regions = [
        {"bbox": corners, "phrase": "two dogs", "tokens_positive": [[0, 8]]}
        for corners in ([10, 10, 70, 60], [85, 12, 140, 57])
    ]
    entry = {"height": 120, "width": 160, "grounding": {"caption": "two dogs", "regions": regions}}
    assert read_jsonl(out) == [{"filename": name, **entry} for name in ("a.png", "b.png")]
    cli(*words, plain := tmp_path / "plain.jsonl")
    code, _, error = cli("export", plain, "--format", "odvg", "--out", out)
    assert (code, "--ground" in error, len(read_jsonl(out))) == (2, True, 2)


def told(name, box, rivals):
    caption = Caption(f"a {name}", 0, name=name, spans=(Span(0, 0, len(name) + 2, name),))
    [result] = told_apart([Namesake(box, caption, name)], [], SIZE, rivals)
    return result.text, result.unique


def test_unique_needs_a_place_that_is_plain_among_all_the_others():
    left, middle, right, last = (Box(x, 40, 20, 20) for x in (0, 40, 80, 120))

    def sure(*boxes):
        return [Rival(box, True) for box in boxes]

    assert told("cup", left, None) == ("a cup", None)
    assert told("cup", left, []) == ("a cup", True)
    assert told("cup", middle, sure(left)) == ("the cup on the right", True)
    assert told("cup", middle, sure(left, right)) == ("the cup in the middle", True)
    assert told("man", middle, sure(left, right, last))[0] == "the second person from the left"
    assert told("cup", Box(0, 0, 160, 120), sure(left)) == ("the largest cup", True)
    assert told("man", Box(0, 0, 160, 120), sure(left))[0] == "the man in the foreground"
    assert told("cup", middle, sure(Box(43, 43, 20, 20))) == ("a cup", False)
    assert told("cup", middle, [*sure(left), Rival(right, False)]) == ("a cup", False)


boxes = st.builds(Box, st.integers(0, 120), st.integers(0, 90), *[st.integers(4, 40)] * 2)


@given(st.lists(boxes, min_size=2, max_size=7))
def test_no_clear_place_fits_two_things(group):
    places = []
    for at, own in enumerate(group):
        places += clear_places(own, group[:at] + group[at + 1 :], SIZE)
    assert len(set(places)) == len(places)


def test_distinct_finds_the_namesake_that_was_not_sent(teachable, tiny_owl, tmp_path):
    targets = [
        Target(OTHER_DOG, distinct=True, ground=True),
        Target(BENCH, name="cat", distinct=True),
    ]
    with serving_the_scene(teachable, tiny_owl, tmp_path) as at, Client(at) as client:
        dog, cat = client.caption(scene(), targets)
    assert (placed(dog)[0], dog.unique) == (("the dog on the right", OTHER_DOG), True)
    assert (cat.text[:5], cat.unique) == ("a cat", True)
