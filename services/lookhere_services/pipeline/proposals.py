"""From a segmenter's many outlines to the few that are worth naming. It runs no model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lookhere.descriptions import Outline
from lookhere.regions import Mask, Point, Size

Pixels = NDArray[np.bool_]

_PROBES_A_SIDE = 12
_WORKING_SIDE = 256  # outlines are compared at no more than this
_KEPT_SIDE = 640  # every probe's logits are held at once, at no more than this
_MASK_SIDE = 1024
_SPECK = 0.1  # a piece of a mask under this share of its largest piece
_PINHOLE = 0.003  # a gap under this share of its mask
_LEAST_AREA = 0.004  # of the image
_LEAST_STABILITY = 0.7
_STABLE = 0.6  # enough stability for a thing that was pointed at
_SAME_OUTLINE = 0.75  # IoU
_MOST_PROPOSALS = 44  # naming them is the largest cost


@dataclass(eq=False)
class Proposal:
    outline: Outline
    pixels: Pixels
    soundness: float  # its quality and its stability, 0 to 1
    votes: int = 1  # outlines that were the same
    is_whole: bool = False  # for some probe it was the whole thing, and not a part

    @property
    def area(self) -> float:
        return float(self.pixels.mean())


def probes(size: Size) -> list[Point]:
    steps = (np.arange(_PROBES_A_SIDE) + 0.5) / _PROBES_A_SIDE
    return [Point(x * size[0], y * size[1]) for y in steps for x in steps]


def shrunk(outline: Outline) -> Outline:
    size = _fitted(outline.logits.shape[::-1], _KEPT_SIDE)
    return Outline(_resized(outline.logits, size), outline.quality)


def proposals(found: Sequence[Sequence[Outline]]) -> list[Proposal]:
    """The distinct outlines that are likeliest to be things. `found` has each probe's."""
    candidates, size = [], None
    for outlines in found:
        for level, outline in enumerate(outlines):
            size = size or _fitted(outline.logits.shape[::-1], _WORKING_SIDE)
            logits = _resized(outline.logits, size)
            stability = _stability(logits)
            if (logits > 0).mean() >= _LEAST_AREA and stability >= _LEAST_STABILITY:
                pixels, soundness = _without_specks(logits > 0), (outline.quality + stability) / 2
                candidates.append(Proposal(outline, pixels, soundness, is_whole=level == 0))
    distinct: list[Proposal] = []
    for candidate in sorted(candidates, key=lambda proposal: -proposal.soundness):
        for kept in distinct:
            if _iou(candidate.pixels, kept.pixels) > _SAME_OUTLINE:
                kept.votes += 1
                kept.is_whole |= candidate.is_whole
                break
        else:
            distinct.append(candidate)
    return sorted(distinct, key=lambda proposal: -_promise(proposal))[:_MOST_PROPOSALS]


def whole_thing(outlines: Sequence[Outline], size: Size) -> Mask | None:
    """The mask of the first stable outline. An unstable one has often run into the background."""
    for outline in sorted(outlines, key=lambda outline: _stability(outline.logits) < _STABLE):
        if mask := mask_of(outline, size):
            return mask
    return None


def mask_of(outline: Outline, size: Size) -> Mask | None:
    """For an image of `size`, with a smooth edge. None if nothing is inside."""
    inside = _resized(outline.logits, _fitted(size, _MASK_SIDE)) > 0
    return Mask.from_array(_without_pinholes(_without_specks(inside))) if inside.any() else None


def _stability(logits: NDArray[np.float32]) -> float:
    """How little the mask changes when its threshold moves."""
    return float((logits > 1).sum() / max((logits > -1).sum(), 1))


def _promise(proposal: Proposal) -> float:
    return 2 * proposal.soundness + 0.3 * proposal.is_whole + 0.1 * math.log(proposal.votes)


def _fitted(size: Sequence[int], side: int) -> Size:
    scale = min(side / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _resized(logits: NDArray[np.float32], size: Size) -> NDArray[np.float32]:
    return np.asarray(Image.fromarray(logits).resize(size, Image.Resampling.BILINEAR))


def _pieces(pixels: Pixels, connectivity: int = 2) -> NDArray[np.int64]:
    from skimage.measure import label  # it loads SciPy, which a plain captioner does without

    return np.asarray(label(pixels, connectivity=connectivity))


def _without_specks(pixels: Pixels) -> Pixels:
    """One stray pixel would stretch the box around the mask."""
    pieces = _pieces(pixels)
    areas = np.bincount(pieces.ravel())
    areas[0] = 0
    kept: Pixels = (areas >= _SPECK * areas.max())[pieces]
    return kept


def _without_pinholes(pixels: Pixels) -> Pixels:
    gaps = _pieces(~pixels, connectivity=1)
    filled: Pixels = pixels | (np.bincount(gaps.ravel()) < _PINHOLE * pixels.sum())[gaps]
    return filled


def _iou(one: Pixels, other: Pixels) -> float:
    return float(np.count_nonzero(one & other) / np.count_nonzero(one | other))
