"""From a step's log-probabilities to its choices. Filters change the choice, never those.

All of it is pure, and no shape or branch depends on a tensor's values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lookhere_services.decoding.rows import PAD, Row
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.english import ARTICLES

_FIRST_PHRASE_STEPS = 4
_GATHERING_STEPS = 4
_FIRST_BONUS_STEP = 3  # the subject is the model's own choice
_LIKELY = math.log(0.005)  # a word's bonus is how far its log-probability once rose above this
_CONTENDERS = 48  # words that may get their bonus at one step; far more than any search takes


@dataclass(frozen=True)
class Progress:
    """The live hypotheses at one step; each tensor's first axis is theirs, but for `step`."""

    step: Tensor  # (1,), and 1 for the first generated token
    rows: Tensor  # the row that each belongs to
    said: Tensor  # its prefix and generated tokens, padded on the left
    strengths: Tensor
    log_probabilities: Tensor
    bonuses: Tensor | None  # (hypotheses, vocabulary), as the last step left them
    vocabulary: Vocabulary
    same_word: float | None  # the cosine above which two embeddings are synonyms

    @cached_property
    def said_families(self) -> Tensor:
        return self.vocabulary.families[self.said] * (self.said != PAD)

    @cached_property
    def repeats(self) -> Tensor:
        """(hypotheses, many): the content words whose stem has been said, and fillers.

        A list is far shorter than a mask of the vocabulary. It may name a token twice.
        """
        return self.vocabulary.relatives[self.said_families].flatten(1)


class Rules(NamedTuple):
    """What rows ask of the choice, a line for each. What none of them asks for is None."""

    barred: Tensor  # bool (2, rows or 1, vocabulary): as the first token, and later
    min_tokens: Tensor
    penalties: Tensor | None  # on lists and on repeats
    carry: Tensor | None
    stops: Tensor | None  # each row's `StopRule`, or NaNs if it has none

    @classmethod
    def of(cls, rows: Sequence[Row[Any]], vocabulary: Vocabulary) -> "Rules":
        def table(lines: Sequence[Sequence[float]]) -> Tensor:
            return torch.tensor(lines).to(vocabulary.embeddings.device, non_blocking=True)

        free = ~vocabulary.banned
        masks = [row.first for row in rows] + [row.later for row in rows]
        if all(mask is None for mask in masks):
            masks = [None, None]
        allowed = torch.stack([free if mask is None else mask for mask in masks])
        penalties = [(row.list_penalty, row.repeat_penalty) for row in rows]
        carries = any(row.carry and row.maps for row in rows)
        stops = [row.stop or (math.nan, math.nan) for row in rows]
        return cls(
            ~allowed.unflatten(0, (2, -1)),
            table([[row.min_tokens] for row in rows]),
            table(penalties).float() if any(map(any, penalties)) else None,
            table([[row.carry] for row in rows]).float() if carries else None,
            table(stops).float() if any(row.stop for row in rows) else None,
        )


def choices(rules: Rules, progress: Progress, count: int) -> tuple[Tensor, Tensor | None]:
    """Each hypothesis's best tokens, and the next step's bonuses.

    The first is (hypotheses, count, 4): the token, its score, its log-probability, and 1 if it
    would interrupt the text.
    """
    vocabulary, rows, own = progress.vocabulary, progress.rows, progress.log_probabilities
    lines = rows if rules.barred.shape[1] > 1 else torch.zeros_like(progress.step)
    scores = own.masked_fill(rules.barred[(progress.step > 1).long(), lines], -torch.inf)
    bonuses = None
    if rules.carry is not None:
        if progress.bonuses is not None:
            _add_bonuses(scores, progress.bonuses, progress)
        bonuses = _gathered(rules.carry[rows], progress)
    if rules.penalties is not None:
        scores[:, vocabulary.list_marks] -= rules.penalties[rows, :1]
        repeats = progress.repeats
        penalties = rules.penalties[rows, 1:] * (vocabulary.families[repeats] > 0)
        scores.scatter_(1, repeats, scores.gather(1, repeats) - penalties)
    too_soon = progress.step <= rules.min_tokens[rows, 0]
    for end in vocabulary.ends:
        scores[:, end].masked_fill_(too_soon, -torch.inf)
    count = min(count, scores.shape[1])
    best_scores, best = scores.max(-1, keepdim=True) if count == 1 else scores.topk(count)
    stops = torch.zeros_like(best, dtype=torch.bool)
    if rules.stops is not None:
        stops = _interrupts(best, rules.stops[rows], progress)
    return torch.stack([best, best_scores, own.gather(1, best), stops], dim=-1), bonuses


def _gathered(weights: Tensor, progress: Progress) -> Tensor:
    """Bonuses, which carry the words that a map brought to mind into the rest of the caption.

    A box often holds several things, such as a cat on a chair. The first steps give each some
    chance, but only one is said, and the sentence then drifts to the rest of the scene.
    """
    found = (progress.log_probabilities - _LIKELY).clamp_(min=0)
    found *= weights * progress.strengths[:, None] * (progress.step <= _GATHERING_STEPS)
    found *= progress.vocabulary.families > 0
    return found if progress.bonuses is None else found.maximum(progress.bonuses)


def _add_bonuses(scores: Tensor, bonuses: Tensor, progress: Progress) -> None:
    """Only where the model is about to name something, and not as in "a bicycle next to a bike"."""
    vocabulary = progress.vocabulary
    # Anywhere else a bonus would push an article out, or run two nouns together.
    is_due = vocabulary.is_link[progress.said[:, -1]] & (progress.step >= _FIRST_BONUS_STEP)
    is_due &= vocabulary.families[scores.argmax(1)] > 0
    due = (bonuses * is_due[:, None].float()).scatter_(1, progress.repeats, 0)
    words = (scores + due).topk(min(_CONTENDERS, scores.shape[1])).indices
    due = due.gather(1, words)
    if progress.same_word is not None:
        cosines = vocabulary.directions(progress.said) @ vocabulary.directions(words).mT
        due *= ~((cosines > progress.same_word) & (progress.said_families[..., None] > 0)).any(1)
    scores.scatter_add_(1, words, due)


def _interrupts(tokens: Tensor, stop_rules: Tensor, progress: Progress) -> Tensor:
    """The candidates at which a text should end, since it has nothing true to add.

    Forbidding a repeat would make the model say something false in its place.
    """
    least = torch.where(progress.step > _FIRST_PHRASE_STEPS, stop_rules[:, 1:], stop_rules[:, :1])
    last, is_article = progress.said[:, -1:], progress.vocabulary.among(ARTICLES)
    families = progress.vocabulary.families[tokens]
    is_repeat = (families[..., None] == progress.said_families[:, None]).any(-1)
    found = (families > 0) & (is_repeat | (progress.log_probabilities.gather(1, tokens) < least))
    found |= tokens == last
    found |= is_article[tokens] & is_article[last] & (last != PAD)
    return found & ~least.isnan()
