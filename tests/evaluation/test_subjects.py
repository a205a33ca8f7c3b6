import pytest

from lookhere_eval.scoring.subjects import Subjects
from lookhere_eval.scoring.synonyms import SYNONYMS

NO, SEVERAL, ONE = (False, False), (True, False), (True, True)
OWN = {
    "baseball cap": ("golf cap",),
    "jersey": ("t-shirt",),
    "jean": (),
    "glass": (),
    "bow_(x)": (),
}
SUBJECTS = Subjects([*SYNONYMS, *OWN], OWN)

CASES = {
    NO: [
        ("a man holding a phone", "cell phone"),
        ("a man riding horse", "horse"),
        ("a man skis down a hill", "skis"),
        ("a baseball player", "sports ball"),
        ("a dog bowl", "dog"),
        ("a hot dog", "dog"),
        ("a teddy bear", "bear"),
        ("a bed room", "bed"),
        ("a cat and a dog", "dog"),
        ("a cat in front of a tv", "tv"),
        ("an orange cat", "orange"),
        ("a baby elephant", "person"),
        ("a man's tie", "person"),
        ("a man in a cap", "baseball cap"),
        ("", "dog"),
    ],
    SEVERAL: [
        ("three zebras", "zebra"),
        ("two zebras stand in a field", "zebra"),
        ("there are 2 sheep", "sheep"),
        ("sheep grazing", "sheep"),
        ("a herd of sheep", "sheep"),
        ("a crowd of people", "person"),
        ("men playing", "person"),
        ("a bunch of broccoli", "broccoli"),
        ("a bowl of oranges", "orange"),
        ("slices of pizza", "pizza"),
        ("two pairs of scissors", "scissors"),
        ("glasses on a table", "glass"),
    ],
    ONE: [
        ("a close - up of a cat", "cat"),
        ("a black and white photo of a sheep", "sheep"),
        ("a slice of pizza", "pizza"),
        ("this shows a long, narrow boat", "boat"),
        ("a pizza slice on a plate", "pizza"),
        ("a bowl of oranges", "bowl"),
        ("a bowl full of oranges", "bowl"),
        ("There is a red, white and blue bus parked outside.", "bus"),
        ("an orange sitting on a table", "orange"),
        ("an orange and white cat sleeps", "cat"),
        ("a young smiling woman wearing glasses", "person"),
        ("a man skis down a hill", "person"),
        ("a baseball player swings a bat", "person"),
        ("a tennis player", "person"),
        ("a dog ' s face", "dog"),
        ("a man's tie", "tie"),
        ("a chocolate frosted donut", "donut"),
        ("a broken parking meter", "parking meter"),
        ("a glass of wine", "wine glass"),
        ("a remote control", "remote"),
        ("a pair of skis", "skis"),
        ("scissors", "scissors"),
        ("a chair a chair", "chair"),
        ("a red cap on a man", "baseball cap"),
        ("a white shirt", "jersey"),
        ("a pair of blue jeans", "jean"),
        ("a bow", "bow_(x)"),
    ],
}


@pytest.mark.parametrize(
    ("text", "category", "verdict"),
    [(*case, verdict) for verdict, cases in CASES.items() for case in cases],
)
def test_the_subject(text, category, verdict):
    assert SUBJECTS.judge(text, category) == verdict


def test_every_category_is_its_own_single_subject():
    assert [name for name in SYNONYMS if SUBJECTS.judge(f"a {name} on a rug", name) != ONE] == []


def test_a_bare_name_has_no_attribute_or_context():
    assert SUBJECTS.is_bare("a fire hydrant.")
    assert SUBJECTS.is_bare("a space shuttle", "space shuttle")
    assert not SUBJECTS.is_bare("a red car", "car")
    assert not SUBJECTS.is_bare("a car on a road", "car")
