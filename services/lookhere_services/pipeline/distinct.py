"""Telling apart things that have the same name: by colour if that is plain, else by position."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lookhere.errors import InvalidInput
from lookhere.geometry import bounds
from lookhere.options import Decoding
from lookhere.regions import Box, Mask, Point, Size
from lookhere.results import Caption, Span, TextScore, WordAttention
from lookhere.targets import Target
from lookhere_services.english import COLOURS, is_person, with_article
from lookhere_services.model import Scoring
from lookhere_services.pipeline.finding.searcher import Searcher
from lookhere_services.pipeline.grounding.placing import box_at
from lookhere_services.pipeline.grounding.rivals import (
    ACROSS,
    DOWN,
    LARGEST,
    Rival,
    clear_places,
    place,
    rivals_of,
)
from lookhere_services.pipeline.request import Record, Request

# A colour tells a region apart if it has this share there, and at most that in every other.
_OWN_SHARE, _OTHERS_SHARE = 0.6, 0.15
_LEAST_CHANCE = 0.005
_WORN = r" wearing (?:an? )?{} (?!and )"
_SAME_PLACE = 0.02  # of a side of the image


@dataclass(frozen=True)
class Namesake:
    region: Box | Point | Mask
    caption: Caption
    noun: str  # what the caption calls it
    colours: Sequence[str] = COLOURS  # those that may be said of it


async def tell_apart(request: Request, finder: Searcher | None) -> None:
    """Without a finder and a second look, only the request's own regions are compared."""
    groups: dict[tuple[str, bool], list[Record]] = {}
    for record in request.live:
        if record.asked.distinct and record.caption.name and record.caption.spans:
            [name] = record.names
            looks = bool(finder and request.info.namer) and not record.asked.skip_second_look
            # Nobody could find "an object", and a reader may take any person for "the man".
            if looks and name.said:
                record.caption, looks = replace(record.caption, unique=False), False
            noun = "person" if looks and is_person(name.noun) else name.noun
            groups.setdefault((noun, looks), []).append(record)
    for (noun, looks), records in groups.items():
        group, rivals = list(map(_namesake, records)), None
        if finder and looks:
            group, rivals = await _with_rivals(request, noun, group, finder)
        is_alone = len({each.region for each in group}) == 1 and not rivals
        scores = [] if is_alone else await _colour_scores(request, records, group, rivals)
        captions = told_apart(group, scores, request.size, rivals)
        for record, caption in zip(records, captions, strict=True):
            record.caption = caption


def _namesake(record: Record) -> Namesake:
    [name], thing = record.names, record.asked.thing
    assert thing
    confirmed = [name.attribute.removeprefix("small ")]
    confirmed += [c for c in COLOURS if re.search(_WORN.format(c), record.caption.text)]
    return Namesake(thing, record.caption, name.noun, confirmed if record.is_checked else COLOURS)


async def _with_rivals(
    request: Request, noun: str, group: Sequence[Namesake], finder: Searcher
) -> tuple[list[Namesake], list[Rival]]:
    """The group, each point with its thing's box; and the others of that name in the photo."""
    detections, boxed = await finder.detect(request, [noun]), []
    for each in group:
        found = box_at(each.region, detections, 0) if isinstance(each.region, Point) else None
        boxed.append(replace(each, region=found or each.region))
    known = [_box(each.region, request.size) for each in boxed]
    return boxed, await rivals_of(request, noun, known, detections, finder)


async def _colour_scores(
    request: Request,
    records: Sequence[Record],
    group: Sequence[Namesake],
    rivals: Sequence[Rival] | None,
) -> list[Any]:
    """For each record and then each rival; none if no colour may be said anyway."""
    has_colours = any(set(each.colours) & set(COLOURS) for each in group)
    if not (has_colours and "score" in request.info.abilities):
        return []
    items = [(record, scoring(record.target, record.names[0].noun)) for record in records]
    for rival in rivals or ():
        target = replace(records[0].asked, regions=(rival.box,), avoid=(), name="")
        items.append((Record(target, target, request.whole), scoring(target, group[0].noun)))
    return await request.ask(items)


def scoring(target: Target, name: str) -> Scoring:
    """The name in each of `COLOURS`."""
    texts = (
        f"{with_article(name)} in {with_article(colour)}"
        if is_person(name)
        else with_article(f"{colour} {name}", name)
        for colour in COLOURS
    )
    return Scoring(replace(target, decoding=Decoding(), policy="unlimited"), tuple(texts), False)


def told_apart(
    group: Sequence[Namesake],
    scores: Sequence[Sequence[TextScore] | InvalidInput | None],
    size: Size,
    rivals: Sequence[Rival] | None = None,
) -> list[Caption]:
    """A region that is given twice is one thing, and gets one caption.

    `rivals` are the others of that name in the photo, or None if nobody has looked for them.
    `scores` are for the group and then the rivals, or empty.
    """
    regions = [*(each.region for each in group), *(rival.box for rival in rivals or ())]
    shares: dict[Box | Point | Mask, dict[str, float]] = {region: {} for region in regions}
    shares |= zip(regions, map(_shares, scores), strict=False)
    boxes = {region: _box(region, size) for region in regions}
    doubtful = {rival.box for rival in rivals or () if not rival.is_sure}
    counted = [region for region in boxes if region not in doubtful]
    captions = []
    for each in group:
        others = [region for region in boxes if region != each.region]
        head = _by_colour(each, shares[each.region], [shares[other] for other in others])
        # Only people can be of several names here, and it is people who are counted.
        noun = "person" if rivals is not None and is_person(each.noun) else each.noun
        if others and not head and rivals is not None:
            own, around = boxes[each.region], [boxes[other] for other in others]
            sure = [boxes[other] for other in others if other not in doubtful]
            places = clear_places(own, around, size)
            # An ordinal must hold whether or not the doubtful ones are counted.
            places = [p for p in places if not sure or p in clear_places(own, sure, size)]
            head = _worded(places[0], each.noun, noun) if places else ""
        unique = None if rivals is None else bool(head or not others)
        if not head and len({member.region for member in group}) > 1:
            places = _places([boxes[region] for region in counted], size)
            head = _worded(places[counted.index(each.region)], each.noun, noun)
        caption = _opening_with(head, each.noun, each.caption) if head else each.caption
        captions.append(caption if unique is None else replace(caption, unique=unique))
    return captions


def _by_colour(
    thing: Namesake, own: Mapping[str, float], others: Sequence[Mapping[str, float]]
) -> str:
    for colour, share in own.items():
        is_plain = colour in thing.colours and share >= _OWN_SHARE
        if is_plain and all(other and other[colour] <= _OTHERS_SHARE for other in others):
            noun = thing.noun
            return f"the {noun} in {colour}" if is_person(noun) else f"the {colour} {noun}"
    return ""


def _worded(place: str, noun: str, counted: str) -> str:
    """Not "the second man from the left", if the first is a woman."""
    if place == LARGEST and is_person(noun):  # "the largest woman" would be about her body
        return f"the {noun} in the foreground"
    return place.format(counted if " from the " in place else noun)


def _shares(scores: Sequence[TextScore] | InvalidInput | None) -> dict[str, float]:
    """Empty if the model would not speak of colour here."""
    if scores is None or isinstance(scores, InvalidInput):
        return {}
    chances = [math.exp(each.log_probability) for each in scores]
    if (total := sum(chances)) < _LEAST_CHANCE:
        return {}
    return {colour: chance / total for colour, chance in zip(COLOURS, chances, strict=True)}


def _box(region: Box | Point | Mask, size: Size) -> Box:
    return (
        Box(region.x - 0.5, region.y - 0.5, 1, 1)
        if isinstance(region, Point)
        else bounds(region, size)
    )


def _places(boxes: Sequence[Box], size: Size) -> list[str]:
    """For each box, a phrase with {} for the name."""
    across = [(box.x + box.width / 2) / size[0] for box in boxes]
    down = [(box.y + box.height / 2) / size[1] for box in boxes]
    spreads = max(across) - min(across), max(down) - min(down)
    if len(boxes) == 2 and max(spreads) < _SAME_PLACE:
        first, second = (box.width * box.height for box in boxes)
        return ["the smaller {}", "the larger {}"][:: 1 if first <= second else -1]
    # People say left and right sooner than top and bottom.
    centres, words = (across, ACROSS) if 2 * spreads[0] >= spreads[1] else (down, DOWN)
    order = sorted(range(len(boxes)), key=lambda at: (centres[at], at))
    return [place(order.index(at), len(boxes), words) for at in range(len(boxes))]


def _opening_with(head: str, noun: str, caption: Caption) -> Caption:
    """`head` in place of the words that name the region."""
    old, rest = caption.text[: caption.spans[0].end], caption.text[caption.spans[0].end :]
    if is_person(noun) and " in " in head and rest.startswith((" in ", " wearing ")):
        rest = ""  # it would speak of the same clothes again
    words = caption.words
    if words:
        named = len(old.split())
        new = (WordAttention(word, words[named - 1].attention) for word in head.split())
        words = (*new, *(words[named:] if rest else ()))
    joint = "," if rest and not head.endswith(noun) else ""
    return replace(
        caption,
        text=f"{head}{joint}{rest}",
        words=words,
        spans=(Span(0, 0, len(head), caption.name),),
    )
