"""Reading a question, and putting it into a caption with its answer. No model takes part."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookhere import Alternative, InvalidInput
from lookhere.text import words
from lookhere_services.legibility import check_english
from lookhere_services.models.blip.confidence import calibrated
from lookhere_services.pipeline.asking.reading import premises
from lookhere_services.pipeline.asking.stating import Statement, contradicts, statement
from lookhere_services.pipeline.second_look.nouns import Nouns

NOUNS = Nouns.load()
BLIP_VQA = "5527d2b8ecdc9750"


@pytest.mark.parametrize(
    ("question", "answer", "caption", "thing"),
    [
        ("What colour is her suit?", "orange", "an orange suit", "suit"),
        (
            "What color are the man's shorts?",
            "red white blue",
            "red, white and blue shorts",
            "shorts",
        ),
        ("What color is the black dog?", "brown", "a brown dog", "dog"),
        ("What color is the trash can?", "gray", "a gray trash can", "trash can"),
        ("What color is the flip flop?", "red", "a red flip flop", "flip flop"),
        ("What is the table made of?", "wood", "a table made of wood", "table"),
        ("What's on the shelves?", "boxes", "boxes on the shelves", "boxes"),
        ("What is he holding in his hand?", "cup", "a person holding a cup in his hand", "cup"),
        ("What is the boy doing on the ramp?", "jumping", "a boy jumping on the ramp", "boy"),
        ("What kind of tree is shown here?", "oak", "an oak tree", "tree"),
        ("What kind of sandwich is this?", "chicken", "a chicken sandwich", "sandwich"),
        ("What sport is this?", "baseball", "the sport is baseball", ""),
        ("What room is this?", "kitchen", "a kitchen", ""),
        ("Where is the cat?", "on bed", "a cat on the bed", "cat"),
        ("What time is it?", "4 : 40", "the time is 4:40", ""),
        ("What does the sign say?", "no parking", 'a sign that says "no parking"', "sign"),
        ("How many horses are there?", "2", "two horses", "horses"),
        ("How many people are in the water?", "1", "one person in the water", "people"),
        ("Is the door open or closed?", "open", "the door is open", "door"),
        ("Is there a car?", "yes", "a car", "car"),
        ("Is the cat orange?", "yes", "", "cat"),
        ("Why is the dog jumping?", "for fun", "", "dog"),
    ],
)
def test_a_question_and_its_answer_make_a_caption(question, answer, caption, thing):
    stated = statement(question, answer, NOUNS)
    assert (stated.text, stated.shown or stated.subject) == (caption, thing)


def test_it_means_the_thing_pointed_at():
    assert statement("What colour is it?", "red", NOUNS, "kite").text == "a red kite"


_PIECES = """what which who where how many is are there does the a his 's color kind of made say
    have doing holding on in or and dog dogs man thing red this they it like picture ( \\ é 猫"""
questions = st.lists(st.sampled_from(_PIECES.split()), max_size=9).map(" ".join)
openings = st.sampled_from(["", "what is ", "what color is ", "how many ", "where is ", "is "])


@given(openings, questions, st.sampled_from(["red", "kite", "on table", "2", "playing wii"]))
def test_any_caption_states_its_answer_and_a_denial_has_none(opening, rest, answer):
    question = opening + rest
    text = statement(question, answer, NOUNS).text
    assert not text or set(words(answer)) <= set(words(text))
    assert all(each.noun in question for each in premises(question, NOUNS))
    for denial in ("no", "No.", "0", "zero", "none", "nothing", ""):
        assert statement(question, denial, NOUNS) == Statement()


@pytest.mark.parametrize(
    ("addition", "is_risky"),
    [
        ("on a shelf", False),
        ("on a man", True),
        ("next to a blue wall", True),
        ("in a suit", True),
        ("sitting on a chair", True),
        ("with stripes", True),
    ],
)
def test_only_a_neutral_setting_may_follow(addition, is_risky):
    question = "What color is her suit?"
    stated = statement(question, "orange", NOUNS)
    assert contradicts(addition, question, stated, NOUNS) == is_risky


@pytest.mark.parametrize(
    ("question", "taken"),
    [
        ("What color is the man's hat?", ["hat"]),
        ("What is the dog on the sofa eating?", ["dog", "sofa"]),
        ("Is the cat on the bed?", ["cat"]),
        ("Is the cat orange?", ["cat"]),
        ("What does the man drink?", ["man"]),
        ("What color is the gizmo?", ["gizmo"]),
        ("Is there a hat?", []),
        ("Is this pizza?", []),
        ("How many dogs are in the picture?", []),
        ("Is the sun shining?", []),
    ],
)
def test_what_a_question_takes_for_granted(question, taken):
    assert [each.noun for each in premises(question, NOUNS)] == taken


def test_only_english_is_read():
    knows = {"color", "dog", "breed", "de", "es", "el", "was", "das"}.__contains__
    for readable in (
        "What is on the café's sign? 😀",
        "dog breed?",
        "COLOR",
        "Is this Los Angeles?",
    ):
        check_english(readable, knows)
    unreadable = "これは何ですか", "Что это?", "¿De qué color es el coche?", "Was ist das?"
    for question in (*unreadable, "???", "🐶", "asdfgh qwzx"):
        with pytest.raises(InvalidInput, match="reads only English"):
            check_english(question, knows)


@given(st.lists(st.floats(1e-9, 1), min_size=2, max_size=6), st.sampled_from(["yes", "kite"]))
def test_calibration_keeps_the_order_and_leaves_other_checkpoints_alone(weights, text):
    *chances, _ = (weight / math.fsum(weights) for weight in weights)
    answers = [Alternative(text, chance) for chance in sorted(chances, reverse=True)]
    after = [each.confidence for each in calibrated(answers, BLIP_VQA)]
    assert after == pytest.approx(sorted(after, reverse=True))
    assert 0 <= sum(after) <= 1 + 1e-9
    assert calibrated(answers, "another") == answers
