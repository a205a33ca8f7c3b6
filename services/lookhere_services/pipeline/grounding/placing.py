"""Which of the finder's boxes a mention means. It runs no model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lookhere.geometry import box_coverage, iou, share_inside
from lookhere.regions import AttentionMap, Box, Point, Size
from lookhere_services.detecting import Detections
from lookhere_services.pipeline.grounding.mentions import NUMBERS, Mention

_CANDIDATES = 12
# The detector's least logits: for any box to be considered; for a thing's, unless it is scenery or
# worn, which score low; and for each further box of a plural.
LEAST_LOGIT, _OF_A_THING, _OF_ANOTHER = -3.0, -2.0, -1.0
_MOST_OF_A_PLURAL = 8
_ATTENTION = 3.0  # logits for a box that has all of a word's attention
_SAME_BOX = 0.8  # IoU
_MARGIN = 0.1  # of a subject's sides; what touches it may lie this far outside its box
# How much of a thing's box must lie in its subject's, by the last word that links them.
_LEAST_INSIDE = {
    **dict.fromkeys(("wearing", "of"), 0.7),
    **dict.fromkeys(("with", "holding", "carrying", "riding", "on", "in", "at"), 1e-3),
}


def boxes_for(
    mention: Mention,
    detections: Detections,
    text: int,
    attention: AttentionMap | None,
    subject: Box | None,
    size: Size,
    scores_low: bool = False,
) -> list[Box]:
    """`text` is its row of `detections`, and `subject` the thing that it is said of."""
    scored, least = [], LEAST_LOGIT if scores_low else _OF_A_THING
    for index in detections.best(text, _CANDIDATES):
        box, logit = detections.box(index), float(detections.logits[text, index])
        if logit >= least and (subject is None or _fits(box, mention.link, subject)):
            looked = _attended(box, attention.weights, size) if attention else 0
            scored.append((logit + _ATTENTION * looked, logit, box))
    scored.sort(key=lambda entry: -entry[0])
    boxes = [box for at, (_, logit, box) in enumerate(scored) if at == 0 or logit >= _OF_ANOTHER]
    if not mention.is_plural:
        return boxes[:1]
    several = _one_thing_each(boxes)[: NUMBERS.get(mention.determiner, _MOST_OF_A_PLURAL)]
    return sorted(several, key=lambda box: box.x)


def box_at(point: Point, detections: Detections, text: int) -> Box | None:
    """The best box for a text, of those that hold the point."""
    for index in detections.best(text, 2 * _CANDIDATES):
        left, top, right, bottom = detections.corners[index]
        holds = left <= point.x <= right and top <= point.y <= bottom
        if holds and detections.logits[text, index] >= LEAST_LOGIT:
            return detections.box(index)
    return None


def _fits(box: Box, link: str, subject: Box) -> bool:
    """A hat that is worn is on its wearer, and a bench that is sat on touches the sitter."""
    last = link.rpartition(" ")[2] if link != "in front of" else ""
    across, down = _MARGIN * subject.width, _MARGIN * subject.height
    reach = Box(
        subject.x - across, subject.y - down, subject.width + 2 * across, subject.height + 2 * down
    )
    # Contents may fill their vessel, but any other such box is the subject by another name.
    is_the_subject = last != "of" and iou(box, subject) > _SAME_BOX
    return not is_the_subject and share_inside(box, reach) >= _LEAST_INSIDE.get(last, 0)


def _attended(box: Box, weights: NDArray[np.float32], size: Size) -> float:
    """The box's share of the attention, less the share that its size alone would get it."""
    rows, columns = weights.shape
    covered = box_coverage(box, size, (rows, columns))
    return float((covered * weights).sum() / weights.sum() - covered.mean())


def _one_thing_each(boxes: Sequence[Box]) -> list[Box]:
    """Without a box on a piece of an earlier one, or around it and its neighbours."""
    kept: list[Box] = []
    for box in boxes:
        if all(max(share_inside(box, other), share_inside(other, box)) < 0.8 for other in kept):
            kept.append(box)
    return kept
