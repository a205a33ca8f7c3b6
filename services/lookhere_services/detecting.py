"""What the pipeline needs of a model that finds boxes for any text, as OWL-ViT does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lookhere.regions import Box
from lookhere_services.matching import Embeddings
from lookhere_services.model import Model

Corners: TypeAlias = NDArray[np.float32]  # (..., 4): left, top, right and bottom, in pixels

SAME_THING = 0.5  # boxes with a higher IoU are taken for one thing


@dataclass(frozen=True, eq=False)
class Detections:
    """The detector's boxes in one photo. They are the same whatever the texts."""

    corners: Corners  # (boxes, 4), inside the photo
    logits: NDArray[np.float32]  # (texts, boxes), not calibrated

    def best(self, text: int, count: int, least: float = -np.inf) -> list[int]:
        """The boxes that fit that text best, the best first, without repeats of one thing.

        Those with a logit under `least` are left out.
        """
        # OWLv2's boxes on its padding are clipped to nothing.
        has_area = (self.corners[:, 2:] - self.corners[:, :2] >= 1).all(1)
        left = np.flatnonzero(has_area & (self.logits[text] >= least))
        left = left[np.argsort(-self.logits[text, left], kind="stable")]
        chosen: list[int] = []
        while len(left) and len(chosen) < count:
            chosen.append(int(left[0]))
            left = left[overlaps(self.corners[left[:1]], self.corners[left])[0] <= SAME_THING]
        return chosen

    def box(self, index: int) -> Box:
        return box_of(self.corners[index])


class Finder(Model[Embeddings, Any, Detections], Protocol):
    """An item is the embeddings of some texts."""

    @property
    def digest(self) -> str:
        """Stands for the checkpoint, in any precision. Stored embeddings state it."""
        ...

    def embed(self, texts: Sequence[str]) -> Embeddings:
        """On the model's thread. A text that is too long loses its end."""
        ...

    def reads_all_of(self, text: str) -> bool: ...


def box_of(corners: Corners) -> Box:
    left, top, right, bottom = corners.tolist()
    return Box(left, top, right - left, bottom - top)


def corners_of(boxes: Sequence[Box]) -> Corners:
    rows = [(box.x, box.y, box.x + box.width, box.y + box.height) for box in boxes]
    return np.array(rows, np.float32).reshape(-1, 4)


def areas(corners: Corners) -> NDArray[np.float32]:
    found: NDArray[np.float32] = (corners[..., 2:] - corners[..., :2]).clip(0).prod(-1)
    return found


def shared_areas(some: Corners, others: Corners) -> NDArray[np.float32]:
    """(some, others)"""
    starts = np.maximum(some[:, None, :2], others[:, :2])
    ends = np.minimum(some[:, None, 2:], others[:, 2:])
    return areas(np.concatenate([starts, ends], -1))


def overlaps(some: Corners, others: Corners) -> NDArray[np.float32]:
    """Intersection over union: (some, others)."""
    shared = shared_areas(some, others)
    together = areas(some)[:, None] + areas(others) - shared
    return np.asarray(shared / (together + 1e-9), np.float32)
