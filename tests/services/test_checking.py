"""Captions that a second model has checked. Here the test says what that model sees."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookhere.results import Alternative
from lookhere_services.english import ATTRIBUTES
from lookhere_services.model import Name, Word
from lookhere_services.pipeline.checking.attributes import colour_or_material, plain_colour
from lookhere_services.pipeline.checking.composing import choices, composed
from lookhere_services.pipeline.checking.evidence import Evidence, Sightings, spots_in, touching
from lookhere_services.pipeline.checking.judging import Judge, plain_kind
from lookhere_services.pipeline.checking.phrases import quantifier_for, read_claim
from lookhere_services.pipeline.second_look.nouns import Nouns

NOUNS = Nouns.load()


def claim(text, chance=0.7):
    return read_claim([Word(word, math.log(chance)) for word in text.split()], NOUNS)


def logits(*likeliest):
    return np.array([0 if each in likeliest else -5 for each in ATTRIBUTES], np.float32)


def sighted(*things, colour=""):
    chances = np.zeros((1, len(NOUNS)))
    chances[0, [NOUNS.find(thing) for thing in things]] = 0.4
    return Sightings(chances, logits(colour)[None])


def caption(name, proposals, inside=(), around=(), far=(), colour="black", most_words=20):
    own, beside = sighted(*inside, colour=colour), sighted(*around)
    evidence = Evidence(own.nouns[0], own, beside, beside, sighted(*around, *far))
    judge = Judge(NOUNS, NOUNS.find(name), evidence, is_sure=True)
    claims = list(filter(None, map(claim, proposals)))
    ranked = choices(judge.details(claims), judge.settings(claims))
    return composed(f"a {name}", ranked, NOUNS, most_words, 1, None).text


@pytest.mark.parametrize(
    ("proposed", "said"),
    [
        ("with a sink a mirror", "with a sink"),
        ("of a sushi", "of sushi"),
        ("of salad", "of salad"),
        ("sitting on top of a old wooden table next", "sitting on a table"),
        ("in a parking lot with", "in a parking lot"),
        ("on a dining table sitting next", "on a dining table"),
        ("in a apron", "in an apron"),
        ("wearing a black and white t - shirt", "wearing a black and white t-shirt"),
        ("filled with a bunch of flowers", "of flowers"),
        ("on a body of water", "on the water"),
        ("with a flaming", None),
        ("in the background", None),
        ("in a person ' s hand", None),
        ("sitting on", None),
        ("", None),
    ],
)
def test_a_proposal_is_read_as_one_sound_phrase_or_as_none(proposed, said):
    found = claim(proposed)
    assert (found and found.text(NOUNS)) == said


WORDS = "a the of on top in next to with and , - ' sitting filled red black dog parking lot rice"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=8))
def test_whatever_is_proposed_a_claim_ends_in_a_known_noun(words):
    if found := claim(" ".join(words)):
        assert found.text(NOUNS).endswith(found.words)
        assert NOUNS.find(found.words) == found.noun


def test_a_detail_must_be_seen_inside_and_a_setting_outside():
    proposals = ["wearing a hat", "in a kitchen", "next to a dog"]
    assert caption("man", proposals) == "a man"
    assert caption("man", proposals, ["hat"], ["dog"]) == "a man wearing a hat next to a dog"
    assert caption("man", proposals, ["dog"], ["hat"]) == "a man"
    assert caption("man", proposals, far=["dog", "hat", "kitchen"]) == "a man in a kitchen"


def test_a_setting_that_is_seen_only_inside_is_the_thing_by_another_name():
    assert caption("van", ["on a bus"], ["bus"]) == "a van"
    assert caption("van", ["next to a bus"], around=["bus"]) == "a van next to a bus"


def test_a_colour_that_is_not_seen_is_not_said():
    assert caption("man", ["in a red vest"], ["vest"], colour="red") == "a man wearing a red vest"
    assert caption("man", ["in a red vest"], ["vest"], colour="blue") == "a man wearing a vest"
    assert colour_or_material({"red": 0.02, "blue": 0.01}, logits("blue"), "car") == "blue"
    assert colour_or_material({"red": 0.02}, logits("blue"), "car") == ""
    assert colour_or_material({"orange": 0.02}, logits("orange"), "orange") == ""


def test_the_second_look_gives_a_colour_alone_only_if_it_is_plain_and_the_captioner_has_none():
    assert plain_colour({"red": 0, "metal": 0.1}, logits("red"), "watch") == "red"
    assert plain_colour({"blue": 0.001}, logits("red"), "watch") == ""
    assert plain_colour({}, logits("red", "pink"), "watch") == ""
    assert plain_colour({}, logits("gray"), "watch") == ""


def test_a_part_belongs_only_to_its_own_kind_of_whole():
    assert caption("house", ["with a balcony"], ["balcony"]) == "a house with a balcony"
    assert caption("heater", ["with a balcony"], ["balcony"]) == "a heater"


@pytest.mark.parametrize(
    ("name", "proposal", "noun"),
    [
        ("man", "wearing a crowd", "crowd"),
        ("mug", "with a kitchen", "kitchen"),
        ("chair", "with a table", "table"),
        ("rocket", "on a woman", "woman"),
        ("phone", "next to a smartphone", "smartphone"),
        ("cup", "in a table", "table"),
        ("hat", "next to a person", "person"),
    ],
)
def test_a_thing_that_is_there_is_not_put_in_a_relation_that_cannot_hold(name, proposal, noun):
    assert caption(name, [proposal], [noun], [noun]) == f"a {name}"


def test_a_caption_that_would_be_too_long_loses_a_whole_phrase():
    seen = ["of soup", "on a table"], ["soup"], ["table"]
    assert caption("bowl", *seen) == "a bowl of soup on a table"
    assert caption("bowl", *seen, most_words=6) == "a bowl of soup"
    assert caption("bowl", *seen, most_words=1) == "a bowl"


def test_an_unsure_name_gives_way_to_its_kind_only_if_that_is_sure():
    nothing = sighted()
    evidence = Evidence(sighted("dog", "cat").nouns[0], nothing, nothing, nothing, nothing)
    dog = Name("dog", 0.5, (Alternative("rug", 0.4),))
    assert plain_kind(dog, evidence, NOUNS) == "animal"
    torn = replace(evidence, whole=sighted("dog", "rug").nouns[0])
    assert plain_kind(dog, torn, NOUNS) == ""
    dog_or_cat = replace(dog, alternatives=(Alternative("cat", 0.4),))
    assert plain_kind(dog_or_cat, torn, NOUNS) == "animal"
    assert plain_kind(Name("man", 0.5, (Alternative("suit", 0.4),)), torn, NOUNS) == "person"


def test_names_that_take_no_article():
    found = [quantifier_for(name, NOUNS) for name in ("sushi", "jeans", "dog", "zorp")]
    assert found == ["some", "a pair of", "", ""]


def test_spots_keep_to_their_side_of_a_region():
    left = np.pad(np.ones((14, 4)), ((0, 0), (0, 10)))
    assert len(spots_in(left)) > 0
    assert not spots_in(left)[:, :, 4:].any()
    is_near = touching(left).reshape(5, 5)
    assert is_near[:, 0].all()
    assert not is_near[:, 3:].any()
