"""What the second look sees in a region, around it, and in the rest of the photo.

It pools a window at many small spots. A thing is there if it is likely at any one of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from lookhere.regions import Box, Cells, Grid, Size
from lookhere.targets import Target, coverage
from lookhere_services.matching import Embeddings, Pooling
from lookhere_services.pipeline.request import Record, Request
from lookhere_services.pipeline.second_look.lexicon import Lexicon
from lookhere_services.pipeline.second_look.viewer import Look, Viewer
from lookhere_services.pipeline.second_look.windows import coverage_in, view_of, whole_photo
from lookhere_services.serving.threads import off_loop

_SPOTS_A_SIDE = 5
_SPOT_SPREAD = 0.5  # a spot's deviation, as a share of the distance between spots
_LEAST_SHARE = 0.3  # of a spot, for it to count as inside a region, or as outside


@dataclass(frozen=True)
class Sightings:
    """A row for each spot."""

    nouns: NDArray[np.float64]  # the probability of each, with that of its narrower nouns
    attributes: NDArray[np.float32]  # logits, in the order of `ATTRIBUTES`

    @classmethod
    def of(cls, seen: Embeddings, lexicon: Lexicon) -> "Sightings":
        chances = np.exp(lexicon.log_probabilities(seen))
        pooled = np.array([lexicon.nouns.with_narrower(row) for row in chances])
        return cls(pooled.reshape(chances.shape), lexicon.attribute_logits(seen))

    @classmethod
    def together(cls, *parts: "Sightings") -> "Sightings":
        nouns = np.concatenate([part.nouns for part in parts])
        return cls(nouns, np.concatenate([part.attributes for part in parts]))

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> "Sightings":
        return Sightings(self.nouns[rows], self.attributes[rows])

    def best(self, noun: int) -> float:
        return float(self.nouns[:, noun].max(initial=0))


@dataclass(frozen=True)
class Evidence:
    whole: NDArray[np.float64]  # the probability of each noun alone, for the region as a whole
    inside: Sightings  # the first row is the region as a whole
    around: Sightings  # the rest of the region's window
    nearby: Sightings  # the spots of the whole photo that touch the region
    photo: Sightings  # all of them


async def gather(
    request: Request, records: Sequence[Record], viewer: Viewer
) -> list[Evidence | None]:
    """None where the request has only a key, and the photo is no longer held."""
    grid, photo = viewer.grid, whole_photo(request.size)
    placed = await off_loop(lambda: [_placed(record, request.size, grid) for record in records])
    looks = [Look(photo, Pooling(spots(grid)))]
    for window, inside, around, _ in placed:
        looks += [Look(window, Pooling(inside)), Look(window, Pooling(around))]
    of_photo, *seen = await viewer.see(request, looks)

    def read() -> list[Evidence | None]:
        if of_photo is None:
            return [None] * len(records)
        lexicon = viewer.lexicon
        everywhere, found = Sightings.of(of_photo, lexicon), list[Evidence | None]()
        for (*_, is_near), inside, around in zip(placed, seen[::2], seen[1::2], strict=True):
            if inside is None or around is None:
                found.append(None)
                continue
            whole = np.exp(lexicon.log_probabilities(inside[:1]))[0]
            own = Sightings.of(inside, lexicon), Sightings.of(around, lexicon)
            found.append(Evidence(whole, *own, everywhere[is_near], everywhere))
        return found

    return await off_loop(read)


async def in_photo(request: Request, viewer: Viewer, target: Target) -> Sightings | None:
    """At every spot of the whole photo, and in each region of `target`. None as for `gather`."""

    def poolings() -> Cells:
        regions = [coverage(region, request.size, viewer.grid) for region in target.regions]
        return np.stack([*spots(viewer.grid), *regions])

    look = Look(whole_photo(request.size), Pooling(await off_loop(poolings)))
    [seen] = await viewer.see(request, [look])
    return None if seen is None else await off_loop(Sightings.of, seen, viewer.lexicon)


def _placed(record: Record, size: Size, grid: Grid) -> tuple[Box, Cells, Cells, NDArray[np.bool_]]:
    """A thing's window, the spots inside and around it there, and the photo's that touch it."""
    window, region = view_of(record, size)
    covered = coverage_in(window, region, size, grid).clip(0, 1)
    inside = np.concatenate([covered[None], spots_in(covered)])
    # The first stands in where the thing fills its window.
    around = np.concatenate([1 - covered[None], spots_in(1 - covered)])
    return window, inside, around, touching(coverage_in(whole_photo(size), region, size, grid))


@cache
def spots(grid: Grid) -> Cells:
    """(spots, rows, columns), each summing to 1."""
    centres = (np.arange(_SPOTS_A_SIDE) + 0.5) / _SPOTS_A_SIDE
    along = []
    for cells in grid:
        distances = (np.arange(cells) + 0.5) / cells - centres[:, None]
        along.append(np.exp(-0.5 * (distances * _SPOTS_A_SIDE / _SPOT_SPREAD) ** 2))
    weights = np.stack([np.outer(down, across) for down in along[0] for across in along[1]])
    normalised: Cells = weights / weights.sum((1, 2), keepdims=True)
    return normalised


def spots_in(covered: Cells) -> Cells:
    """Those that lie in a region, cut to it. `covered` is from 0 to 1."""
    cut = spots(covered.shape) * covered
    kept: Cells = cut[cut.sum((1, 2)) >= _LEAST_SHARE]
    return kept


def touching(covered: Cells) -> NDArray[np.bool_]:
    """Which spots reach a region."""
    weights = spots(covered.shape)
    heights = weights / weights.max((1, 2), keepdims=True)
    found: NDArray[np.bool_] = heights[:, covered > 0.2 * covered.max()].max(1) > 0.1
    return found
