"""What the training loop needs to know of a model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from lookhere_services.models.study.checkpoint import Description
from lookhere_services.training.features import Split


class Task(Protocol):
    description: Description
    network: nn.Module
    optimiser: torch.optim.Optimizer
    examples: int
    selected_by: str  # the score whose best epoch is kept
    patience: int | None  # epochs without a gain in training accuracy before it stops

    def loss(self, batch: Sequence[int]) -> tuple[Tensor, Tensor]:
        """For these examples: the mean loss, and whether each prediction was right."""
        ...

    def scores(self, split: Split) -> dict[str, float]:
        """In percent."""
        ...

    def baselines(self, split: Split) -> dict[str, float]:
        """What a guess with no model scores."""
        ...


def commonest(items: Iterable[str], count: int | None = None) -> list[str]:
    """Ties go by the alphabet, so that the order of a file does not matter."""
    counts = Counter(items)
    return sorted(counts, key=lambda item: (-counts[item], item))[:count]
