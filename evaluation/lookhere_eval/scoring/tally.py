"""Sums kept for each image, so that every figure gets an interval by bootstrap over images."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Key = tuple[str, ...]
Sums = NDArray[np.float64]

_RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 100


@dataclass(frozen=True)
class Statistic:
    """`compute` takes sums on the last axis. The last of them counts the observations."""

    unit: str
    compute: Callable[[Sums], Sums]


PERCENT = Statistic("percent", lambda sums: 100 * sums[..., 0] / sums[..., -1])
MEAN = Statistic("mean", lambda sums: sums[..., 0] / sums[..., -1])


@dataclass
class _Series:
    statistic: Statistic
    width: int
    images: "array[int]" = field(default_factory=lambda: array("i"))
    sums: "array[float]" = field(default_factory=lambda: array("d"))


class Tally:
    def __init__(self) -> None:
        self.images: list[str] = []
        self._series: dict[Key, _Series] = {}
        self._totals: defaultdict[Key, list[int]] = defaultdict(lambda: [0, 0])
        self._wholes: dict[Key, dict[str, Any]] = {}

    def start_image(self, image: str) -> None:
        self.images.append(image)

    def rate(self, key: Key, hits: float, of: int = 1) -> None:
        self.add(key, PERCENT, (hits, of))

    def mean(self, key: Key, value: float, of: int = 1) -> None:
        self.add(key, MEAN, (value, of))

    def add(self, key: Key, statistic: Statistic, values: Sequence[float]) -> None:
        series = self._series.get(key)
        if series is None:
            series = self._series[key] = _Series(statistic, len(values))
        if series.images and series.images[-1] == len(self.images) - 1:
            for position, value in enumerate(values, -len(values)):
                series.sums[position] += value
        else:
            series.images.append(len(self.images) - 1)
            series.sums.extend(values)

    def count(self, key: Key, hits: int, of: int) -> None:
        """A rate with no interval, for breakdowns too many to keep by image."""
        total = self._totals[key]
        total[0] += hits
        total[1] += of

    def whole(self, key: Key, score: float, of: int) -> None:
        """A figure that is no sum over images, and so has no interval."""
        self._wholes[key] = {"n": None, "of": of, "unit": "score", "value": round(score, 9)}

    def summary(self) -> dict[str, Any]:
        """Nested by key. A figure has `n`, `of`, `unit`, `value` and, mostly, a 95% `interval`."""
        # Sorted, so the order in which images finished cannot change a figure.
        images = sorted(self.images)
        keys = sorted(self._series)
        totals, draws = self._resampled(keys, images)
        figures: dict[Key, dict[str, Any]] = {}
        for key in keys:
            statistic = self._series[key].statistic
            figures[key] = _figure(totals[key], statistic)
            figures[key]["interval"] = _interval(_computed(statistic, draws[key]), len(images))
        for key in sorted(self._totals):
            figures[key] = _figure(np.array(self._totals[key], dtype=float), PERCENT)
        nested: dict[str, Any] = {}
        for key, figure in (figures | self._wholes).items():
            branch = nested
            for part in key[:-1]:
                branch = branch.setdefault(part, {})
            branch[key[-1]] = figure
        return nested

    def against(self, other: "Tally") -> dict[Key, dict[str, Any]]:
        """For each figure that both have: ours, theirs, and the difference, on shared images."""
        images = sorted(set(self.images) & set(other.images))
        keys = sorted(self._series.keys() & other._series.keys())
        (ours, our_draws), (theirs, their_draws) = (
            tally._resampled(keys, images) for tally in (self, other)
        )
        compared = {}
        for key in keys:
            statistic = self._series[key].statistic
            if not any(np.isnan(_computed(statistic, sums[key])) for sums in (ours, theirs)):
                gaps = _computed(statistic, our_draws[key]) - _computed(statistic, their_draws[key])
                compared[key] = {
                    "this": _figure(ours[key], statistic),
                    "other": _figure(theirs[key], statistic),
                    "interval": _interval(gaps, len(images)),
                }
        return compared

    def _resampled(
        self, keys: Sequence[Key], images: Sequence[str]
    ) -> tuple[dict[Key, Sums], dict[Key, Sums]]:
        """Each key's sums over `images`, and over resamples of them that every key shares."""
        place = {image: index for index, image in enumerate(images)}
        rows = np.array([place.get(image, len(images)) for image in self.images], dtype=int)
        starts = np.cumsum([0, *(self._series[key].width for key in keys)])
        table = np.zeros((len(images) + 1, starts[-1]))  # the extra row takes unwanted images
        for key, start in zip(keys, starts, strict=False):
            series = self._series[key]
            sums = np.array(series.sums).reshape(-1, series.width)
            table[rows[np.array(series.images)], start : start + series.width] = sums
        table = table[:-1]
        random = np.random.default_rng(0)
        chances = np.full(len(images), 1 / max(len(images), 1))
        draws = np.zeros((_RESAMPLES, table.shape[1]))
        for part in np.split(draws, _RESAMPLES // _RESAMPLES_AT_ONCE) if images else ():
            part[:] = random.multinomial(len(images), chances, len(part)).astype(float) @ table
        return (
            dict(zip(keys, np.split(table.sum(0), starts[1:-1]), strict=False)),
            dict(zip(keys, np.split(draws, starts[1:-1], axis=1), strict=False)),
        )


def _computed(statistic: Statistic, sums: Sums) -> Sums:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(sums[..., -1] > 0, statistic.compute(sums), np.nan)


def _figure(sums: Sums, statistic: Statistic) -> dict[str, Any]:
    value, total = float(_computed(statistic, sums)), round(float(sums[0]), 6)
    return {
        "n": (int(total) if total.is_integer() else total) if len(sums) == 2 else None,
        "of": int(sums[-1]),
        "unit": statistic.unit,
        "value": None if np.isnan(value) else round(value, 9),
    }


def _interval(values: Sums, images: int) -> list[float] | None:
    values = values[~np.isnan(values)]
    if images < 2 or not len(values):
        return None
    return [round(float(end), 4) for end in np.percentile(values, (2.5, 97.5))]
