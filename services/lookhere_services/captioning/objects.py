"""Finding the object in a region, from the image's features alone.

A box holds background too. A cell belongs to the object if the cells that look like it are
mostly inside the box; grass inside looks like the grass outside.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere.regions import Cells
from lookhere_services.blip.vision import find_sinks

_LEAST_SIMILARITY = 0.2  # cosine, after taking away the image's mean
_POWER = 3
_FLOOR = 1e-4  # leaves the plain region when nothing in it stands out


class ObjectFinder:
    """`features` is (1 + cells, width)."""

    def __init__(self, features: Tensor) -> None:
        self._features = features

    def __call__(self, coverage: Cells) -> Cells:
        inside = self._likeness @ torch.from_numpy(coverage).float().flatten()
        weights: Cells = (
            coverage * (inside.double().numpy().reshape(coverage.shape) + _FLOOR) ** _POWER
        )
        return weights

    @cached_property
    def _likeness(self) -> Tensor:
        """(cells, cells): for each cell, shares of the cells that look like it."""
        real = (~find_sinks(self._features))[1:, None].float()
        cells = F.normalize(self._features[1:].float(), dim=1)
        cells = F.normalize(cells - (cells * real).sum(0) / real.sum().clamp(min=1), dim=1) * real
        return F.normalize((cells @ cells.T - _LEAST_SIMILARITY).relu_(), p=1, dim=1)
