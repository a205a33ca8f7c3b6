"""The other things of a name in a photo, and where one thing stands among them."""

from collections.abc import Sequence
from dataclasses import dataclass

from lookhere.geometry import iou, share_inside
from lookhere.regions import Box, Size
from lookhere_services.detecting import SAME_THING, Detections
from lookhere_services.pipeline.finding.searcher import Searcher
from lookhere_services.pipeline.grounding.placing import LEAST_LOGIT
from lookhere_services.pipeline.request import Photo

_CANDIDATES, _MOST_CHECKED = 30, 8
# The finder's score of a thing that is counted, and of one that a reader might take for one.
_SURE, _POSSIBLE = 0.3, 0.08
_WITHIN = 0.8  # of a box lies in another
_PIECE = 0.25  # of a thing's area; a smaller box inside it may be another thing, further away
_MUCH_LARGER = 3
# Between two centres, for anyone to agree on their order: a share of the narrower box's side,
# and of the photo's.
_APART, _LEAST_APART = 0.4, 0.03
_MOST_COUNTED = 5
ORDINALS = ("second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
LARGEST = "the largest {}"
ACROSS = ("on the left", "on the right", "left", "right")
DOWN = ("at the top", "at the bottom", "top", "bottom")


@dataclass(frozen=True)
class Rival:
    box: Box
    is_sure: bool


async def rivals_of(
    photo: Photo, noun: str, known: Sequence[Box], detections: Detections, finder: Searcher
) -> list[Rival]:
    """The things of that name but those `known`. `detections` are for that noun alone."""
    boxes: list[Box] = []
    for index in detections.best(0, _CANDIDATES):
        box = detections.box(index)
        is_new = not any(_is_on(box, other) for other in (*known, *boxes))
        if is_new and detections.logits[0, index] >= LEAST_LOGIT:
            boxes.append(box)
    scores = await finder.check(photo, [(noun, box) for box in boxes[:_MOST_CHECKED]])
    rivals = [
        Rival(box, score >= _SURE)
        for box, score in zip(boxes, scores, strict=False)
        if score >= _POSSIBLE
    ]
    if len(rivals) == _MOST_CHECKED:  # it is a crowd, so the rest may well be more of it
        rivals += [Rival(box, False) for box in boxes[_MOST_CHECKED:]]
    return rivals


def _is_on(box: Box, thing: Box) -> bool:
    """On the same thing, on much of it, or around it and its neighbours."""
    is_piece = share_inside(box, thing) > _WITHIN and share_inside(thing, box) > _PIECE
    is_around = share_inside(thing, box) > _WITHIN and share_inside(box, thing) > _PIECE
    return iou(box, thing) > SAME_THING or is_piece or is_around


def clear_places(own: Box, others: Sequence[Box], size: Size) -> list[str]:
    """The phrases that plainly fit `own` alone, the most natural first. Each has {} for a name."""
    gaps = [[_gap(own, other, size, axis) for other in others] for axis in (0, 1)]
    ends, counted = [], []
    for along, words in zip(gaps, (ACROSS, DOWN), strict=True):
        if all(abs(gap) >= 1 for gap in along):
            rank, count = sum(gap < 0 for gap in along), len(others) + 1
            if rank in (0, count - 1):
                ends.append(place(rank, count, words))
            elif count <= _MOST_COUNTED and words == ACROSS:
                counted.append(place(rank, count, words))
    largest = max(other.width * other.height for other in others)
    if own.width * own.height < _MUCH_LARGER * largest:
        return ends + counted
    return [LARGEST, *ends, *counted]


def _gap(own: Box, other: Box, size: Size, axis: int) -> float:
    """From one centre to the other's, in units of the least that is plain to see."""
    (start, length), (other_start, other_length) = own.xywh[axis::2], other.xywh[axis::2]
    least = max(_APART * min(length, other_length), _LEAST_APART * size[axis])
    return (other_start + other_length / 2 - start - length / 2) / least


def place(rank: int, count: int, words: Sequence[str]) -> str:
    is_late = rank > (count - 1) / 2
    steps = count - 1 - rank if is_late else rank
    if steps == 0:
        return f"the {{}} {words[is_late]}"
    if count == 3:
        return "the {} in the middle"
    if steps > len(ORDINALS):
        return f"{{}} number {steps + 1} from the {words[2 + is_late]}"
    return f"the {ORDINALS[steps - 1]} {{}} from the {words[2 + is_late]}"
