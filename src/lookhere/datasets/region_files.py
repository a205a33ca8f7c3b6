"""Reading masks and attention maps from files."""

import io
import logging
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.json_file import read_json
from lookhere.errors import InvalidInput
from lookhere.images import load_unconverted
from lookhere.regions import AttentionMap, Mask, Size

logger = logging.getLogger(__name__)

_Array = np.ndarray[Any, Any]
_Reading = tuple[_Array, str | None]  # what is inside; and why, where one could read it otherwise


def load_map(path: Path) -> AttentionMap:
    """From `.npy`, an image, or JSON: rows of numbers, or a map as the API returns it."""
    try:
        if path.suffix.lower() != ".json":
            return AttentionMap(_weights(_content(path)))
        content, _ = read_json(path)
        return AttentionMap(_rows(content) if isinstance(content, dict) else content)
    except InvalidInput as error:
        raise InvalidInput(str(path), error.problem) from error


def _rows(content: dict[str, Any]) -> Any:
    try:
        return np.reshape(content["weights"], (content["height"], content["width"]))
    except (KeyError, TypeError, ValueError):
        return content.get("weights")


def load_masks(path: Path, size: Size) -> list[Mask]:
    """From `.npy`, an image, or JSON: a COCO segmentation, an annotation, or SAM's list of them."""
    try:
        if path.suffix.lower() == ".json":
            return [segmentation_mask(each, size) for each in _segmentations(read_json(path)[0])]
        content = _content(path)
        inside, reading = _inside(content) if isinstance(content, np.ndarray) else _drawn(content)
        mask = Mask.from_array(inside)
    except InvalidInput as error:
        raise InvalidInput(str(path), error.problem) from error
    if reading:
        logger.warning("%s: %s", path, reading)
    return [mask]


def _segmentations(content: Any) -> list[Any]:
    if isinstance(content, dict) and "image" in content:  # a file of SA-1B
        content = content.get("annotations", content)
    is_list = isinstance(content, list) and content and all(isinstance(c, dict) for c in content)
    listed = content if is_list else [content]
    return [each.get("segmentation", each) if isinstance(each, dict) else each for each in listed]


def _drawn(image: Image.Image) -> _Reading:
    if image.mode.startswith(("I", "F")):
        return _inside(np.asarray(image))
    pixels = np.asarray(image.convert("RGBA"))
    brightness, alpha = pixels[..., :3].max(axis=2), pixels[..., 3]
    is_grey = bool((pixels[..., :3].min(axis=2) == brightness).all())
    if image.mode == "P" and not is_grey:
        ids = np.asarray(image)
        background = (brightness == 0) | (alpha == 0)
        if background.any() and (background == (ids == 0)).all():  # as VOC and DAVIS store labels
            return _labels(ids, void=255)
    if alpha.min() == alpha.max():
        return _inside(brightness, may_have_void=is_grey)
    opaque = alpha > alpha.max() / 2
    shown = brightness[opaque]
    if 0 < (shown == 0).mean() < 1 and np.isin(shown, (0, shown.max())).mean() > 0.9:
        return opaque & (brightness > shown.max() / 2), "black and transparent are both outside"
    return opaque, None  # a cut-out, or paint on a clear layer


def _inside(values: _Array, may_have_void: bool = True) -> _Reading:
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InvalidInput("mask", "must hold finite numbers")
    if values.ndim != 2:
        raise InvalidInput("mask", f"must have two dimensions, not shape {values.shape}")
    levels = np.unique(values).astype(float)
    low, peak = levels[0], levels[-1]
    is_whole = (levels % 1 == 0).all()
    if not is_whole and low >= -0.25 and 0.5 < peak <= 1.25:  # resizing overshoots a little
        return values > 0.5, None if len(levels) <= 2 else "probabilities above 0.5 are inside"
    if not is_whole and low >= -0.25 and peak <= 0.5:
        raise InvalidInput(
            "mask",
            f"its probabilities reach only {peak:g}, so no pixel is above 0.5; "
            "threshold it yourself, or give it as an attention map",
        )
    if low < 0:
        return values > 0, "values above 0 are inside, as for logits or labels with -1 for ignore"
    if len(levels) <= 2:
        return values > (low if len(levels) == 2 else 0), None
    if not is_whole or _is_soft(values, levels):
        is_crisp = ((values > 0.1 * peak) & (values < 0.9 * peak)).mean() < 0.05
        return values > peak / 2, None if is_crisp else f"values above {peak / 2:g} are inside"
    # Void stands apart from the ids: 255 is void in 0, 1, 255, but a label in 0, 128, 255.
    gaps = np.diff(levels)
    is_apart = peak > 255 or levels[-2] < 64 or (len(levels) > 8 and gaps[-1] > 2 * np.median(gaps))
    has_void = may_have_void and peak in (255, 65535) and is_apart
    return _labels(values, void=peak if has_void else None)


def _is_soft(values: _Array, levels: _Array) -> bool:
    """Labels fill flat patches. A soft or lossy mask has thin rims, noise or slopes."""
    peak = levels[-1]
    is_few_and_distinct = len(levels) <= 8 and levels[0] == 0 and np.diff(levels).min() > 8
    if peak < 100 or is_few_and_distinct:
        return False
    wide = values.astype(np.float32)
    down, across = np.diff(wide, axis=0, append=wide[-1:]), np.diff(wide, append=wide[:, -1:])
    is_flat = (down == 0) & (across == 0)
    if is_flat[(wide > 0) & (wide < peak)].mean() < 0.5:
        return True
    # Broad slopes are flat in places too, but climb through many levels in small steps.
    steps = abs(np.concatenate([down[down != 0], across[across != 0]]))
    return bool(len(levels) > 32 and np.median(steps) <= max(2, peak / 256))


def _labels(ids: _Array, void: float | None) -> _Reading:
    inside = ids != 0
    has_void = void is not None and (ids == void).any() and (inside & (ids != void)).any()
    if has_void:
        inside &= ids != void
    count = len(np.unique(ids[inside]))
    if inside.all() and count > 1:
        raise InvalidInput("mask", f"has {count} labels and no background of 0; save one of them")
    readings = [f"its {count} labels are all inside"] if count > 1 else []
    readings += [f"{void:g} is taken for void, and is outside"] if has_void else []
    return inside, "; ".join(readings) or None


def _weights(content: _Array | Image.Image) -> _Array:
    """An image's brightness at its own depth. Transparent pixels are zero."""
    if isinstance(content, np.ndarray) or content.mode.startswith(("I", "F")):
        return np.asarray(content)
    pixels = np.asarray(content.convert("RGBA"))
    colour, alpha = pixels[..., :3].max(axis=2), pixels[..., 3]
    if alpha.min() == 255:
        return np.asarray(colour)
    painted = colour * (alpha / np.float32(255))
    # Black paint on a transparent layer lives in the alpha channel alone.
    return np.asarray(painted if painted.any() else alpha)


def _content(path: Path) -> _Array | Image.Image:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidInput("file", f"cannot be read: {error.strerror}") from error
    if not data.startswith(b"\x93NUMPY"):
        return load_unconverted(data)
    try:
        values: _Array = np.load(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # a damaged header fails in many ways
        raise InvalidInput("file", f"is not a readable array of numbers: {error}") from error
    if not values.size:
        raise InvalidInput("file", "holds an empty array")
    while values.ndim > 2 and 1 in (values.shape[0], values.shape[-1]):  # a batch or channel of one
        values = values[0] if len(values) == 1 else values[..., 0]
    return values
