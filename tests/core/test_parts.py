"""A call that is larger than one request."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookhere import Box, ImageKey, InvalidInput, LimitExceeded, Mask, Receipt, Reply, Target
from lookhere.client.parts import target_parts, text_parts
from tests.support.data import png

BOX = Box(0, 0, 1, 1)
RECEIPT = Receipt(ImageKey.of(b"x"), (4, 3), model_revision="a")


def is_distinct(target):
    return target.distinct


def test_it_is_split_by_every_total():
    def lengths(targets, texts=()):
        return list(map(len, target_parts(png(), targets, texts).split()))

    assert lengths([BOX] * 300) == [256, 44]
    assert lengths([Target([BOX] * 128)] * 40) == [32, 8]
    assert lengths([Mask(1000, 1000, [1] * 10**6)] * 5) == [4, 1]
    assert lengths([BOX] * 100, ["x"] * 2048) == [94, 6]  # by the reply's size
    assert lengths([BOX] * 7, ["x" * 500] * 100) == [5, 2]  # by tokens
    assert list(map(len, text_parts(["x" * 500] * 600))) == [262, 262, 76]


@given(st.sets(st.integers(0, 299), max_size=40))
def test_distinct_targets_share_a_request_and_results_keep_their_places(chosen):
    targets = [Target(Box(x, 0, 1, 1), distinct=x in chosen) for x in range(300)]
    parts = target_parts(png(), targets)
    first, second = parts.split(is_distinct)
    assert sum(map(is_distinct, first)) == len(chosen)
    second[-1] = InvalidInput("targets[43].box", "is bad")
    results = parts.joined([Reply(first, RECEIPT), Reply(second, RECEIPT)]).results
    failed = max(set(range(300)) - chosen)
    assert results.pop(failed).field == f"targets[{failed}].box"
    assert results == targets[:failed] + targets[failed + 1 :]


def test_more_distinct_targets_than_a_request_holds_are_refused():
    with pytest.raises(LimitExceeded, match="300 targets are to be told apart, but only 256"):
        target_parts(png(), [Target(BOX, distinct=True)] * 300).split(is_distinct)


def test_the_receipt_names_every_model_that_replied():
    replies = [Reply([], RECEIPT), Reply([], replace(RECEIPT, model_revision="b"))]
    assert target_parts(png(), [BOX]).joined(replies).receipt.model_revision == "a, b"
