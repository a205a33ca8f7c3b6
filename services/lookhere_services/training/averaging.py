"""A moving average of a network's weights, which scores better than any one step's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Average:
    """With `keep` at 0, it is simply the latest weights."""

    def __init__(self, network: nn.Module, keep: float) -> None:
        self._keep = keep
        self._live: dict[str, Tensor] = dict(network.named_parameters()) if keep else {}
        self.weights = {name: weight.detach().clone() for name, weight in self._live.items()}

    @torch.no_grad()
    def update(self) -> None:
        for name, weight in self._live.items():
            self.weights[name].lerp_(weight, 1 - self._keep)

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for name, weight in self._live.items():
            average, self.weights[name] = self.weights[name], weight.detach().clone()
            weight.copy_(average)
