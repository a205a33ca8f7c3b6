"""BLEU and CIDEr-D against human captions, as sums that can be resampled by image.

Tests hold both to pycocoevalcap. Tokens are `words`, so no Java tokeniser is needed.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lookhere.text import words

ORDERS = 4
_LENGTH_SIGMA = 6

Gram = tuple[str, ...]
_Vector = tuple[dict[Gram, float], list[float]]  # weights, and their norm for each order


def _grams(tokens: Sequence[str]) -> Counter[Gram]:
    return Counter(
        tuple(tokens[start : start + order])
        for order in range(1, ORDERS + 1)
        for start in range(len(tokens) - order + 1)
    )


class Corpus:
    """In how many images' references each n-gram occurs, over the whole run."""

    def __init__(self) -> None:
        self.images = 0
        self._frequency: Counter[Gram] = Counter()

    def add(self, references: Sequence[str]) -> None:
        if references:
            self.images += 1
            self._frequency.update({gram for text in references for gram in _grams(words(text))})

    @property
    def defines_cider(self) -> bool:
        """With one image, every n-gram of its references has weight log(1/1) = 0."""
        return self.images > 1

    def vector(self, grams: Counter[Gram]) -> _Vector:
        weights = {
            gram: count * math.log(self.images / max(self._frequency[gram], 1))
            for gram, count in grams.items()
        }
        squares = [0.0] * ORDERS
        for gram, weight in weights.items():
            squares[len(gram) - 1] += weight**2
        return weights, [math.sqrt(square) for square in squares]


class References:
    """One image's human captions. Only CIDEr reads `corpus`."""

    def __init__(self, references: Sequence[str], corpus: Corpus) -> None:
        tokens = [words(text) for text in references]
        self._grams = [_grams(each) for each in tokens]
        self._corpus = corpus
        self._lengths = [len(each) for each in tokens]
        self._most: Counter[Gram] = Counter()
        for each in self._grams:
            self._most |= each

    @cached_property
    def _vectors(self) -> list[_Vector]:
        return [self._corpus.vector(each) for each in self._grams]

    def bleu_counts(self, caption: str) -> list[int]:
        """Matches for each order, n-grams for each order, and the closest reference length."""
        tokens = words(caption)
        matches = [0] * ORDERS
        for gram, count in (_grams(tokens) & self._most).items():
            matches[len(gram) - 1] += count
        closest = min(self._lengths, key=lambda length: (abs(length - len(tokens)), length))
        return [*matches, *(max(len(tokens) - order, 0) for order in range(ORDERS)), closest]

    def cider(self, caption: str) -> float:
        tokens = words(caption)
        weights, norms = self._corpus.vector(_grams(tokens))
        total = 0.0
        for length, (theirs, their_norms) in zip(self._lengths, self._vectors, strict=True):
            closeness = math.exp(-((len(tokens) - length) ** 2) / (2 * _LENGTH_SIGMA**2))
            for gram in weights:
                if gram in theirs and (scale := norms[len(gram) - 1] * their_norms[len(gram) - 1]):
                    total += closeness * min(weights[gram], theirs[gram]) * theirs[gram] / scale
        return 10 * total / ORDERS / len(self._lengths)


def bleu(sums: NDArray[np.float64], order: int = ORDERS) -> NDArray[np.float64]:
    """Corpus BLEU, 0 to 1 and unsmoothed, from summed `bleu_counts` on the last axis."""
    matches, totals = sums[..., :order], sums[..., ORDERS : ORDERS + order]
    precision = (matches / np.maximum(totals, 1)).prod(-1) ** (1 / order)
    shortfall = np.minimum(1 - sums[..., 2 * ORDERS] / np.maximum(sums[..., ORDERS], 1), 0)
    return np.asarray(precision * np.exp(shortfall))
