"""What a captioner would say of a named thing, as proposals for a second model to check."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Generic

import torch
from torch import Tensor

from lookhere.errors import InvalidInput
from lookhere.options import DEFAULT_DECODING
from lookhere.policies import Policy
from lookhere_services.decoding.captions import Decoder
from lookhere_services.decoding.hypotheses import Hypothesis
from lookhere_services.decoding.opening import CONTEXT, PERSON_CONTEXT, Subject
from lookhere_services.decoding.rows import Row, Source, Tokens
from lookhere_services.decoding.scoring import score
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.english import ATTRIBUTES, opens_context, with_article
from lookhere_services.model import Proposals, Proposing, Word, Writing

_DETAILS = frozenset({"with", "of", "filled"})
_DETAILS_OF_A_PERSON = frozenset({"wearing", "with", "holding"})
_LONGEST_SETTING = 7  # tokens, as in "sitting on top of a wooden table"
_LONGEST_DETAIL = 5  # as in "wearing a blue baseball cap"
_LEAST_FIRST_WORD = math.log(0.02)
_LEAST_ATTRIBUTE = math.log(0.0003)


@dataclass(frozen=True, eq=False)
class Proposer(Generic[Source]):
    """A checked `Proposing`."""

    subject: Subject[Source]
    asked: Proposing


def checked_writing(
    writing: Writing, row: Row[Source], decoder: Decoder[Source]
) -> Subject[Source] | Proposer[Source]:
    """`row` is the target's, under forcing alone. Raises `InvalidInput`."""
    subject = Subject.of(writing, row, decoder)
    return Proposer(subject, writing) if isinstance(writing, Proposing) else subject


def propose(decoder: Decoder[Source], batch: Sequence[Proposer[Source]]) -> list[Proposals]:
    rows = [_rows(proposer, decoder.vocabulary) for proposer in batch]
    decoded = iter(decoder.search([row for own in rows for row in own]))
    proposals = []
    for own, attributes in zip(rows, _attributes(decoder, batch), strict=True):
        continuations = [_words(decoder, row, found) for row in own for found in next(decoded)]
        proposals.append(Proposals(attributes, tuple(continuations)))
    return proposals


def _rows(proposer: Proposer[Source], vocabulary: Vocabulary) -> list[Row[Source]]:
    """Each goes on greedily from several first words, which share one reading of the prompt."""
    row, [name], is_person = proposer.subject.row, proposer.subject.names, proposer.asked.is_person
    setting = replace(
        row,
        prefix=row.prefix or vocabulary.continuing(name.phrase),
        policy=PERSON_CONTEXT if is_person else CONTEXT,
        first=_setting_openers(vocabulary),
        width=max(3, 2 * row.candidates),
        branching=_LEAST_FIRST_WORD,
        max_tokens=_LONGEST_SETTING,
        carry=0,
        repeat_penalty=DEFAULT_DECODING.repeat_penalty or 0,
    )
    if not proposer.asked.wants_details:
        return [setting]
    detail = replace(
        setting,
        policy=PERSON_CONTEXT,
        first=vocabulary.among(_DETAILS_OF_A_PERSON if is_person else _DETAILS),
        width=2,
        max_tokens=_LONGEST_DETAIL,
    )
    return [setting, detail]


def _words(decoder: Decoder[Source], row: Row[Source], found: Hypothesis) -> tuple[Word, ...]:
    start = len(row.prefix)
    words = []
    for text, tokens in decoder.vocabulary.words(found.said[start:]):
        attention = None
        if row.records_attention:
            attention = decoder.map_of(torch.stack(found.attention[start:][tokens]).mean(0).cpu())
        words.append(Word(text, sum(found.log_probabilities[start:][tokens]), attention))
    return tuple(words)


def _attributes(
    decoder: Decoder[Source], batch: Sequence[Proposer[Source]]
) -> list[dict[str, float]]:
    """The probability that the caption opens with each colour or material before the name."""
    phrases: list[dict[str, Tokens]] = []
    wanted = []
    for proposer in batch:
        row, [name] = proposer.subject.row, proposer.subject.names
        phrases.append({})
        if proposer.asked.is_person or row.prefix:
            continue
        for attribute in ATTRIBUTES:
            phrase = with_article(f"{attribute} {name.text}")
            with suppress(InvalidInput):  # a small vocabulary may lack the word
                phrases[-1][attribute] = decoder.vocabulary.spoken("name", phrase)
        if phrases[-1]:
            row = replace(row, policy=Policy("unlimited"), records_attention=False)
            wanted.append((row, list(phrases[-1].values())))
    scores = iter(score(decoder.stepper_for, wanted, _LEAST_ATTRIBUTE))
    return [
        dict(zip(own, map(math.exp, next(scores)), strict=True)) if own else {} for own in phrases
    ]


@lru_cache(maxsize=1)
def _setting_openers(vocabulary: Vocabulary) -> Tensor:
    return vocabulary.mask(
        lambda word: opens_context(word) and word not in _DETAILS | _DETAILS_OF_A_PERSON
    )
