"""What the pipeline needs of a model that puts pictures and texts in one space, as SigLIP does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lookhere_services.model import Model

Embeddings: TypeAlias = NDArray[np.float32]  # (count, width), each of length 1


@dataclass(frozen=True, eq=False)
class Pooling:
    """An item for a matcher: embed the image once under each grid of weights.

    The weights multiply the attention that pools the patches. They need not sum to 1, and a grid
    of zeros counts as an even one.
    """

    weights: NDArray[np.floating]  # (count, rows, columns), on the grid in the model's info
    # Scales the attention's own scores. At 1, a striking neighbour outweighs the region.
    salience: float = 0.25


class Matcher(Model[Pooling, Any, Embeddings], Protocol):
    @property
    def digest(self) -> str:
        """Stands for the checkpoint, in any precision. Stored embeddings state it."""
        ...

    @property
    def side(self) -> int:
        """Of the square that an image is resized to, in pixels."""
        ...

    @property
    def scale(self) -> float:
        """Turns the cosine of a picture and a text into a logit."""
        ...

    def embed(self, texts: Sequence[str]) -> Embeddings:
        """On the model's thread. The first call loads the text tower."""
        ...
