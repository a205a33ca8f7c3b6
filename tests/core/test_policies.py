"""Schedules, and lists of layers or heads, as plain data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookhere import InvalidInput, Policy, Steering, Target


@given(st.lists(st.floats(0, 1), min_size=1, max_size=128))
def test_a_schedule_gives_its_shares_in_turn_and_repeats_the_last(shares):
    policy = Target(policy=Policy.schedule(np.array(shares))).parsed_policy
    found = [policy.strength(step) for step in range(1, len(shares) + 3)]
    assert found == [*shares, shares[-1], shares[-1]]
    assert policy.forces == any(shares)


def test_equal_schedules_have_one_spelling():
    assert Target(policy=" Schedule-1.0, 1,.50,5e-1").policy == "schedule-1,1,0.5"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("schedule", "schedule-1,1,0.5"),
        ("schedule-", "'' is no share"),
        ("schedule-1,,0", "'' is no share"),
        ("schedule-nan", "'nan' is no share"),
        ("schedule-1,50", "50 is outside the range 0 to 1"),
        ("schedule--0.5", "-0.5 is outside"),
        ("schedule-" + "1,0," * 64 + "1", "129 shares"),
        ("schedule-" + "1" * 5000, "characters"),
    ],
)
def test_a_bad_schedule_is_refused(text, problem):
    with pytest.raises(InvalidInput, match=f"^policy: .*{problem}"):
        Target(policy=text)


@given(st.sets(st.integers(0, 40), min_size=1))
def test_layers_may_be_numbers_or_text(layers):
    steering = Steering(layers=layers)
    assert steering.layer_indices == tuple(sorted(layers))
    assert Steering(layers=steering.layers) == steering


def test_a_range_includes_both_its_ends():
    assert Steering(layers=range(4, 12), heads=0) == Steering(layers="8 - 11, 4-7", heads="0")
    assert Steering(heads=[3, 0, 4]).heads == "0,3-4"


@pytest.mark.parametrize(
    "given", ["11-4", "-1", "1,", "a", " ", "1.5", "0-999999", [], [-1], [0.5]]
)
def test_bad_layers_are_refused(given):
    with pytest.raises(InvalidInput, match=r"^steering\.layers: "):
        Steering(layers=given)
