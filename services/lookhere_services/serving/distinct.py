"""Telling apart regions that have the same name: by colour if that is plain, else by position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lookhere.english import COLOURS, is_person, with_article
from lookhere.errors import InvalidInput
from lookhere.geometry import bounds
from lookhere.regions import Box, Mask, Point, Size
from lookhere.results import Caption, Span, TextScore, WordAttention
from lookhere.targets import Decoding, Target
from lookhere_services.model import Scoring

# A colour tells a region apart if it has this share there, and at most that in every other.
_OWN_SHARE, _OTHERS_SHARE = 0.6, 0.15
_LEAST_CHANCE = 0.005
_ORDINALS = ("second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_ACROSS = ("on the left", "on the right", "left", "right")
_DOWN = ("at the top", "at the bottom", "top", "bottom")
_SAME_PLACE = 0.02  # of a side of the image


@dataclass(frozen=True)
class Namesake:
    region: Box | Point | Mask
    caption: Caption


def namesakes(
    targets: Sequence[Target | InvalidInput], results: Sequence[Caption | InvalidInput]
) -> list[dict[int, Namesake]]:
    """Groups of `distinct` targets with one name, by their place in the request."""
    groups: dict[str, dict[int, Namesake]] = {}
    for at, (target, result) in enumerate(zip(targets, results, strict=True)):
        # A caller's prefix stands as it was given.
        is_wanted = isinstance(target, Target) and target.distinct and not target.decoding.prefix
        thing = target.thing if isinstance(target, Target) and is_wanted else None
        if thing and isinstance(result, Caption) and result.name and result.spans:
            groups.setdefault(result.name, {})[at] = Namesake(thing, result)
    return [g for g in groups.values() if len({each.region for each in g.values()}) > 1]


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
) -> list[Caption]:
    """A region that is given twice is one thing, and gets one caption."""
    shares = {each.region: _shares(found) for each, found in zip(group, scores, strict=True)}
    places = dict(
        zip(shares, _places([_box(region, size) for region in shares], size), strict=True)
    )
    captions = []
    for each in group:
        name, others = each.caption.name, [s for r, s in shares.items() if r != each.region]
        colours = (
            colour
            for colour, share in shares[each.region].items()
            if share >= _OWN_SHARE and all(s and s[colour] <= _OTHERS_SHARE for s in others)
        )
        if colour := next(colours, None):
            head = f"the {name} in {colour}" if is_person(name) else f"the {colour} {name}"
        else:
            head = places[each.region].format(name)
        captions.append(_opening_with(head, each.caption))
    return captions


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
    centres, words = (across, _ACROSS) if 2 * spreads[0] >= spreads[1] else (down, _DOWN)
    order = sorted(range(len(boxes)), key=lambda at: (centres[at], at))
    return [_place(order.index(at), len(boxes), words) for at in range(len(boxes))]


def _place(rank: int, count: int, words: Sequence[str]) -> str:
    is_late = rank > (count - 1) / 2
    steps = count - 1 - rank if is_late else rank
    if steps == 0:
        return f"the {{}} {words[is_late]}"
    if count == 3:
        return "the {} in the middle"
    if steps > len(_ORDINALS):
        return f"{{}} number {steps + 1} from the {words[2 + is_late]}"
    return f"the {_ORDINALS[steps - 1]} {{}} from the {words[2 + is_late]}"


def _opening_with(head: str, caption: Caption) -> Caption:
    """`head` in place of the words that name the region."""
    old, rest = caption.text[: caption.spans[0].end], caption.text[caption.spans[0].end :]
    if is_person(caption.name) and " in " in head and rest.startswith((" in ", " wearing ")):
        rest = ""  # it would speak of the same clothes again
    words = caption.words
    if words:
        named = len(old.split())
        new = (WordAttention(word, words[named - 1].attention) for word in head.split())
        words = (*new, *(words[named:] if rest else ()))
    joint = "," if rest and not head.endswith(caption.name) else ""
    return replace(
        caption,
        text=f"{head}{joint}{rest}",
        words=words,
        spans=(Span(0, 0, len(head), caption.name),),
    )
