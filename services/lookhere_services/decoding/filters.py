"""Filters on the next token's scores. They change the choice, never the log-probability."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from lookhere.english import ARTICLES
from lookhere_services.decoding.rows import PAD, Row
from lookhere_services.decoding.vocabulary import Vocabulary

_FIRST_PHRASE_STEPS = 4
_GATHERING_STEPS = 4
_FIRST_BONUS_STEP = 3  # the subject is the model's own choice
_LIKELY = math.log(0.005)  # a word's bonus is the nats by which it once beat this


@dataclass(frozen=True)
class Progress:
    """The live hypotheses at one step; each tensor's first axis is theirs."""

    step: int  # 1 for the first generated token
    rows: Tensor  # the row that each belongs to
    said: Tensor  # its prefix and generated tokens, padded on the left
    strengths: Tensor
    log_probabilities: Tensor
    vocabulary: Vocabulary

    @cached_property
    def said_families(self) -> Tensor:
        return self.vocabulary.families[self.said] * (self.said != PAD)

    @cached_property
    def repeats(self) -> Tensor:
        """Bool (hypotheses, vocabulary): content words whose stem has been said."""
        seen = torch.zeros_like(self.log_probabilities, dtype=torch.bool)
        seen = torch.cat([seen, seen[:, :1]], dim=1).scatter_(1, self.said_families, True)
        seen[:, 0] = False
        return seen.index_select(1, self.vocabulary.families)


class Filter(Protocol):
    def __call__(self, scores: Tensor, progress: Progress) -> None:
        """Change `scores` (hypotheses, vocabulary) in place."""
        ...


class Filters:
    """Those that a batch needs, in order. `keep` follows the hypotheses as a stepper's does."""

    def __init__(
        self, rows: Sequence[Row[Any]], vocabulary: Vocabulary, same_word: float | None
    ) -> None:
        def column(name: str) -> Tensor:
            values = [getattr(row, name) for row in rows]
            return torch.tensor(values, device=vocabulary.embeddings.device)[:, None]

        self._filters: list[Filter] = [_Allowed(rows, vocabulary)]
        self._carry = None
        if any(row.carry and row.maps for row in rows):
            self._carry = _Carry(column("carry"), same_word)
            self._filters.append(self._carry)
        if any(row.list_penalty or row.repeat_penalty for row in rows):
            self._filters.append(_Penalties(column("list_penalty"), column("repeat_penalty")))
        self._filters.append(_MinimumLength(column("min_tokens")))

    def __call__(self, progress: Progress) -> Tensor:
        scores = progress.log_probabilities.clone()
        for each in self._filters:
            each(scores, progress)
        return scores

    def keep(self, hypotheses: Sequence[int]) -> None:
        if self._carry:
            self._carry.keep(hypotheses)


class _Allowed:
    def __init__(self, rows: Sequence[Row[Any]], vocabulary: Vocabulary) -> None:
        def barred(masks: list[Tensor | None]) -> Tensor:
            if all(mask is None for mask in masks):
                return vocabulary.banned
            return torch.stack([vocabulary.banned if m is None else ~m for m in masks])

        self._first = barred([row.first for row in rows])
        self._later = barred([row.later for row in rows])

    def __call__(self, scores: Tensor, progress: Progress) -> None:
        barred = self._first if progress.step == 1 else self._later
        scores.masked_fill_(barred if barred.ndim == 1 else barred[progress.rows], -torch.inf)


@dataclass(frozen=True)
class _Penalties:
    on_lists: Tensor
    on_repeats: Tensor

    def __call__(self, scores: Tensor, progress: Progress) -> None:
        scores -= self.on_lists[progress.rows] * progress.vocabulary.is_list_mark
        scores -= self.on_repeats[progress.rows] * progress.repeats


@dataclass(frozen=True)
class _MinimumLength:
    tokens: Tensor

    def __call__(self, scores: Tensor, progress: Progress) -> None:
        too_soon = progress.step <= self.tokens[progress.rows, 0]
        for end in progress.vocabulary.ends:
            scores[:, end].masked_fill_(too_soon, -torch.inf)


class _Carry:
    """Carries the words that a map brought to mind into the rest of the caption.

    A box often holds several things, such as a cat on a chair. The first steps give each some
    chance, but only one is said, and the sentence then drifts to the rest of the scene. So the
    runners-up get a bonus where the model is about to name something, unless their cosine with
    a word that was said is over `same_word`, as in "a bicycle next to a bike".
    """

    def __init__(self, weights: Tensor, same_word: float | None) -> None:
        self._weights = weights
        self._same_word = same_word
        self._bonuses: Tensor | None = None  # (hypotheses, vocabulary)

    def __call__(self, scores: Tensor, progress: Progress) -> None:
        vocabulary = progress.vocabulary
        if self._bonuses is not None and progress.step >= _FIRST_BONUS_STEP:
            # Anywhere else a bonus would push an article out, or run two nouns together.
            is_due = vocabulary.is_link[progress.said[:, -1]]
            is_due &= vocabulary.families[scores.argmax(1)] > 0
            words = (self._bonuses.amax(0) > 0).nonzero()[:, 0]
            unsaid = is_due[:, None] & ~self._is_said(words, progress)
            scores[:, words] += self._bonuses[:, words] * unsaid
        if progress.step <= _GATHERING_STEPS:
            found = (progress.log_probabilities - _LIKELY).clamp_(min=0)
            found *= self._weights[progress.rows] * progress.strengths[:, None]
            found *= vocabulary.families > 0
            self._bonuses = found if self._bonuses is None else found.maximum(self._bonuses)

    def keep(self, hypotheses: Sequence[int]) -> None:
        if self._bonuses is not None:
            self._bonuses = self._bonuses[list(hypotheses)]

    def _is_said(self, words: Tensor, progress: Progress) -> Tensor:
        vocabulary, families = progress.vocabulary, progress.said_families[..., None]
        same = families == vocabulary.families[words]
        if self._same_word is not None:
            cosines = vocabulary.directions(progress.said) @ vocabulary.directions(words).T
            same |= (cosines > self._same_word) & (families > 0)
        return same.any(1)


class Interruptions:
    """Finds the tokens at which a text should end, since it has nothing true to add.

    Forbidding a repeat would make the model say something false in its place.
    """

    def __init__(self, rows: Sequence[Row[Any]], vocabulary: Vocabulary) -> None:
        doubts = [row.doubt or (math.nan, math.nan) for row in rows]
        self._doubts = torch.tensor(doubts, device=vocabulary.embeddings.device)
        self._is_article = vocabulary.among(ARTICLES)

    def __call__(self, tokens: Tensor, progress: Progress) -> Tensor:
        """Which of the candidates (hypotheses, choices) would interrupt."""
        doubts = self._doubts[progress.rows, int(progress.step > _FIRST_PHRASE_STEPS), None]
        last = progress.said[:, -1:]
        is_content = progress.vocabulary.families[tokens] > 0
        found = is_content & (progress.log_probabilities.gather(1, tokens) < doubts)
        found |= progress.repeats.gather(1, tokens) | (tokens == last)
        found |= self._is_article[tokens] & self._is_article[last] & (last != PAD)
        return found & ~doubts.isnan()
