"""COCO instances and captions."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lookhere.datasets.json_file import Entry, JsonFile
from lookhere.datasets.samples import Annotation, Sample, without_point
from lookhere.errors import InvalidInput
from lookhere.images import check_size
from lookhere.limits import LIMITS, check_limit
from lookhere.regions import Mask, Size

# pycocotools takes about 50 bytes for each pixel of outline, and joins polygons one by one.
MAX_PERIMETER, MAX_POLYGONS = 1_000_000, 4096
_OWN_FIELDS = frozenset({"id", "image_id", "category_id", "bbox", "segmentation", "iscrowd"})


def read_images(
    file: JsonFile, locate: Callable[[Iterable[str]], dict[str, Path]]
) -> dict[str, Sample]:
    entries = file.by_id("images")
    names = {key: _file_name(entry) for key, entry in entries.items()}
    paths = locate(names.values())
    return {
        key: Sample(entry.id("id"), paths[names[key]], entry.size("width", "height"))
        for key, entry in entries.items()
    }


def _file_name(entry: Entry) -> str:
    """LVIS has only an address, which ends in COCO's folder and file. It is never fetched."""
    if entry.fields.get("file_name") is None and (url := entry.optional_text("coco_url")):
        return "/".join(url.partition("?")[0].split("/")[-2:])
    return entry.text("file_name")


def add_instances(file: JsonFile, samples: dict[str, Sample]) -> dict[str, str]:
    """Attach each region to its image. Returns the names of the categories, by id."""
    categories = file.by_id("categories", required=False)
    names = {key: entry.text("name").strip() for key, entry in categories.items()}
    listed = list(file.entries("annotations"))
    if not any("id" in entry.fields for entry in listed):
        for number, entry in enumerate(listed, 1):
            entry.fields["id"] = number
    seen: set[tuple[str, str]] = set()
    for position, entry in enumerate(listed):
        image_id = entry.key("image_id")
        if image_id not in samples:
            problem = entry.error(f"image_id {image_id} is not among the images")
            samples[image_id] = Sample(entry.id("image_id"), Path(image_id), problem=problem)
        if (image_id, entry.key("id")) in seen:
            raise entry.error(f"id {entry.id('id')!r} is used twice in image {image_id}")
        seen.add((image_id, entry.key("id")))
        samples[image_id].annotations.append(_annotation(entry, names, position))
    # Roboflow puts a parent of all classes first, which is no class itself.
    used = {entry.optional_text("category_id") for entry in listed}
    parents = {str(entry.fields.get("supercategory")) for entry in categories.values()}
    for key, entry in categories.items():
        is_root = entry.fields.get("supercategory") == "none" and names[key] in parents
        if is_root and key not in used:
            del names[key]
    return names


def is_partly_labelled(file: JsonFile) -> bool:
    """LVIS lists, for each image, the classes that were looked for and not found."""
    return any("neg_category_ids" in entry.fields for entry in file.entries("images"))


def category_facts(file: JsonFile) -> tuple[dict[str, tuple[str, ...]], dict[str, bool]]:
    """By name: each category's synonyms, as LVIS lists them, and whether COCO has it."""
    synonyms: dict[str, tuple[str, ...]] = {}
    in_coco: dict[str, bool] = {}
    for entry in file.entries("categories", required=False):
        name, listed = entry.text("name").strip(), entry.fields.get("synonyms")
        listed = listed if isinstance(listed, list) else [listed]
        if words := [each.replace("_", " ") for each in listed if each and isinstance(each, str)]:
            synonyms[name] = tuple(dict.fromkeys((*synonyms.get(name, ()), *words)))
        if (stated := entry.fields.get("in_coco")) is not None:
            in_coco[name] = in_coco.get(name, False) or is_set(stated)
    return synonyms, in_coco


def supercategories(file: JsonFile) -> dict[str, str]:
    """By the name of each category that states one."""
    found = {}
    for entry in file.entries("categories", required=False):
        if isinstance(group := entry.fields.get("supercategory"), str) and group:
            found[entry.text("name").strip()] = group
    return found


def add_captions(file: JsonFile, samples: dict[str, Sample]) -> None:
    for entry in file.entries("annotations"):
        if sample := samples.get(entry.key("image_id")):
            sample.captions.append(entry.text("caption"))


def segmentation_mask(segmentation: Any, size: Size) -> Mask:
    """A mask from COCO polygons, or from run lengths, compressed or not."""
    try:
        if isinstance(segmentation, dict):
            height, width = (int(without_point(str(side))) for side in segmentation["size"])
            counts = segmentation["counts"]
            if isinstance(counts, str):
                runs = _expand(counts)
            else:  # scripts and data frames write 48 as 48.0 or "48"
                runs = [int(without_point(str(count))) for count in counts]
        else:
            (width, height), runs = size, _polygon_runs(segmentation or [], size)
        check_limit("segmentation", len(runs), LIMITS.max_map_cells, "runs")
        return Mask(height, width, runs)
    except InvalidInput:
        raise
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InvalidInput("segmentation", "is neither polygons nor run lengths") from error


def _polygon_runs(polygons: list[Any], size: Size) -> list[int]:
    from pycocotools import mask as coco_mask

    if polygons and not isinstance(polygons[0], list):  # one polygon, not wrapped in a list
        polygons = [polygons]
    # pycocotools would take two points for a box, and walks every pixel of an edge.
    outlines = [np.asarray(polygon, dtype=float).ravel() for polygon in polygons]
    outlines = [points for points in outlines if len(points) >= 6]
    if not outlines:
        raise InvalidInput("segmentation", "has no polygon of three or more points")
    if any(len(points) % 2 or not (abs(points) <= 10 * max(size)).all() for points in outlines):
        raise InvalidInput("segmentation", "has a polygon that is not x, y pairs near the image")
    check_size("segmentation", *size)
    check_limit("segmentation", len(outlines), MAX_POLYGONS, "polygons")
    corners = [points.reshape(-1, 2) for points in outlines]
    edges = np.concatenate([abs(each - np.roll(each, 1, 0)).max(1) for each in corners])
    check_limit("segmentation", int(np.ceil(edges).sum()), MAX_PERIMETER, "pixels of outline")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        parts = coco_mask.frPyObjects([points.tolist() for points in outlines], size[1], size[0])
        return _expand(coco_mask.merge(parts)["counts"].decode())


def _expand(compressed: str) -> list[int]:
    """COCO's text form of run lengths. pycocotools' decoder leaves short input unchecked.

    A count is signed, in five-bit groups from the lowest; from the fourth on it is a difference
    from the count two before.
    """
    runs: list[int] = []
    value = shift = 0
    for character in compressed:
        group = ord(character) - 48
        if not 0 <= group < 64 or shift > 30:
            raise ValueError(character)
        value |= (group & 31) << shift
        shift += 5
        if group < 32:
            value -= (1 << shift) if group & 16 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def rotation(extra: Mapping[str, Any]) -> float:
    """CVAT's exports hold a turned box as the unturned one, with degrees in its attributes."""
    attributes = extra.get("attributes")
    return _angle(attributes.get("rotation")) if isinstance(attributes, dict) else 0


def rotation_note(extra: Mapping[str, Any]) -> str | None:
    """Other tools' angles are not applied: their units, directions and pivots differ."""
    for key, value in extra.items():
        if key.lower() in ("rotation", "angle", "theta") and _angle(value):
            return f"its {key} of {value} is ignored"
    return None


def _angle(value: Any) -> float:
    try:
        return float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return 0


def _annotation(entry: Entry, names: dict[str, str], position: int) -> Annotation:
    extra = {key: value for key, value in entry.fields.items() if key not in _OWN_FIELDS}
    is_crowd, attributes = entry.fields.get("iscrowd"), extra.get("attributes")
    if isinstance(attributes, dict) and "occluded" in attributes:
        is_crowd = attributes.get("is_crowd")  # CVAT sets iscrowd on every mask and ellipse
    return Annotation(
        entry.id("id"),
        names.get(entry.optional_text("category_id") or ""),
        entry.fields.get("bbox"),
        entry.fields.get("segmentation"),
        is_set(is_crowd),
        extra,
        rotation(extra),
        rotation_note(extra),
        is_ignored=is_ignored(extra),
        position=position,
    )


def is_ignored(extra: Mapping[str, Any]) -> bool:
    """VOC's `difficult`, and the `ignore` that converters to COCO make of it."""
    return any(is_set(extra[key]) for key in extra if key.lower() in ("difficult", "ignore"))


def is_set(flag: Any) -> bool:
    return str(flag).lower() in ("1", "1.0", "true")
