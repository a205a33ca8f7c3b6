"""Carrying the words that a map brought to mind into the rest of the caption.

A box often holds several things, such as a cat on a chair. The first steps give each some chance,
but only one is said, and the sentence then drifts to the rest of the scene. So the runners-up get
a bonus where the model is about to name something. A cost on ending with one unsaid would add
little but padding.
"""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

GATHERING_STEPS = 4
FIRST_BONUS_STEP = 3  # the subject is the model's own choice
_THRESHOLD = math.log(0.005)  # a word's bonus is the nats by which it once beat this
_SAME = 0.38  # in BLIP's embedding, synonyms have a higher cosine, and most other things a lower


@dataclass(frozen=True)
class Carried:
    """One hypothesis's words in mind, as a bonus for each token id."""

    bonuses: Mapping[int, float] = field(default_factory=dict)

    def joined(self, found: Mapping[int, float]) -> "Carried":
        if not found:
            return self
        higher = {token: max(bonus, self.bonuses.get(token, 0)) for token, bonus in found.items()}
        return Carried({**self.bonuses, **higher})

    def without(self, said: Set[int]) -> "Carried":
        return Carried({token: bonus for token, bonus in self.bonuses.items() if token not in said})


def synonyms(embeddings: Tensor, candidates: Sequence[int], said: Sequence[int]) -> set[int]:
    """The candidates that would only say the same again, as in "a bicycle next to a bike"."""
    if not candidates or not said:
        return set()
    vectors = F.normalize(embeddings[[*candidates, *said]].float(), dim=1)
    cosines = (vectors[: len(candidates)] @ vectors[len(candidates) :].T).amax(1).tolist()
    return {token for token, cosine in zip(candidates, cosines, strict=True) if cosine > _SAME}


def likely_words(
    log_probabilities: Tensor, weights: Sequence[float], families: Sequence[Sequence[int]]
) -> dict[int, dict[int, float]]:
    """For each row that has a weight, the bonuses of its likely content words."""
    found: dict[int, dict[int, float]] = {row: {} for row, weight in enumerate(weights) if weight}
    if found:
        where = torch.nonzero(log_probabilities > _THRESHOLD)
        margins = log_probabilities[where.unbind(1)] - _THRESHOLD
        for (row, token), margin in zip(where.tolist(), margins.tolist(), strict=True):
            if row in found and families[token]:
                found[row][token] = weights[row] * margin
    return found
