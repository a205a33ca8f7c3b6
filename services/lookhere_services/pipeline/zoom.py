"""Seeing small regions in windows of their own. A window is encoded and cached as an image is."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from lookhere.errors import ImageNotCached, attempt
from lookhere.geometry import bounds, mask_within, placed
from lookhere.images import ImageKey, encode_png, load_image
from lookhere.limits import LIMITS
from lookhere.regions import AttentionMap, Box, Mask, Size
from lookhere.results import Caption
from lookhere.targets import Target
from lookhere_services.pipeline.request import Record, Request
from lookhere_services.serving.engine import Encoded
from lookhere_services.serving.threads import off_loop

# The first two are shares of the image's longer side.
_SMALL = 0.25  # a region's longer side, at most
_LEAST_WINDOW = 0.2
_SURROUNDINGS = 2  # a window's side over its region's
_SHARING = 1.5  # a window may grow by this much to take in a neighbour
_LARGEST_SIDE = 1024  # pixels; more than any encoder reads


async def zoom_in(request: Request) -> None:
    """Give each small region that asks for it a window, and move the region into that."""
    records = [record for record in request.live if record.asked.zoom]
    if not records:
        return
    for record in records:
        if not _can_zoom(record.asked):
            record.notes.append("not zoomed: that takes one box or mask, and nothing to avoid")
    windows = await off_loop(windows_for, [record.asked for record in records], request.size)
    opened, photo = list(windows)[: LIMITS.max_windows], request.call.image
    files = _WindowFiles(photo, opened) if isinstance(photo, bytes) else None
    for window, members in windows.items():
        seen, problem = None, f"a request opens at most {LIMITS.max_windows} windows"
        if window in opened:
            key = ImageKey.of(f"window {window.xywh} of {request.whole.key.digest}".encode())
            file = partial(files.of, window) if files else None
            try:
                seen = await request.captioner.encode_as(request.call, key, file)
            except ImageNotCached:
                problem = "that needs the file, not its key"
        for record in (records[at] for at in members):
            if seen:
                await off_loop(_move_into, window, seen, record, request.size)
            else:
                record.notes.append(f"not zoomed: {problem}")


async def zoom_out(request: Request) -> None:
    """Put each zoomed caption's attention back on the whole image."""
    for record in request.live:
        if record.window:
            record.caption = await off_loop(_unzoomed, record.caption, record.window, request.size)


class _WindowFiles:
    """Each window as a file. The photo is decoded once for them all, and only if one is needed."""

    def __init__(self, photo: bytes, windows: Sequence[Box]) -> None:
        self._photo, self._windows = photo, windows
        self._files: dict[Box, bytes] = {}

    def of(self, wanted: Box) -> bytes:
        if not self._files:
            image = load_image(self._photo)
            for window in self._windows:
                x, y, width, height = window.xywh
                part = image.crop((x, y, x + width, y + height))
                part.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE), Image.Resampling.BICUBIC)
                self._files[window] = encode_png(part)
        return self._files[wanted]


def _move_into(window: Box, seen: Encoded, record: Record, size: Size) -> None:
    region = record.asked.thing
    assert isinstance(region, Box | Mask)
    inside: Box | Mask | None = None
    if isinstance(region, Mask):
        inside = mask_within(region, size, window)
    if inside is None:
        x, y, width, height = bounds(region, size).xywh
        across, down = seen.features.size[0] / window.width, seen.features.size[1] / window.height
        inside = Box((x - window.x) * across, (y - window.y) * down, width * across, height * down)
    record.target = replace(record.asked, regions=(inside,))
    record.window, record.image = window, seen


def _unzoomed(caption: Caption, window: Box, size: Size) -> Caption:
    def moved(attention: AttentionMap) -> AttentionMap:
        return AttentionMap(placed(attention.weights, window, size))

    return replace(
        caption,
        zoomed=True,
        words=tuple(replace(word, attention=moved(word.attention)) for word in caption.words),
        end_attention=moved(caption.end_attention) if caption.end_attention else None,
        alternatives=tuple(_unzoomed(other, window, size) for other in caption.alternatives),
    )


def windows_for(targets: Sequence[Target], size: Size) -> dict[Box, list[int]]:
    """Windows, each with the targets that share it; those of the smallest regions first."""
    small = {}
    for at, target in enumerate(targets):
        if _can_zoom(target):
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
