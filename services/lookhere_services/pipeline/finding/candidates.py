"""The boxes that may fit each text, and what the two models saw of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lookhere.limits import LIMITS
from lookhere.regions import Box
from lookhere_services.detecting import (
    SAME_THING,
    Corners,
    Detections,
    areas,
    corners_of,
    overlaps,
    shared_areas,
)
from lookhere_services.english import COLOURS
from lookhere_services.matching import Embeddings
from lookhere_services.pipeline.finding.calibration import Signals
from lookhere_services.pipeline.finding.wanted import Wanted
from lookhere_services.pipeline.second_look.lexicon import Lexicon

Logits = NDArray[np.float32]

_FAINTEST = -4.2  # the detector's logit. Under one such box in a hundred is right
_MOST = 4 * LIMITS.max_items  # candidates of all texts, beside the best of each
_LEAST_CHANCE = 1e-3  # under this, the second look's chances tell nothing more
# The detector's logits for a thing differ far less by colour than the second look's.
_DETECTOR_COLOURS = 4
# Most of a red motorcycle is black and silver. So a box's likeliest hue and its likeliest neutral
# colour each fit this well at least, whichever of the two is ahead.
_SECOND_COLOUR = 1 / 3
_IS_NEUTRAL = np.isin(COLOURS, ("black", "white", "gray", "silver", "black and white"))


@dataclass(frozen=True, eq=False)
class Detected:
    """The detector's view of a photo, for the texts of one search."""

    things: Detections  # a row of logits for each text's thing
    colours: dict[int, Logits]  # by text, if it has a colour: (colours, boxes)
    best_noun: Logits | None  # each box's highest logit among all nouns, if they were asked for

    @classmethod
    def of(cls, wanted: Sequence[Wanted], own: Detections, nouns: Detections | None) -> Self:
        """`own` has a row for each prompt of each text, and `nouns` one for each of the table."""
        starts = np.cumsum([0, *(len(each.prompts) for each in wanted)])
        logits, colours = own.logits[starts[:-1]], {}
        for text, each in enumerate(wanted):
            if nouns and each.family:  # OWL-ViT finds "man" and "woman" better than "person"
                logits[text] = np.maximum(logits[text], nouns.logits[list(each.family)].max(0))
            if each.in_colours:
                colours[text] = own.logits[starts[text] + 1 : starts[text + 1]]
        return cls(Detections(own.corners, logits), colours, nouns.logits.max(0) if nouns else None)


@dataclass(frozen=True, eq=False)
class Candidates:
    """Each array has an entry for each candidate: a box that is claimed to fit a text."""

    detected: Detected
    texts: NDArray[np.int_]
    boxes: NDArray[np.int_]  # the detector's box that speaks for it
    corners: Corners
    nested: NDArray[np.floating]  # the largest share that it and a better box have of each other

    @classmethod
    def proposed(cls, detected: Detected) -> Self:
        """The detector's own, the best first. Every text has one at least."""
        things, rows = detected.things, []
        for text, logits in enumerate(things.logits):
            best = things.best(text, LIMITS.max_items, _FAINTEST) or things.best(text, 1)
            corners = things.corners[best]
            smaller = np.minimum(areas(corners)[:, None], areas(corners))
            nested = np.tril(shared_areas(corners, corners) / smaller, -1).max(1, initial=0)
            for rank, box in enumerate(best):
                rows.append((-logits[box], rank, text, box, nested[rank]))
        kept = [row[2:] for at, row in enumerate(sorted(rows)) if at < _MOST or row[1] == 0]
        table = np.array(kept).reshape(-1, 3)
        texts, boxes = table[:, :2].T.astype(int)
        return cls(detected, texts, boxes, things.corners[boxes], table[:, 2])

    @classmethod
    def given(cls, detected: Detected, boxes: Sequence[Box]) -> Self:
        """One for each text. The detector's best box on the same thing speaks for it."""
        corners, things = corners_of(boxes), detected.things
        shared = overlaps(corners, things.corners)
        is_near = shared >= np.minimum(shared.max(1, keepdims=True), SAME_THING)
        speakers = np.where(is_near, things.logits, -np.inf).argmax(1)
        return cls(detected, np.arange(len(boxes)), speakers, corners, np.zeros(len(boxes)))

    @property
    def logits(self) -> Logits:
        return self.detected.things.logits[self.texts, self.boxes]


@dataclass(frozen=True, eq=False)
class Seen:
    """The second look's view."""

    lexicon: Lexicon
    texts: Embeddings  # of each text's thing
    boxes: Embeddings  # of each different box
    places: NDArray[np.int_]  # each candidate's row in `boxes`


def signals(candidates: Candidates, wanted: Sequence[Wanted], seen: Seen | None) -> Signals:
    """For whether each box is on its text's thing, whatever the colour."""
    detected, logits = candidates.detected, candidates.logits
    if seen is None or detected.best_noun is None:
        return {"detector": logits}
    return {
        "detector": logits,
        "rival": np.maximum(detected.best_noun[candidates.boxes] - logits, 0),
        "behind": detected.things.logits.max(1)[candidates.texts] - logits,
        "nested": candidates.nested,
        "second_look": np.log(_among_nouns(candidates, wanted, seen) + _LEAST_CHANCE),
    }


def colour_fits(
    candidates: Candidates, wanted: Sequence[Wanted], seen: Seen | None
) -> NDArray[np.float64]:
    """How likely each text's colour is, over the likeliest colour of its box. With none, 1."""
    fits = np.ones(len(candidates.texts))
    for at, (text, box) in enumerate(zip(candidates.texts, candidates.boxes, strict=True)):
        if (colour := wanted[text].colour) is not None:
            logits = _DETECTOR_COLOURS * candidates.detected.colours[text][:, box]
            if seen:
                logits += seen.lexicon.attribute_logits(seen.boxes[seen.places[at]])[: len(COLOURS)]
            best_alike = logits[_IS_NEUTRAL[colour] == _IS_NEUTRAL].max()
            of_its_kind = max(np.exp(best_alike - logits.max()), _SECOND_COLOUR)
            fits[at] = np.exp(logits[colour] - best_alike) * of_its_kind
    return fits


def _among_nouns(
    candidates: Candidates, wanted: Sequence[Wanted], seen: Seen
) -> NDArray[np.float64]:
    """The second look's chance of each text, with all nouns of the table as its rivals."""
    lexicon = seen.lexicon
    logits = lexicon.logits(seen.boxes)
    by_noun = np.exp(lexicon.nouns.log_probabilities(logits))
    rivals = np.logaddexp.reduce(logits, axis=1)[seen.places]
    own = lexicon.scale * (seen.boxes[seen.places] * seen.texts[candidates.texts]).sum(1)
    chances = np.asarray(np.exp(own - np.logaddexp(own, rivals)), np.float64)
    for at, (text, place) in enumerate(zip(candidates.texts, seen.places, strict=True)):
        chances[at] = max(chances[at], by_noun[place, list(wanted[text].family)].sum())
    return chances
