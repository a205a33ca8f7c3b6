"""What both models saw of one thing: the evidence that its name and its label are chosen by."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lookhere.geometry import bounds
from lookhere.regions import Box, Cells, Grid, Mask, Point, Size
from lookhere.targets import Target
from lookhere_services.matching import Embeddings, Pooling
from lookhere_services.model import Name
from lookhere_services.pipeline.second_look import windows
from lookhere_services.pipeline.second_look.lexicon import Lexicon
from lookhere_services.pipeline.second_look.viewer import Look

# The thing in its own window, the rest of that window, where the first look found the thing in
# it, and the thing in the whole photo.
VIEWS = ("inside", "outside", "guided", "in_photo")
# Two strips of that window: the top of the thing's box, and just above the box.
_STRIPS = ("top", "above")
_HEAD, _NO_HEAD = ("face", "head", "hair"), ("clothes", "shirt", "wall")
_USUAL_SIDE = 64  # pixels
_NEIGHBOURS = 50
_NEARNESS = 6  # a noun at a cosine of 0.6 to another passes on a tenth of its chance
_LEAST_SECOND = 1e-6
_LEAST_FIRST = 3e-3  # the first look lists nothing under 0.01

Chances = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Sighting:
    seen: Embeddings  # a row for each of `VIEWS`
    strips: Embeddings  # a row for each of `_STRIPS`, or none
    first: Name | None  # what the captioner called it
    size: float  # as `log_size`
    is_point: bool

    @classmethod
    def of(
        cls, close: Embeddings, wide: Embeddings, first: Name | None, target: Target, size: Size
    ) -> "Sighting":
        """From what the two looks of `looks_at` saw."""
        views, strips = np.split(close, [len(VIEWS) - 1])
        is_point = isinstance(target.thing, Point)
        return cls(np.concatenate([views, wide]), strips, first, log_size(target, size), is_point)

    @property
    def guesses(self) -> dict[str, float]:
        """The first look's names, with their probabilities."""
        if not self.first:
            return {}
        others = {other.text: other.confidence for other in self.first.alternatives}
        return {self.first.text: math.exp(self.first.log_probability), **others}


class Votes:
    """A sighting as probabilities by noun."""

    def __init__(self, sighting: Sighting, lexicon: Lexicon) -> None:
        self.sighting, self.lexicon = sighting, lexicon
        self.second = dict(
            zip(VIEWS, np.exp(lexicon.log_probabilities(sighting.seen)), strict=True)
        )
        self.first = np.zeros(len(lexicon.nouns))
        for text, chance in sighting.guesses.items():
            if (noun := lexicon.nouns.find(text)) is not None:
                self.first[noun] += chance

    def head_above(self) -> float:
        """How much more like a head it looks above the thing than at its top; 0 if no more.

        A shirt's box and its wearer's look much alike, but only the wearer's holds the head.
        """
        lexicon, strips = self.lexicon, self.sighting.strips
        heads, others = (
            [lexicon.of_noun(name) for name in names if lexicon.nouns.find(name) is not None]
            for names in (_HEAD, _NO_HEAD)
        )
        if not (len(strips) and heads and others):
            return 0
        top, above = lexicon.scale * (strips @ (np.mean(heads, 0) - np.mean(others, 0)))
        return float(np.clip(above - top, 0, 3))

    def near(self, chances: Chances, directions: Embeddings) -> Chances:
        """How much of the vote went to nouns like each of these, as a van is like a car."""
        likeliest = np.argsort(-chances)[:_NEIGHBOURS]
        cosines = directions @ self.lexicon.directions[likeliest].T
        found: Chances = np.exp(_NEARNESS * (cosines - 1)) @ chances[likeliest]
        return found


def log_second(chances: Chances) -> Chances:
    return np.log(chances + _LEAST_SECOND)


def log_first(chances: Chances) -> Chances:
    return np.log(chances + _LEAST_FIRST)


def log_size(target: Target, size: Size) -> float:
    """From -2 for a speck to 2 for a large thing; 0 if it is not known."""
    if not target.thing or isinstance(target.thing, Point):
        return 0
    box = bounds(target.thing, size)
    side = max(math.sqrt(box.width * box.height), 1)
    return min(max(math.log(side / _USUAL_SIDE), -2), 2)


def looks_at(target: Target, guide: Cells | None, size: Size, grid: Grid) -> tuple[Look, Look]:
    """One into the thing's window and one into the whole photo. `Sighting.of` takes what they see.

    `guide` is where the first look found the thing. Raises `InvalidInput`.
    """
    # This refuses a region that is outside the photo, or is all to be avoided.
    weights = target.weights(size, grid)
    thing, photo = target.thing, windows.whole_photo(size)
    allowed = target.allowed(size, grid)

    def inside(window: Box) -> Cells:
        if thing is None:
            return np.ones(grid) if weights is None else weights / weights.max()
        if isinstance(thing, Point):
            covered = windows.spot_in(window, thing, size, grid)
        else:
            covered = windows.coverage_in(window, thing, size, grid)
        left = windows.moved_into(window, allowed, size, grid)
        # Beside a small thing, the coarse grid of what to avoid may leave nothing.
        return covered * left / left.max() if (covered * left).any() else covered

    window = windows.window_for(thing, size) if thing else photo
    close, wide = inside(window), inside(photo)
    guided = close if guide is None else windows.moved_into(window, guide, size, grid)
    if guide is not None and isinstance(thing, Point):
        wide = windows.moved_into(photo, guide, size, grid)
    views = [close, 1 - close, guided]
    if isinstance(thing, Box | Mask):
        views += _strips(bounds(thing, size), window, size, grid)
    return Look(window, Pooling(np.stack(views))), Look(photo, Pooling(wide[None]))


def _strips(box: Box, window: Box, size: Size, grid: Grid) -> list[Cells]:
    """`_STRIPS`, each about as high as a head; none if the window ends too close above the box."""
    height = min(box.height, 1.5 * box.width) / 4
    if box.y - window.y < height / 4:
        return []
    left, width = box.x + 0.15 * box.width, 0.7 * box.width
    strips = (Box(left, top, width, height) for top in (box.y, box.y - height))
    return [windows.coverage_in(window, strip, size, grid) for strip in strips]
