"""The step that writes a caption under the `named` policy from what both models agree on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lookhere.errors import InvalidInput
from lookhere.geometry import bounds
from lookhere.regions import AttentionMap, Point, Size
from lookhere.results import SURE, Caption
from lookhere_services.english import MATERIALS, is_person
from lookhere_services.model import Name, Proposals, Proposing
from lookhere_services.pipeline import naming, writing
from lookhere_services.pipeline.checking import maps, sentences
from lookhere_services.pipeline.checking.attributes import colour_or_material, plain_colour
from lookhere_services.pipeline.checking.composing import choices, composed
from lookhere_services.pipeline.checking.evidence import Evidence, Sightings, gather, in_photo
from lookhere_services.pipeline.checking.judging import Judge, plain_kind
from lookhere_services.pipeline.checking.phrases import Claim, quantifier_for, read_claim
from lookhere_services.pipeline.request import Record, Request, succeeded
from lookhere_services.pipeline.second_look.namer import SecondLook
from lookhere_services.pipeline.second_look.nouns import Nouns
from lookhere_services.serving.threads import off_loop

_UNKNOWN = "object"
_SMALL = 0.12  # a thing's longer side, as a share of the photo's
_AT_ONCE = 16  # records whose evidence is held, at about 1 MB each


def can_check(record: Record) -> bool:
    """A caller who gives an instruction or a least length wants the captioner's own text."""
    decoding = record.asked.decoding
    wants_own_text = decoding.instruction.strip() or decoding.min_tokens != 1
    if decoding.prefix and not record.names:  # where its subject ends is not known
        return False
    return record.is_named and not (wants_own_text or record.asked.skip_second_look)


async def write_checked(request: Request, records: Sequence[Record], namer: SecondLook) -> None:
    _begin(records, namer.viewer.lexicon.nouns)
    await _write_tours(request, [record for record in records if len(record.names) > 1])
    await _write_sentences(request, [record for record in records if not record.names], namer)
    await _write_things(request, [record for record in records if len(record.names) == 1], namer)


def _begin(records: Sequence[Record], nouns: Nouns) -> None:
    for record in records:
        record.is_checked = True
        record.names = tuple(_as_said(name, nouns) for name in record.names)


async def _write_things(request: Request, records: Sequence[Record], namer: SecondLook) -> None:
    viewer, nouns = namer.viewer, namer.viewer.lexicon.nouns
    for start in range(0, len(records), _AT_ONCE):
        part = records[start : start + _AT_ONCE]
        evidence = dict(zip(part, await gather(request, part, viewer), strict=True))
        for record, proposals in await _proposals(request, part, nouns):
            found = evidence[record]
            if found is None:
                record.notes.append("not checked, so only named: that needs the file, not its key")
            record.caption = await off_loop(_caption, record, proposals, found, nouns, request)


def _as_said(name: Name, nouns: Nouns) -> Name:
    """With no colour that is unchecked, and with no name that is unsure."""
    if name.confidence is not None and name.confidence < SURE:
        return replace(name, attribute="", said=_UNKNOWN)
    return replace(name, attribute="", quantifier=quantifier_for(name.text, nouns))


async def _write_tours(request: Request, records: Sequence[Record]) -> None:
    """A tour ends with its last name."""
    await writing.write(request, records)
    for record in records:
        if record.caption.spans:
            text = record.caption.text[: record.caption.spans[-1].end]
            words = record.caption.words[: len(text.split())]
            record.caption = replace(record.caption, text=text, words=words, cut_off=False)


async def _write_sentences(request: Request, records: Sequence[Record], namer: SecondLook) -> None:
    """Without one thing to start from, the captioner's own sentence is cut back to what is seen."""
    await writing.write(request, records)
    nouns, records = namer.viewer.lexicon.nouns, [r for r in records if r.error is None]
    spots = await _hot_spots(request, records, namer)
    for record in records:
        seen = await in_photo(request, namer.viewer, record.asked)
        if seen is None:
            record.is_checked = False
            record.notes.append("not checked: that needs the file, not its key")
            continue
        spot = spots.get(record)
        [close] = await gather(request, [spot], namer.viewer) if spot else [None]
        if close:
            seen = Sightings.together(seen, close.inside, close.around)
        kept: dict[str, Caption] = {}
        for caption in (record.caption, *record.caption.alternatives):
            cut = await off_loop(sentences.checked, caption, seen, nouns)
            if spot and close:
                most_words = record.asked.decoding.max_tokens or 0
                cut = await off_loop(maps.joined, spot.caption, cut, nouns, most_words)
            if cut.text:
                kept.setdefault(cut.text, cut)
        if kept:
            best, *others = kept.values()
            record.caption = replace(best, alternatives=tuple(others))
            continue
        # Not even its subject is there, so the second look says what is.
        for _, name in succeeded([record], await namer.name(request, [record])):
            record.caption = sentences.reworded(record.caption, _as_said(name, nouns).phrase)


async def _hot_spots(
    request: Request, records: Sequence[Record], namer: SecondLook
) -> dict[Record, Record]:
    """For each record of one map, another that has the caption of the thing at its hot spot."""
    found = await off_loop(lambda: {r: maps.at_hot_spot(r, request.size) for r in records})
    spots = {record: spot for record, spot in found.items() if spot}
    await naming.name(request, list(spots.values()), namer)
    named = [spot for spot in spots.values() if spot.error is None]
    _begin(named, namer.viewer.lexicon.nouns)
    await _write_things(request, named, namer)
    return {record: spot for record, spot in spots.items() if spot.error is None}


async def _proposals(
    request: Request, records: Sequence[Record], nouns: Nouns
) -> list[tuple[Record, Proposals]]:
    items = []
    for record in records:
        [name], size = record.names, record.image.features.size
        noun = nouns.find(name.text)
        person = is_person(name.text) if noun is None else "person" in nouns[noun].flags
        # Even an unsure guess leads the captioner to the right setting more than "object" does.
        guess = replace(name, said="")
        items.append((record, Proposing(record.target, (guess,), size, person, not name.said)))
    found = await request.ask(items)
    for at, (record, result) in enumerate(zip(records, found, strict=True)):
        # A user's noun may be one that the captioner cannot read. It is still the name.
        if isinstance(result, InvalidInput) and result.field == "name" and not record.asked.name:
            found[at] = Proposals({}, ())
    return succeeded(records, found)


def _caption(
    record: Record, proposals: Proposals, evidence: Evidence | None, nouns: Nouns, request: Request
) -> Caption:
    [name], decoding = record.names, record.asked.decoding
    details: list[Claim] = []
    settings: list[Claim] = []
    if evidence:
        noun = nouns.find(name.text)
        claims = list(filter(None, (read_claim(p, nouns) for p in proposals.continuations)))
        looks = proposals.attributes, evidence.inside.attributes[0], name.text
        attribute = colour_or_material(*looks)
        is_of_a_body = noun is not None and nouns[noun].kind in ("person", "body part")
        if not (attribute or is_of_a_body or name.said):
            attribute = plain_colour(*looks)
        judge = Judge(nouns, noun, evidence, is_sure=not name.said)
        details, settings = judge.details(claims), judge.settings(claims)
        if name.said:
            said = plain_kind(name, evidence, nouns) or name.said
            # Both models read a material largely off the name, which is in doubt.
            attribute = "" if attribute in MATERIALS else attribute
            name = replace(name, said=said, quantifier=quantifier_for(said, nouns))
        if name.said == _UNKNOWN and _is_small(record, request.size):
            attribute = f"small {attribute}".strip()
        if not (record.asked.name or is_person(name.noun)):  # a caller's name stands as it is
            name = replace(name, attribute=attribute)
    record.names = (name,)
    caption = composed(
        decoding.prefix.strip() or name.phrase,
        choices(details, settings),
        nouns,
        decoding.max_tokens or 0,
        decoding.candidates or 1,
        _attention(record, request) if record.asked.return_attention else None,
    )
    return writing.with_names(caption, record.names)


def _is_small(record: Record, size: Size) -> bool:
    thing = record.asked.thing
    if thing is None or isinstance(thing, Point):
        return False
    return max(bounds(thing, size).xywh[2:]) < _SMALL * max(size)


def _attention(record: Record, request: Request) -> AttentionMap:
    """Where the name was read from."""
    seen = record.names[0].weights
    if seen is None:
        weights = record.target.weights(record.image.features.size, request.info.grid)
        assert weights is not None
    else:
        weights = seen.cpu().numpy()
    return AttentionMap(weights / np.sum(weights))
