"""A YOLO folder: images/, labels/ and a data.yaml, laid out as Ultralytics looks for them."""

import logging
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray
from skimage.measure import approximate_polygon, find_contours

from lookhere.datasets.coco import is_ignored, segmentation_mask
from lookhere.datasets.samples import id_text
from lookhere.datasets.splits import split_in
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat
from lookhere.regions import Box, Size
from lookhere_eval.export.contents import Contents, numbers_by_name
from lookhere_eval.journal import Record

logger = logging.getLogger(__name__)

_Points = NDArray[np.float64]  # (count, 2): x and y in pixels
_BOXES = BoxFormat("cxcywh", normalised=True)
_TOLERANCE = 0.5  # pixels by which a traced outline may stray from its mask's


def write_yolo(contents: Contents, out: Path, shapes: str | None = None) -> None:
    """`shapes` is "boxes" or "polygons". Unset, it is polygons if the lines have outlines."""
    lines = contents.lines
    if "annotation_id" not in next(lines.all()):
        raise InvalidInput("format", "yolo takes lines of regions; use csv for these")
    lines.need_photos()
    if shapes is None:
        has_outlines = any("segmentation" in it or it.get("region") == "mask" for it in lines.all())
        shapes = "polygons" if has_outlines else "boxes"
    outlines = _outlines_in_coco(contents) if shapes == "polygons" else None
    classes = contents.yolo_classes()
    numbers = numbers_by_name(classes)
    places: list[PurePosixPath] = []
    left_out: Counter[str] = Counter()
    for image, regions in contents.images():
        photo = lines.photo(image)
        if image.get("outside") or not photo or not photo.is_file():
            left_out[f"images that are not in {lines.images}"] += 1
            continue
        rows = []
        for line in regions:
            if (
                line.get("is_crowd")
                or line.get("is_ignored")
                or is_ignored(line.get("columns", {}))
            ):
                left_out["crowds and ignored regions, which YOLO cannot mark"] += 1
            elif not lines.is_unsure(line):
                rows.append(row_text(numbers[contents.class_of(line)], _shape(line, outlines)))
        places.append(_write_image(out, image["file"], photo, rows))
    if not places:
        raise InvalidInput("image-dir", f"no photograph is in {lines.images}; say where they are")
    for what, count in left_out.items():
        logger.warning("Left out %d %s", count, what)
    config = yaml.safe_dump(
        {**_splits(places), "names": classes}, sort_keys=False, allow_unicode=True
    )
    (out / "data.yaml").write_text(config, encoding="utf-8")


def row_text(number: int | str, values: Sequence[float]) -> str:
    return " ".join([str(number), *(f"{value:.6f}".rstrip("0").rstrip(".") for value in values)])


def corner_values(box: Box, size: Size) -> list[float]:
    """A box as a polygon, since Ultralytics cannot mix the two in a file."""
    left, top, right, bottom = BoxFormat("xyxy", normalised=True).values(box, size)
    return [left, top, right, top, right, bottom, left, bottom]


def _write_image(out: Path, name: str, photo: Path, rows: list[str]) -> PurePosixPath:
    """Gives the photo's place. Its labels' has `labels` for the last folder called `images`."""
    place = PurePosixPath(name)
    if "images" not in place.parent.parts:
        place = "images" / place
    labels = out / re.sub(r"(?s)(.*)/images/", r"\1/labels/", f"/{place.with_suffix('.txt')}")[1:]
    if labels.exists():
        problem = f"{name} would share {labels.name} with another image; rename one of them"
        raise InvalidInput("format", problem)
    for path in (out / place, labels):
        path.parent.mkdir(parents=True, exist_ok=True)
    # A copy, not a link: trainers repair damaged photos in place.
    shutil.copyfile(photo, out / place)
    labels.write_text("".join(f"{row}\n" for row in rows))
    return place


def _splits(places: Sequence[PurePosixPath]) -> dict[str, str | list[str]]:
    """By the folders' names. Ultralytics needs train and val, so one may stand in for the other."""
    folders: dict[str, set[str]] = {}
    for place in {place.parent for place in places}:
        after_images = place.parts.index("images") + 1
        named = [(at, split) for at, split in enumerate(map(split_in, place.parts), 1) if split]
        end, split = named[0] if named else (0, "train")
        key = next((key for key in ("val", "test") if split.startswith(key)), "train")
        folders.setdefault(key, set()).add("/".join(place.parts[: max(end, after_images)]))
    if "images" in folders.get("train", ()) and len(folders) > 1:
        logger.warning("Some images are in no split's folder, so train holds all of them")
    if not folders.keys() >= {"train", "val"}:
        logger.info("data.yaml has the same images for train and val; split them before training")
    stand_in = folders.get("train") or folders.get("val") or folders["test"]
    splits = {
        key: sorted(own) for key, own in ({"train": stand_in, "val": stand_in} | folders).items()
    }
    return {key: own[0] if len(own) == 1 else own for key, own in splits.items()}


def _outlines_in_coco(contents: Contents) -> dict[tuple[str, str], Any]:
    """Lines do not repeat the segmentations of a COCO file."""
    if not contents.lines.coco:
        return {}
    if not contents.dataset:
        problem = f"{contents.lines.coco} has the outlines, and is gone; say where it is now"
        raise InvalidInput("instances-file", problem)
    outlines = {}
    for sample in contents.dataset.samples:
        for annotation in sample.annotations:
            outlines[id_text(sample.id), id_text(annotation.id)] = annotation.segmentation
    return outlines


def _shape(line: Record, outlines: dict[tuple[str, str], Any] | None) -> list[float]:
    """`outlines` is None for boxes."""
    box, size = Box(*line["xywh"]), (line["image_width"], line["image_height"])
    if outlines is None:
        return _BOXES.values(box, size)
    key = id_text(line["image_id"]), id_text(line["annotation_id"])
    if segmentation := line.get("segmentation") or outlines.get(key):
        with suppress(InvalidInput):
            shares = (_joined(_rings(segmentation, size)) / size).clip(0, 1)
            return list(shares.ravel())
    return corner_values(box, size)


def _rings(segmentation: Any, size: Size) -> list[_Points]:
    """Its polygons; or, of run lengths, the outline of each part and of each hole."""
    mask = segmentation_mask(segmentation, size)  # which also checks polygons
    if isinstance(segmentation, list):
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        rings = [np.asarray(polygon, float).reshape(-1, 2) for polygon in polygons]
        return [ring for ring in rings if len(ring) >= 3]
    scale = np.divide(size, (mask.width, mask.height))
    rings = []
    for contour in find_contours(np.pad(mask.to_array(), 1), 0.5):
        fewer = approximate_polygon(contour, _TOLERANCE)
        closed = fewer if len(fewer) > 3 else contour
        # From rows and columns of the padded pixels' centres to x and y.
        rings.append((closed[:-1, ::-1] - 0.5) * scale)
    return rings


def _joined(rings: list[_Points]) -> _Points:
    """YOLO has one polygon for a thing, so each ring is reached by a bridge of no width."""
    whole, *others = rings
    for ring in others:
        start = int(np.square(ring - whole.mean(0)).sum(1).argmin())
        at = int(np.square(whole - ring[start]).sum(1).argmin())
        around = np.concatenate([ring[start:], ring[: start + 1]])
        whole = np.concatenate([whole[: at + 1], around, whole[at:]])
    return whole
