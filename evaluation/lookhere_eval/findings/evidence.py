"""What speaks for and against each of an image's boxes, as numbers that fitted weights can sum."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lookhere.geometry import iou, share_inside
from lookhere.regions import Box, Size
from lookhere.results import Found

Signals = dict[str, float]

SAME_PLACE = 0.5  # IoU
WEAKEST = 0.01  # a finder's score. A box under it counts as none
_LEAST_PROPOSED = 0.2  # a finder's score
_MOST_PROPOSED = 6  # in an image, since each costs a second look
_TOUCHING = 0.05  # IoU
_LARGE = 0.3  # of the photo's side. Larger things are no easier


@dataclass(frozen=True)
class Seen:
    """A box with its class, and how the namer shared its vote among the classes."""

    box: Box
    category: str | None
    shares: Mapping[str, float] = field(default_factory=dict)
    fits_none: bool = False  # the thing seems to be of none of the classes
    is_exempt: bool = False  # a crowd, or marked to be ignored


class Scene:
    """One image's labelled regions, and the finder's boxes for every class, the best first."""

    def __init__(self, size: Size, regions: Sequence[Seen], found: Sequence[Found] | None) -> None:
        self.size, self.regions = size, regions
        self.has_finder, self.found = found is not None, found or ()

    def proposals(self) -> list[Found]:
        """Boxes that may be missing: one for each place where nothing is labelled."""
        proposed: list[Found] = []
        for found in (each for each in self.found if each.score >= _LEAST_PROPOSED):
            taken = [region.box for region in self.regions] + [each.box for each in proposed]
            crowds = [r.box for r in self.regions if r.is_exempt and r.category == found.query]
            is_new = all(iou(found.box, box) < SAME_PLACE for box in taken)
            if is_new and all(share_inside(found.box, crowd) < 0.5 for crowd in crowds):
                proposed.append(found)
            if len(proposed) == _MOST_PROPOSED:
                break
        return proposed

    def signals(self, region: Seen) -> Signals:
        """For whether a labelled box is right, of the wrong class, on nothing, or loose."""
        signals = self._seen_signals(region)
        if not self.has_finder:
            return signals
        on_it = self._strengths_at(region.box)
        own = on_it.pop(str(region.category), 0)
        free = self._unclaimed(region)
        fits = [(_strength(found), iou(found.box, region.box)) for found in free]
        strongest, overlap = max((fit for fit in fits if fit[1] > _TOUCHING), default=(0, 0))
        beside = self.better_box(region)
        return signals | {
            "found": own,
            "found_at_all": own > 0,
            "found_tight": max((strength for strength, fit in fits if fit > 0.7), default=0),
            "found_by_fit": max((strength * fit for strength, fit in fits), default=0),
            "strongest": strongest,
            "strongest_fit": overlap,
            "found_beside": _as_better_box(beside, region.box) if beside else 0,
            "found_other": max(on_it.values(), default=0),
            "found_anywhere": max((strength for strength, _ in fits), default=0),
        }

    def missing_signals(self, proposed: Seen) -> Signals:
        """For whether a proposed box is on a thing of its class that has no label."""
        box, seen = proposed.box, self._seen_signals(proposed)
        alike = [region.box for region in self.regions if region.category == proposed.category]
        # A part of a labelled thing, or a group of them, is no further thing.
        nested = (max(share_inside(box, other), share_inside(other, box)) for other in alike)
        return {name: seen[name] for name in ("constant", "size", "own")} | {
            "found": self._strengths_at(box).get(str(proposed.category), 0),
            "nested": max(nested, default=0),
        }

    def better_box(self, region: Seen) -> Found | None:
        """Where a loose box may belong: on a thing of its class that it only touches."""
        free = self._unclaimed(region)
        beside = [found for found in free if _TOUCHING < iou(found.box, region.box) < SAME_PLACE]
        return max(beside, key=lambda found: _as_better_box(found, region.box), default=None)

    def best_other_class(self, region: Seen) -> str | None:
        others = [name for name in region.shares if name != region.category]
        on_it = self._strengths_at(region.box)
        return max(
            others, key=lambda name: _log(region.shares[name]) + on_it.get(name, 0), default=None
        )

    def _seen_signals(self, region: Seen) -> Signals:
        """The fit also learns from boxes that the namer never saw, which have no shares."""
        own = region.shares.get(str(region.category), 0)
        other = max((p for name, p in region.shares.items() if name != region.category), default=0)
        side = math.sqrt(region.box.width * region.box.height) / max(self.size)
        seen = {"seen": 1, "own": _log(own), "other": other, "none": region.fits_none}
        if not region.shares:
            seen = dict.fromkeys(seen, 0)
        return {"constant": 1, "size": math.log(min(side, _LARGE) / _LARGE), **seen}

    def _strengths_at(self, box: Box) -> dict[str, float]:
        """By class."""
        strengths: dict[str, float] = {}
        for found in self.found:
            if iou(found.box, box) >= SAME_PLACE:
                strengths.setdefault(found.query, _strength(found))
        return strengths

    def _unclaimed(self, region: Seen) -> list[Found]:
        """The finder's boxes of a region's class, but for those that another region fits better."""
        others = [r.box for r in self.regions if r.category == region.category and r is not region]
        free = []
        for found in (each for each in self.found if each.query == region.category):
            claimed = max((iou(found.box, other) for other in others), default=0)
            if claimed < SAME_PLACE or iou(found.box, region.box) >= SAME_PLACE:
                free.append(found)
        return free


def _strength(found: Found) -> float:
    """Its score's log-odds, counted from those of the weakest."""
    score = min(max(found.score, WEAKEST), 0.999)
    return math.log(score / (1 - score) * (1 - WEAKEST) / WEAKEST)


def _as_better_box(found: Found, box: Box) -> float:
    """A box that slipped is about as large as its thing."""
    growth = abs(math.log(found.box.width / box.width)) + abs(
        math.log(found.box.height / box.height)
    )
    return max(_strength(found) - growth, 0)


def _log(share: float) -> float:
    return math.log(share + 1e-4)
