"""Carried words, on a scripted model whose chances depend only on the step."""

import math

import pytest
import torch

from lookhere import Decoding, InvalidInput, Policy, Steering
from lookhere_services.captioning.decoding import Plan, TokenRules, decode

WORDS = ["END", "a", "on", "cat", "chair", "chairs", "floor", "rug", "kitten"]
RULES = TokenRules(
    end=0,
    banned=torch.tensor([], dtype=torch.long),
    families=[(), (), (), (3,), (4, 5), (4, 5), (6,), (7,), (8,)],
    list_marks=(),
    links={1, 2},
    embeddings=torch.eye(8)[[*range(8), WORDS.index("cat")]],
)
OPENING = [{"a": 1}, {"cat": 0.8, "chair": 0.196, "rug": 0.004}]
ON_WHAT = [*OPENING, {"on": 1}, {"a": 1}, {"floor": 0.7, "chair": 0.3}]


class Script:
    def __init__(self, steps):
        self.steps = iter(steps)

    def step(self, tokens, strengths):
        chances = next(self.steps, {"END": 1})
        row = torch.tensor([float(chances.get(word, 0)) for word in WORDS]).log()
        return row.expand(len(strengths), -1), None

    def keep(self, rows):
        pass


def plan(carry=1, policy="tapered-4", prefix=(), **decoding):
    return Plan(Policy.parse(policy), prefix, Decoding(**decoding), carry)


def captions(steps, *plans):
    found = decode(Script(steps), plans, RULES)
    return [" ".join(WORDS[token] for token in ranked[0].tokens[:-1]) for ranked in found]


@pytest.mark.parametrize("beams", [1, 3])
def test_the_runner_up_is_named_later_and_only_in_its_own_row(beams):
    assert captions(ON_WHAT, plan(0, beams=beams), plan(1, beams=beams)) == [
        "a cat on a floor",
        "a cat on a chair",
    ]


def test_the_bonus_is_the_margin_over_a_threshold_and_is_not_in_the_log_probability():
    [[best]] = decode(Script(ON_WHAT), [plan(0.5)], RULES)
    assert best.log_probability == pytest.approx(math.log(0.8 * 0.3))
    assert best.score - best.log_probability == pytest.approx(0.5 * math.log(0.196 / 0.005))


@pytest.mark.parametrize("policy", ["self-attending", "limited-1", "additive-0.1"])
def test_a_word_counts_only_as_much_as_its_step_was_forced(policy):
    assert captions(ON_WHAT, plan(policy=policy)) == ["a cat on a floor"]


def test_an_unlikely_word_is_not_carried():
    steps = [*ON_WHAT[:-1], {"floor": 0.51, "rug": 0.49}]
    assert captions(steps, plan(10)) == ["a cat on a floor"]


def test_a_carried_word_does_not_run_into_another_content_word():
    assert captions([*OPENING, {"on": 0.6, "chair": 0.4}], plan()) == ["a cat on"]


def test_a_carried_word_does_not_push_an_article_out():
    steps = [*ON_WHAT[:3], {"a": 0.6, "chair": 0.4}, ON_WHAT[-1]]
    assert captions(steps, plan()) == ["a cat on a chair"]


def test_a_synonym_of_what_was_said_is_not_carried():
    opening = [{"a": 1}, {"cat": 0.8, "kitten": 0.2}]
    steps = [*opening, {"on": 1}, {"a": 1}, {"floor": 0.7, "kitten": 0.3}]
    assert captions(steps, plan()) == ["a cat on a floor"]


def test_a_caption_may_end_with_a_carried_word_unsaid():
    assert captions([*OPENING, {"END": 0.51, "on": 0.49}], plan(10)) == ["a cat"]


def test_words_that_were_likely_during_a_prefix_are_not_carried():
    steps = [*ON_WHAT[:2], {"floor": 1}, *ON_WHAT[2:-1], {"rug": 0.7, "chair": 0.3}]
    assert captions(steps, plan(prefix=(1, 3))) == ["a cat floor on a rug"]


@pytest.mark.parametrize("carry", [-1, 11, math.nan])
def test_a_bad_weight_is_refused(carry):
    with pytest.raises(InvalidInput, match=r"steering\.carry"):
        Steering(carry=carry)
