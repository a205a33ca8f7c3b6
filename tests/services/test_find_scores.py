"""How a search reads its texts, weighs its boxes, and has its weights fitted."""

from pathlib import Path

import numpy as np
import pytest

from lookhere import Box
from lookhere.datasets import Annotation, Sample
from lookhere_services.detecting import Detections
from lookhere_services.english import COLOURS
from lookhere_services.pipeline.finding import looking
from lookhere_services.pipeline.finding.candidates import Candidates, Detected, colour_fits
from lookhere_services.pipeline.finding.wanted import Reader
from lookhere_services.pipeline.second_look.nouns import Nouns
from recipes.find_weights import are_right, fit

# A thing, nearly the same box, a part of that thing, and another thing.
CORNERS = np.array([[0, 0, 40, 40], [2, 0, 42, 40], [0, 0, 10, 20], [60, 60, 80, 80]], np.float32)


@pytest.fixture(scope="module")
def reader():
    return Reader(Nouns.load())


def detections(*rows):
    return Detections(CORNERS, np.array(rows, np.float32))


@pytest.mark.parametrize(
    ("text", "thing", "colour"),
    [
        ("A  Red_Car", "a car", "red"),
        ("the grey cats", "a cat", "gray"),
        ("black and white dog", "a dog", "black and white"),
        ("orange", "an orange", None),
        ("orange juice", "orange juice", None),
        ("orange on a plate", "an orange on a plate", None),
        ("red and blue kite", "a red and blue kite", None),
        ("reddish car", "a reddish car", None),
        ("a", "an a", None),
    ],
)
def test_a_leading_colour_is_read_apart_from_its_thing(reader, text, thing, colour):
    [wanted] = reader.wanted([text])
    assert wanted.prompt == f"a photo of {thing}."
    assert (None if wanted.colour is None else COLOURS[wanted.colour]) == colour


def test_a_narrower_noun_counts_for_a_text_and_any_other_is_its_rival(reader):
    by_noun = np.full((len(reader.nouns), 4), -9.0)
    by_noun[reader.nouns.find("woman"), 0], by_noun[reader.nouns.find("statue"), 3] = 1, 2
    detected = Detected.of(reader.wanted(["person"]), detections([-3] * 4), detections(*by_noun))
    assert detected.things.logits.tolist() == [[1, -3, -3, -3]]
    assert detected.best_noun.tolist() == [1, -9, -9, 2]


def test_a_box_fits_its_likeliest_hue_and_less_so_if_it_is_mostly_black(reader):
    wanted = reader.wanted(["red car", "car"])
    own = np.zeros((1 + len(COLOURS) + 1, 4))
    own[1 + COLOURS.index("red"), 0] = own[1 + COLOURS.index("blue"), 3] = 1
    own[1 + COLOURS.index("red"), 2], own[1 + COLOURS.index("black"), 2] = 1, 3
    candidates = Candidates.proposed(Detected.of(wanted, detections(*own), None))
    claims = zip(candidates.texts.tolist(), candidates.boxes.tolist(), strict=True)
    fits = dict(zip(claims, colour_fits(candidates, wanted, None), strict=True))
    assert fits[0, 0] == fits[1, 0] == fits[1, 3] == 1
    assert fits[0, 2] == pytest.approx(1 / 3)
    assert fits[0, 3] < 0.05


def test_repeats_go_parts_are_marked_and_a_faint_text_keeps_its_best_box():
    candidates = Candidates.proposed(
        Detected(detections([2, 1, 0, -1], [-9, -9, -9, -8]), {}, None)
    )
    assert (candidates.texts.tolist(), candidates.boxes.tolist()) == ([0, 0, 0, 1], [0, 2, 3, 3])
    assert candidates.nested.tolist() == [0, 1, 0, 0]
    assert looking.promising(candidates, (100, 100)) == {Box(0, 0, 10, 20), Box(60, 60, 20, 20)}


def test_a_given_box_takes_the_best_logit_on_the_same_thing():
    detected = Detected(detections(*[[0, 1, 5, -1]] * 2), {}, None)
    candidates = Candidates.given(detected, [Box(0, 0, 40, 40), Box(70, 70, 30, 30)])
    assert candidates.logits.tolist() == [1, -1]


def test_a_search_for_many_things_opens_few_windows():
    corners = np.array([[x, 0, x + 5, 5] for x in range(0, 500, 5)], np.float32)
    detected = Detected(Detections(corners, np.eye(100, dtype=np.float32) * 9 - 5), {}, None)
    assert len(looking.promising(Candidates.proposed(detected), (500, 500))) == 6


def test_fitting_matches_each_label_once_and_recovers_known_weights():
    candidates = Candidates.proposed(Detected(detections([2, 1, 0, -1]), {}, None))
    labels = [Annotation(1, "dog", [0, 0, 40, 38]), Annotation(2, "cat", [60, 60, 20, 20])]
    sample = Sample(1, Path("a.png"), (100, 100), labels)
    assert are_right(candidates, sample, ["dog"]).tolist() == [True, False, False]

    random = np.random.default_rng(0)
    x = random.normal(size=20_000)
    is_right = random.random(len(x)) < 1 / (1 + np.exp(1 - 2 * x))
    assert fit([({"x": x}, is_right)]) == pytest.approx({"constant": -1, "x": 2}, abs=0.1)
