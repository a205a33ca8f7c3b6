"""The table of nouns, a user's additions to it, and the choices that are made among them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookhere import InvalidInput
from lookhere.results import Alternative
from lookhere_services.model import Name
from lookhere_services.pipeline.second_look import lexicon, weights
from lookhere_services.pipeline.second_look.choosing import Candidates
from lookhere_services.pipeline.second_look.labelling import Labels, label_prompts
from lookhere_services.pipeline.second_look.lexicon import Lexicon
from lookhere_services.pipeline.second_look.nouns import Nouns
from lookhere_services.pipeline.second_look.sighting import VIEWS, Sighting, Votes

NOUNS = Nouns.load()
DIGEST = "9462bdd21d703a8a"  # of the default namer's checkpoint


def lexicon_of(nouns):
    """With the shipped embeddings. Any other text gets a random one."""

    def embed(texts):
        drawn = np.random.default_rng(0).normal(size=(len(texts), 768)).astype(np.float32)
        return drawn / np.linalg.norm(drawn, axis=1, keepdims=True)

    return Lexicon(SimpleNamespace(digest=DIGEST, scale=112.0, embed=embed), nouns)


@pytest.fixture(scope="module")
def shipped():
    return lexicon_of(NOUNS)


def added(tmp_path, text, encoding="utf-8"):
    (tmp_path / "nouns.txt").write_text(text, encoding)
    return Nouns.load(tmp_path / "nouns.txt")


def votes_for(lexicon, seen, first=None, sure=0.9):
    """A thing that looks just like the noun `seen`, and that the first look called `first`."""
    nouns = lexicon.nouns
    inside, outside = (lexicon.directions[nouns.find(text)] * 0.25 for text in (seen, "wall"))
    views = np.array([outside if view == "outside" else inside for view in VIEWS])
    name = Name(first, sure, (Alternative("box", 0.01),), "red", np.log(sure)) if first else None
    return Votes(Sighting(views, views[:0], name, 1, False), lexicon)


def name_for(lexicon, seen, first=None, sure=0.9):
    return Candidates(votes_for(lexicon, seen, first, sure)).best(weights.shipped(bool(first)))


def test_a_box_under_a_head_is_less_likely_to_be_a_person(shipped):
    def share_of_person(top, above):
        sighting = votes_for(shipped, "jacket", "man").sighting
        strips = np.array([shipped.directions[NOUNS.find(text)] * 0.25 for text in (top, above)])
        candidates = Candidates(Votes(replace(sighting, strips=strips), shipped))
        return candidates.shares_by_noun(weights.shipped(True).name)[NOUNS.find("person")]

    assert share_of_person("shirt", "face") < share_of_person("face", "wall") / 5


def test_every_shipped_text_has_an_embedding_and_one_noun():
    stored = lexicon.load_embeddings(DIGEST)
    assert not {*NOUNS.prompts, *lexicon.ATTRIBUTE_PROMPTS} - set(stored), "run the recipe"
    for index, noun in enumerate(NOUNS):
        assert {NOUNS.find(text) for text in noun.texts} == {index}, noun


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Sofas", "couch"),
        ("t - shirt", "t-shirt"),
        ("Cell_Phone", "cell phone"),
        ("women", "woman"),
    ],
)
def test_a_noun_is_found_however_it_is_written(text, name):
    assert NOUNS[NOUNS.find(text)].name == name


@given(st.integers(0, 2**32 - 1))
def test_synonyms_pool_and_narrower_nouns_count_for_broader(seed):
    logits = np.random.default_rng(seed).normal(0, 5, len(NOUNS.prompts))
    by_prompt = dict(zip(NOUNS.prompts, np.exp(logits) / np.exp(logits).sum(), strict=True))
    chances = np.exp(NOUNS.log_probabilities(logits))
    couch, dog = NOUNS.find("couch"), NOUNS.find("dog")
    assert chances[couch] == pytest.approx(sum(map(by_prompt.get, NOUNS[couch].prompts)))
    dogs = [at for at, lineage in enumerate(NOUNS.lineages) if dog in lineage]
    assert NOUNS.find("poodle") in dogs
    assert NOUNS.with_narrower(chances)[dog] == pytest.approx(chances[dogs].sum())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_users_add_and_rename_nouns(tmp_path, encoding):
    nouns = added(tmp_path, "# ours\r\nSprocket_X, Zahnräder > tool\r\n\r\nsofa\r\n", encoding)
    assert len(nouns) == len(NOUNS) + 1
    assert nouns.digest != NOUNS.digest
    assert [nouns[at].name for at in nouns.lineages[nouns.find("zahnräder")]] == [
        "Sprocket X",
        "tool",
    ]
    assert [nouns[at].name for at in nouns.lineages[nouns.find("loveseat")]][:2] == [
        "loveseat",
        "sofa",
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "holds no nouns"),
        ("gizmo\n> dog", "line 2: has no noun"),
        ("gizmo !shiny", "!shiny is not one of"),
        ("gizmo > whatsit", "give whatsit a line of its own"),
        ("dog > poodle", "broader than itself"),
        ("x" * 61, "over the limit"),
    ],
)
def test_a_bad_file_of_nouns_is_refused(tmp_path, text, problem):
    with pytest.raises(InvalidInput, match=problem):
        added(tmp_path, text)


def test_agreement_is_sure_and_a_dispute_is_not(shipped):
    agreed, disputed = name_for(shipped, "cat", "cat"), name_for(shipped, "kettle", "clock", 0.4)
    assert (agreed.text, agreed.attribute) == ("cat", "red")
    assert (disputed.text, disputed.attribute) == ("kettle", "")
    assert agreed.confidence > max(disputed.confidence, 0.85)


def test_a_word_that_is_no_noun_is_never_the_name(shipped):
    assert name_for(shipped, "candle", "flaming").text == "candle"


@pytest.mark.parametrize(
    ("seen", "first", "name"),
    [
        ("man", "man", "man"),
        ("woman", "man", "person"),
        ("woman", "person", "person"),
        ("woman", None, "person"),
        ("chef", None, "person"),
        ("poodle", "dog", "dog"),
    ],
)
def test_the_plain_word_is_said(shipped, seen, first, name):
    assert name_for(shipped, seen, first).text == name


def test_a_users_noun_wins_though_the_first_look_never_heard_of_it(tmp_path):
    own = lexicon_of(added(tmp_path, "gizmo"))
    assert name_for(own, "gizmo", "clock").text == "gizmo"
    assert name_for(own, "clock", "clock").text == "clock"


def test_words_that_are_no_things_have_no_rivals(shipped):
    def are_things(given):
        return Labels(given, np.array([shipped.known(NOUNS.prompts[0])] * 2), shipped).are_things

    assert are_things(["red car", "bat (animal)"])
    assert not are_things(["running", "sitting"])
    assert not are_things(["red", "orange"])


@pytest.mark.parametrize("has_first_look", [True, False])
@pytest.mark.parametrize(
    ("seen", "label"),
    [("man", "person"), ("couch", "Sofas"), ("puppy", "dog"), ("taxi", "car"), ("tree", "")],
)
def test_labels_take_synonyms_and_narrower_nouns_or_none(shipped, seen, label, has_first_look):
    given, fitted = ["person", "Sofas", "dog", "car"], weights.shipped(has_first_look)
    labels = Labels(
        given, np.array([shipped.known(p) for p in label_prompts(given, NOUNS)]), shipped
    )
    votes = votes_for(shipped, seen, seen if has_first_look else None)
    split, listed = labels.choose(Candidates(votes), fitted)
    assert (given[split.argmax()] if listed >= 0.5 else "") == label
