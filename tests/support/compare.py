"""Equality of results, up to floating-point noise."""

import json

import pytest


def assert_same_captions(ours, theirs, tolerance=1e-3):
    for one, other in zip(ours, theirs, strict=True):
        assert (one.text, one.cut_off) == (other.text, other.cut_off)
        assert one.log_probability == pytest.approx(other.log_probability, abs=tolerance)
        assert (one.name, one.label, one.spans) == (other.name, other.label, other.spans)
        assert one.name_confidence == pytest.approx(other.name_confidence, abs=1e-3)
        for word, same in zip(one.words, other.words, strict=True):
            assert word.word == same.word
            assert word.attention.weights == pytest.approx(same.attention.weights, abs=1e-4)
        assert_same_captions(one.alternatives, other.alternatives, tolerance)


def assert_same_answers(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert (one.text, one.question_words) == (other.text, other.question_words)
        assert one.confidence == pytest.approx(other.confidence, abs=1e-4)
        assert [each.text for each in one.alternatives] == [
            each.text for each in other.alternatives
        ]
        assert one.attention.keys() == other.attention.keys()
        for level, cells in one.attention.items():
            assert cells.weights == pytest.approx(other.attention[level].weights, abs=1e-5)
            expected = other.word_weights.get(level, ())
            assert one.word_weights.get(level, ()) == pytest.approx(expected, abs=1e-5)


def nearly(lines):
    """Equal to the same JSON but for a last written digit, which another batch may turn."""
    return json.loads(json.dumps(lines), parse_float=lambda x: pytest.approx(float(x), abs=2e-4))
