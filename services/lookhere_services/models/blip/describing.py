"""Name, then describe: a caption is built on its subject's name, and ends when it runs dry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from torch import Tensor

from lookhere.english import is_person, opens_context
from lookhere.policies import Policy
from lookhere.results import Caption, Span
from lookhere_services.decoding.captions import Decoder, best_of
from lookhere_services.decoding.rows import Row
from lookhere_services.decoding.scoring import score
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.models.blip.adapter import Focus
from lookhere_services.models.blip.memory import ImageMemory
from lookhere_services.models.blip.naming import Namer, Naming

_CONTEXT = Policy("additive", 0.43)  # the map keeps a share of 0.3
# Less would give a bystander the part of the person that the photograph is about.
_PERSON_CONTEXT = Policy("additive", 3)
_DOUBT = math.log(0.1), math.log(0.3)
_MAP_DOUBT = -math.inf, math.log(0.03)
_SETTINGS = frozenset({"in", "on", "at"})
# What may join one region to the next. "and" claims nothing, so a relation must beat it.
_LINKS = (
    *("and", "next to", "near", "on", "in", "with", "under", "behind", "in front of", "at"),
    *("holding", "riding", "wearing", "sitting on", "eating"),
)


@dataclass(frozen=True, eq=False)
class Subject:
    """A checked target. `row` is forcing alone; `focuses` are the things to be named first."""

    row: Row[ImageMemory]
    candidates: int
    is_named: bool
    focuses: tuple[Focus, ...]


def describe(
    subjects: Sequence[Subject], decoder: Decoder[ImageMemory], namer: Namer | None
) -> list[Caption]:
    found = iter(namer([f for each in subjects for f in each.focuses]) if namer else ())
    namings = [[next(found) for _ in subject.focuses] for subject in subjects]
    heads = _heads(subjects, namings, decoder)
    groups = [
        _rows(*each, decoder.vocabulary) for each in zip(subjects, namings, heads, strict=True)
    ]
    decoded = iter(decoder.captions([row for rows in groups for row in rows]))
    results = [[next(decoded) for _ in rows] for rows in groups]
    # Where nothing could be said of the thing itself, its setting usually can.
    bare = [at for at, head in enumerate(heads) if head and results[at][0][0].text == head]
    settings = decoder.vocabulary.among(_SETTINGS)
    again = [replace(groups[at][0], first=settings, policy=_CONTEXT) for at in bare]
    for at, ranked in zip(bare, decoder.captions(again), strict=True):
        results[at][0] = ranked
    captions = []
    for subject, named, (ranked, *others) in zip(subjects, namings, results, strict=True):
        if others:
            ranked = ranked[:1] + [each for each in others[0] if each.text != ranked[0].text]
        captions.append(best_of([_with_names(each, named) for each in ranked], subject.candidates))
    return captions


def _rows(
    subject: Subject, namings: Sequence[Naming], head: str, vocabulary: Vocabulary
) -> list[Row[ImageMemory]]:
    """The caption's row; and one for its alternatives, which ending early would make alike."""
    row = subject.row
    if not subject.is_named:
        return [row]
    if namings:
        row = replace(row, maps=tuple(each.weights for each in namings), carry=0)
        row = replace(row, policy=_PERSON_CONTEXT if is_person(namings[-1].name) else _CONTEXT)
    if namings and not row.prefix:
        prefix = tuple(vocabulary.encode(head))
        row = replace(
            row,
            prefix=prefix,
            turns=tuple(tuple(vocabulary.encode(each.name)) for each in namings[:-1]),
            first=_context_openers(vocabulary),
            # A tour of several regions is as long as it must be.
            max_tokens=max(row.max_tokens - len(vocabulary.encode(namings[-1].phrase)), 1),
        )
    if row.min_tokens > 1:  # the caller wants length, so it may not end early
        return [row]
    # After a map the next best word is often the answer, so there a repeat is only penalised.
    ending = (
        replace(row, repeat_penalty=0, doubt=_DOUBT) if namings else replace(row, doubt=_MAP_DOUBT)
    )
    return [replace(ending, width=1), row] if subject.candidates > 1 else [ending]


def _heads(
    subjects: Sequence[Subject], namings: Sequence[Sequence[Naming]], decoder: Decoder[ImageMemory]
) -> list[str]:
    """How each caption starts: its things in order, joined as the frozen model finds likeliest."""
    encode = decoder.vocabulary.encode
    wanted = [
        (
            replace(
                subject.row,
                prefix=tuple(encode(one.phrase)),
                policy=_CONTEXT,
                maps=((one.weights + other.weights) / 2,),
                records_attention=False,
            ),
            [tuple(encode(f"{link} {other.phrase}")) for link in _LINKS],
        )
        for subject, named in zip(subjects, namings, strict=True)
        for one, other in pairwise(named)
    ]
    links = (_LINKS[each.index(max(each))] for each in score(decoder.stepper_for, wanted))
    return [
        " ".join(f"{next(links)} {n.phrase}" if at else n.phrase for at, n in enumerate(named))
        for named in namings
    ]


def _with_names(caption: Caption, namings: Sequence[Naming]) -> Caption:
    spans, start = [], 0
    for region, naming in enumerate(namings):
        if (found := caption.text.find(naming.phrase, start)) >= 0:  # a prefix may leave it out
            start = found + len(naming.phrase)
            spans.append(Span(region, found, start, naming.name))
    log_probability = caption.log_probability + sum(each.log_probability for each in namings)
    caption = replace(caption, spans=tuple(spans), log_probability=log_probability)
    if len(namings) != 1:
        return caption
    [only] = namings
    return replace(
        caption,
        name=only.name,
        name_confidence=only.confidence,
        name_alternatives=only.alternatives,
    )


@lru_cache(maxsize=1)
def _context_openers(vocabulary: Vocabulary) -> Tensor:
    return vocabulary.mask(opens_context)
