import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk import edit_distance
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

from lookhere.scores.fluency import Corpus, References, bleu
from lookhere.scores.vqa_accuracy import accuracy
from lookhere_eval.scoring.mentions import Mentions, repeats
from lookhere_eval.scoring.study import overlaps, word_error_rate
from lookhere_eval.scoring.synonyms import SYNONYMS
from lookhere_eval.scoring.tally import Tally

sentences = st.lists(st.sampled_from(["a", "dog", "cat", "on", "the"]), max_size=8)


@given(sentences, sentences)
def test_word_error_rate_is_nltks(reference, hypothesis):
    expected = edit_distance(reference, hypothesis) / max(1, len(reference))
    assert word_error_rate(reference, hypothesis) == expected


@pytest.mark.parametrize("seed", range(3))
def test_bleu_and_cider_are_pycocoevalcaps(seed):
    chance = random.Random(seed)

    def sentence():
        return " ".join(chance.choices(["a", "dog", "red", "on", "bus"], k=chance.randint(2, 12)))

    references = {image: [sentence() for _ in range(chance.randint(1, 5))] for image in range(40)}
    captions = {image: [sentence()] for image in references}
    corpus = Corpus()
    for texts in references.values():
        corpus.add(texts)
    pairs = [(References(references[image], corpus), text) for image, [text] in captions.items()]
    sums = np.sum([ours.bleu_counts(text) for ours, text in pairs], axis=0)
    expected, _ = Bleu(4).compute_score(references, captions, verbose=0)
    assert [bleu(sums, order) for order in (1, 2, 3, 4)] == pytest.approx(expected, abs=1e-6)
    _, expected = Cider().compute_score(references, captions)
    assert [ours.cider(text) for ours, text in pairs] == pytest.approx(list(expected))


def test_a_line_break_in_a_reference_is_a_space():
    broken, plain = (References([text], Corpus()) for text in ("a red\nbus\r\n", "a red bus"))
    assert (
        broken.bleu_counts("a red bus") == plain.bleu_counts("a red bus") == [3, 2, 1, 0] * 2 + [3]
    )


def test_cider_needs_more_than_one_image():
    corpus = Corpus()
    corpus.add(["a big red bus"])
    assert not corpus.defines_cider
    corpus.add(["two small dogs play"])
    assert References(["a big red bus"], corpus).cider("a big red bus") == pytest.approx(10)


@pytest.mark.parametrize(
    ("caption", "objects"),
    [
        ("two men and a woman", {"person"}),
        ("a hot dog", {"hot dog"}),
        ("a dog eats hot dogs", {"dog", "hot dog"}),
        ("a zebra", {"zebra"}),
        ("a teddy bear", {"teddy bear"}),
        ("a baby elephant", {"elephant"}),
        ("an orange cat with an orange", {"cat", "orange"}),
        ("an orange bus", {"bus"}),
        ("a carrot at a bus stop", {"carrot"}),
        ("knives, benches and puppies", {"knife", "bench", "dog"}),
    ],
)
def test_naming(caption, objects):
    assert Mentions().objects(caption) == objects


def test_every_category_names_itself_and_ones_outside_coco_do_too():
    assert len(SYNONYMS) == 80
    assert all(Mentions().objects(name) == {name} for name in SYNONYMS)
    assert Mentions(["Space_Shuttle"]).names("two space shuttles", "Space_Shuttle")


def test_repeats_count_stems_of_content_words():
    assert repeats("a dog next to two dogs")
    assert not repeats("a dog on a bed on the floor")


def test_vqa_accuracy_normalises_both_sides_even_when_all_agree():
    assert accuracy("Black.", "black", ["black"] * 10) == 1
    assert accuracy("two", "2", []) == 1


@pytest.mark.parametrize(("agreeing", "score"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1)])
def test_vqa_accuracy_averages_over_nine_answers(agreeing, score):
    answers = ["cat"] * agreeing + ["dog"] * (10 - agreeing)
    assert accuracy("cat", "dog", answers) == pytest.approx(score)


def test_the_letter_a_matches_no_caption_and_no_other_answer():
    assert not overlaps("a sign on a pole", "Which letter is this?", "A")["answer"]
    assert accuracy("the", "A", []) == 0
    assert accuracy("a", "A", []) == 1


def tally_of(hits_by_image):
    tally = Tally()
    for image, hits in hits_by_image:
        tally.start_image(str(image))
        for hit in hits:
            tally.rate(("rate",), hit)
    return tally


def test_intervals_resample_images_not_items():
    """Fifty copies of each observation in its own image add no certainty."""
    single = tally_of((image, [image % 2]) for image in range(100)).summary()["rate"]
    copied = tally_of((image, [image % 2] * 50) for image in range(100)).summary()["rate"]
    assert single["interval"] == copied["interval"] == pytest.approx([40.2, 59.8], abs=1.5)


def test_the_order_of_images_changes_no_figure():
    images = [(image, [image % 3 == 0]) for image in range(30)]
    assert tally_of(images).summary() == tally_of(reversed(images)).summary()


def test_a_comparison_is_paired_on_the_shared_images():
    this = tally_of((image, [image % 2]) for image in range(60))
    other = tally_of((image, [image % 2 if image < 60 else 1]) for image in range(20, 90))
    compared = this.against(other)["rate",]
    assert compared["this"]["of"] == compared["other"]["of"] == 40
    assert compared["interval"] == [0, 0]
