"""Opening a caption with its subject's name, and ending it when the model has no more to say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Generic

from torch import Tensor

from lookhere.options import DEFAULT_DECODING, DEFAULT_STEERING
from lookhere.policies import Policy
from lookhere.regions import Cells
from lookhere.results import Caption
from lookhere_services.decoding.captions import Decoder, best_of
from lookhere_services.decoding.rows import Row, Source, StopRule
from lookhere_services.decoding.scoring import score
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.english import is_person, opens_context
from lookhere_services.model import Name, Writing

CONTEXT = Policy("additive", 0.43)  # the map keeps a share of 0.3
# With less, a bystander would be described as the photograph's main figure.
PERSON_CONTEXT = Policy("additive", 3)
_STOP_AFTER_A_NAME = StopRule(least_in_first_phrase=math.log(0.1), least_later=math.log(0.3))
_STOP_UNDER_A_MAP = StopRule(least_later=math.log(0.03))
_SETTINGS = frozenset({"in", "on", "at"})
# What may join one region to the next. "and" claims nothing, so a relation must beat it.
_LINKS = (
    *("and", "next to", "near", "on", "in", "with", "under", "behind", "in front of", "at"),
    *("holding", "riding", "wearing", "sitting on", "eating"),
)


@dataclass(frozen=True, eq=False)
class Subject(Generic[Source]):
    """What a caption is of. `row` has a map for each of the `names`, if there are any.

    A row alone is decoded as it is, in the same batch as the others.
    """

    row: Row[Source]
    names: tuple[Name, ...] = ()
    ends_early: bool = False

    @classmethod
    def of(cls, writing: Writing, row: Row[Source], decoder: Decoder[Source]) -> "Subject[Source]":
        """`row` is the target's, under forcing alone. Raises `InvalidInput`."""
        target, maps = writing.target, []
        for region, name in zip(target.regions, writing.names, strict=False):
            decoder.vocabulary.spoken("name", name.phrase)
            weights: Cells | Tensor | None = name.weights
            if weights is None:
                weights = replace(target, regions=(region,)).weights(writing.size, decoder.grid)
            assert weights is not None
            maps.append(weights)
        row = replace(row, maps=tuple(maps) or row.maps)
        # A caller who wants a least length does not want an early end.
        return cls(row, writing.names, ends_early=row.min_tokens == 1)


def write(decoder: Decoder[Source], subjects: Sequence[Subject[Source]]) -> list[Caption]:
    openings = _openings(decoder, subjects)
    rows, beam_rows = [], {}
    for number, (subject, opening) in enumerate(zip(subjects, openings, strict=True)):
        row = _opened(subject, opening, decoder.vocabulary)
        if not subject.ends_early:
            rows.append(row)
            continue
        rows.append(_ending_early(row, subject))
        if row.candidates > 1:  # alternatives that all ended early would be alike
            beam_rows[number] = row
            rows[-1] = replace(rows[-1], width=1)
    ranked = decoder.captions(rows)

    # Where nothing could be said of the thing itself, its setting usually can.
    bare = [n for n, opening in enumerate(openings) if opening and ranked[n][0].text == opening]
    settings = decoder.vocabulary.among(_SETTINGS)
    retries = [replace(rows[number], first=settings, policy=CONTEXT) for number in bare]
    for number, captions in zip(bare, decoder.captions(retries), strict=True):
        ranked[number] = captions

    for number, others in zip(beam_rows, decoder.captions(list(beam_rows.values())), strict=True):
        best = ranked[number][0]
        ranked[number] = [best, *(other for other in others if other.text != best.text)]
    return [best_of(captions, row.candidates) for captions, row in zip(ranked, rows, strict=True)]


def _opened(subject: Subject[Source], opening: str, vocabulary: Vocabulary) -> Row[Source]:
    """The row that says `opening`, and goes on to the context."""
    row, names = subject.row, subject.names
    if not names:
        return row
    row = replace(row, policy=PERSON_CONTEXT if is_person(names[-1].text) else CONTEXT)
    if row.carry == DEFAULT_STEERING.carry:  # that value is for forcing alone
        row = replace(row, carry=0)
    if row.prefix:
        return row
    return replace(
        row,
        prefix=vocabulary.continuing(opening),
        turns=tuple(vocabulary.continuing(name.noun) for name in names[:-1]),
        first=_context_openers(vocabulary),
        # Only the last name counts, so a tour of several regions is as long as it must be.
        max_tokens=max(row.max_tokens - len(vocabulary.continuing(names[-1].phrase)), 1),
    )


def _ending_early(row: Row[Source], subject: Subject[Source]) -> Row[Source]:
    if not subject.names:  # after a map, the word next best to a repeat is often the answer
        return replace(row, stop=_STOP_UNDER_A_MAP)
    # The usual penalty would hide a repeat, which is the sign that there is no more to say.
    if row.repeat_penalty == DEFAULT_DECODING.repeat_penalty:
        row = replace(row, repeat_penalty=0)
    return replace(row, stop=_STOP_AFTER_A_NAME)


def _openings(decoder: Decoder[Source], subjects: Sequence[Subject[Source]]) -> list[str]:
    """How each caption starts: its things in order, joined as the model finds likeliest."""
    vocabulary, wanted = decoder.vocabulary, []
    for subject in subjects:
        placed = zip(subject.names, subject.row.maps, strict=False)
        for (name, weights), (next_name, next_weights) in pairwise(placed):
            row = replace(
                subject.row,
                prefix=vocabulary.continuing(name.phrase),
                policy=CONTEXT,
                maps=((weights + next_weights) / 2,),
                records_attention=False,
            )
            texts = [f"{link} {next_name.phrase}" for link in _LINKS]
            wanted.append((row, list(map(vocabulary.continuing, texts))))
    links = (_LINKS[scores.index(max(scores))] for scores in score(decoder.stepper_for, wanted))
    openings = []
    for subject in subjects:
        words = [name.phrase for name in subject.names[:1]]
        for name in subject.names[1:]:
            words += [next(links), name.phrase]
        openings.append(" ".join(words))
    return openings


@lru_cache(maxsize=1)
def _context_openers(vocabulary: Vocabulary) -> Tensor:
    return vocabulary.mask(opens_context)
