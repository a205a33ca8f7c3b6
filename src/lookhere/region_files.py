"""Reading masks and attention maps from files."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.json_file import read_json
from lookhere.errors import InvalidInput
from lookhere.images import load_grey
from lookhere.regions import AttentionMap, Mask, Size


def load_map(path: Path) -> AttentionMap:
    """From `.npy`, an image, or JSON: rows of numbers, or a map as the API returns it."""
    try:
        if path.suffix.lower() != ".json":
            return AttentionMap(_array(path))
        content, _ = read_json(path)
        return AttentionMap(_rows(content) if isinstance(content, dict) else content)
    except InvalidInput as error:
        raise InvalidInput(str(path), error.problem) from error


def _rows(content: dict[str, Any]) -> Any:
    try:
        return np.reshape(content["weights"], (content["height"], content["width"]))
    except (KeyError, TypeError, ValueError):
        return content.get("weights")


def load_mask(path: Path, size: Size) -> Mask:
    """From `.npy`, an image, or JSON: a COCO segmentation, or an annotation that holds one.

    `size` is that of the image that polygons were drawn on.
    """
    try:
        if path.suffix.lower() == ".json":
            content, _ = read_json(path)
            if isinstance(content, dict):
                content = content.get("segmentation", content)
            return segmentation_mask(content, size)
        values = _array(path)
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise InvalidInput("mask", "must hold finite numbers")
        # Whole numbers with few levels are labels. The rest is a soft or lossy mask.
        if values.dtype.kind in "biu" and len(np.unique(values)) <= 8:
            return Mask.from_array(values)
        return Mask.from_array(values > values.max() / 2)
    except InvalidInput as error:
        raise InvalidInput(str(path), error.problem) from error


def _array(path: Path) -> np.ndarray[Any, Any]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidInput("file", f"cannot be read: {error.strerror}") from error
    if not data.startswith(b"\x93NUMPY"):
        return load_grey(data)
    try:
        values: np.ndarray[Any, Any] = np.load(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # a damaged header fails in many ways
        raise InvalidInput("file", f"is not a readable array of numbers: {error}") from error
    if not values.size:
        raise InvalidInput("file", "holds an empty array")
    while values.ndim > 2 and 1 in (values.shape[0], values.shape[-1]):  # a batch or channel of one
        values = values[0] if len(values) == 1 else values[..., 0]
    return values
