"""Seeing small regions in windows of their own. A window is encoded and cached as an image is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from lookhere.errors import InvalidInput, attempt
from lookhere.geometry import bounds, mask_within, placed
from lookhere.images import ImageKey, encode_png, load_image
from lookhere.regions import AttentionMap, Box, Mask, Size
from lookhere.results import Caption
from lookhere.targets import Target
from lookhere_services.serving.engine import Encoded

# The first two are shares of the image's longer side.
_SMALL = 0.25  # a region's longer side, at most
_LEAST_WINDOW = 0.2
_SURROUNDINGS = 2  # a window's side over its region's
_SHARING = 1.5  # a window may grow by this much to take in a neighbour
_LARGEST_SIDE = 1024  # pixels; more than any encoder reads


@dataclass(frozen=True)
class View:
    """A target as it was `asked`, and as the `target` that the model sees on `image`."""

    asked: Target | InvalidInput
    whole: Encoded
    target: Target | InvalidInput
    window: Box | None = None
    seen: Encoded | None = None
    note: str = ""

    @property
    def image(self) -> Encoded:
        return self.seen or self.whole

    @property
    def size(self) -> Size:
        return self.whole.features.size

    def through(self, window: Box, seen: Encoded) -> "View":
        assert isinstance(self.asked, Target)
        region = self.asked.thing
        assert isinstance(region, Box | Mask)
        x, y, width, height = bounds(region, self.size).xywh
        across, down = (a / b for a, b in zip(seen.features.size, window.xywh[2:], strict=True))
        inside: Box | Mask | None = None
        if isinstance(region, Mask):
            inside = mask_within(region, self.size, window)
        inside = inside or Box(
            (x - window.x) * across, (y - window.y) * down, width * across, height * down
        )
        return replace(
            self, target=replace(self.asked, regions=(inside,)), window=window, seen=seen
        )

    def presented(self, result: Caption | InvalidInput) -> Caption | InvalidInput:
        """The result as if it were of the whole image."""
        if isinstance(result, InvalidInput):
            return result
        if self.window:
            return self._unzoomed(result, self.window)
        wants_in_vain = (
            isinstance(self.asked, Target) and self.asked.zoom and not _can_zoom(self.asked)
        )
        note = (
            "not zoomed: that takes one box or mask, and nothing to avoid"
            if wants_in_vain
            else self.note
        )
        return replace(result, note=note) if note else result

    def _unzoomed(self, caption: Caption, window: Box) -> Caption:
        def moved(attention: AttentionMap) -> AttentionMap:
            return AttentionMap(placed(attention.weights, window, self.size))

        return replace(
            caption,
            zoomed=True,
            words=tuple(replace(each, attention=moved(each.attention)) for each in caption.words),
            end_attention=moved(caption.end_attention) if caption.end_attention else None,
            alternatives=tuple(self._unzoomed(each, window) for each in caption.alternatives),
        )


def windows_for(targets: Sequence[Target | InvalidInput], size: Size) -> dict[Box, list[int]]:
    """Windows, each with the targets that share it; those of the smallest regions first."""
    small = {}
    for at, target in enumerate(targets):
        if isinstance(target, Target) and target.zoom and _can_zoom(target):
            box = attempt(bounds, target.thing, size)
            if isinstance(box, Box) and max(box.width, box.height) <= _SMALL * max(size):
                small[at] = box
    groups: list[list[int]] = []
    for at in sorted(small, key=lambda at: (_side([small[at]], size), small[at].xywh)):
        for group in groups:
            together = _side([small[each] for each in (*group, at)], size)
            if together <= _SHARING * _side([small[group[0]]], size):
                group.append(at)
                break
        else:
            groups.append([at])
    windows: dict[Box, list[int]] = {}
    for group in groups:
        windows.setdefault(_window([small[at] for at in group], size), []).extend(group)
    return windows


def key_of(image: ImageKey, window: Box) -> ImageKey:
    return ImageKey.of(f"window {window.xywh} of {image.digest}".encode())


def cut(data: bytes, windows: Sequence[Box]) -> list[bytes]:
    """Each window as a file. The image is decoded once for them all."""
    image, files = load_image(data), []
    for x, y, width, height in (window.xywh for window in windows):
        part = image.crop((x, y, x + width, y + height))
        part.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE), Image.Resampling.BICUBIC)
        files.append(encode_png(part))
    return files


def _can_zoom(target: Target) -> bool:
    """A point has no size, so it is not known to be small."""
    return isinstance(target.thing, Box | Mask) and not target.avoid


def _corners(boxes: Sequence[Box]) -> tuple[np.ndarray, np.ndarray]:
    table = np.array([box.xywh for box in boxes])
    return table[:, :2].min(0), (table[:, :2] + table[:, 2:]).max(0)


def _side(boxes: Sequence[Box], size: Size) -> float:
    """Of a square that holds them all, with the surroundings that the largest wants."""
    start, end = _corners(boxes)
    largest = max(max(box.width, box.height) for box in boxes)
    return max(
        float((end - start).max()) + (_SURROUNDINGS - 1) * largest, _LEAST_WINDOW * max(size)
    )


def _window(boxes: Sequence[Box], size: Size) -> Box:
    """In whole pixels, moved to lie inside the image."""
    start, end = _corners(boxes)
    sides = np.minimum(math.ceil(_side(boxes, size)), size)
    corner = np.clip(np.floor((start + end - sides) / 2), 0, size - sides)
    return Box(*corner.tolist(), *sides.tolist())
