"""Bringing a data set's regions into upright pixels, once, and saying what is doubtful in them."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.samples import Annotation, Sample, size_mismatch
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat, Frame
from lookhere.images import image_orientation, image_size
from lookhere.regions import Box, Mask, Size

logger = logging.getLogger(__name__)

_IMAGES_TO_MEASURE = 20  # where a file states no sizes, enough to tell corners from sizes


def set_upright(samples: Sequence[Sample], source: str, boxes: BoxFormat, stored: bool) -> None:
    """Only fractions and the stored frame need every image to be opened."""
    boxes.check_plausible(source, [box for sample in samples for box in _numbers(sample)])
    if boxes == BoxFormat():
        _warn_of_corners(samples, source)
    as_written = boxes.layout == "xywh" and not boxes.normalised and not stored
    for sample in (each for each in samples if each.annotations):
        frame = Frame(sample.size or (1, 1))
        if stored or boxes.normalised:
            try:
                data = sample.read()
                frame = Frame(image_size(data), image_orientation(data) if stored else 1)
            except InvalidInput as error:
                sample.problem = sample.problem or error
                continue
            if sample.size == frame.size:
                sample.size = frame.upright_size
            elif sample.size and frame.size != frame.upright_size:
                sample.problem = size_mismatch(sample, frame.size, "; leave --frame stored out")
        sample.annotations = [
            each if as_written and not each.rotation else _upright(each, boxes, frame)
            for each in sample.annotations
        ]
    _warn_of_notes(samples)


def _numbers(sample: Sample) -> list[list[float]]:
    listed = (each.numbers for each in sample.annotations)
    return [box for box in listed if box and all(isinstance(v, int | float) for v in box)]


def _upright(annotation: Annotation, boxes: BoxFormat, frame: Frame) -> Annotation:
    if boxes.normalised and (scaled := _in_pixels(annotation.segmentation, frame.size)):
        annotation = replace(annotation, segmentation=scaled)
    if annotation.numbers:
        annotation = replace(annotation, given_bbox=annotation.bbox)
        try:
            box = boxes.box(annotation.numbers or (), frame.size)
            if annotation.rotation:
                box, outline = _rotated(box, annotation.rotation)
                annotation = replace(annotation, segmentation=annotation.segmentation or [outline])
            upright = frame.upright(box)
            assert isinstance(upright, Box)
            annotation = replace(annotation, bbox=list(upright.xywh))
        except InvalidInput as error:
            annotation = replace(annotation, bbox=error)
    if annotation.segmentation and frame.orientation != 1:
        with suppress(InvalidInput):  # it fails again on use, where it gets its line
            mask = frame.upright(segmentation_mask(annotation.segmentation, frame.size))
            assert isinstance(mask, Mask)
            runs = {"size": [mask.height, mask.width], "counts": mask.runs}
            annotation = replace(annotation, segmentation=runs)
    return annotation


def _in_pixels(segmentation: Any, size: Size) -> list[list[float]] | None:
    """Polygons of fractions, scaled. None for anything else, such as polygons of pixels."""
    if not segmentation or not isinstance(segmentation, list):
        return None
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    try:
        outlines = [np.asarray(polygon, float).reshape(-1, 2) for polygon in polygons]
    except (TypeError, ValueError, OverflowError):
        return None
    if not all((abs(points) <= 1.5).all() for points in outlines):
        return None
    return [(points * size).ravel().tolist() for points in outlines]


def _rotated(box: Box, degrees: float) -> tuple[Box, list[float]]:
    """The box around one that is turned clockwise about its centre, and that one's corners."""
    if not math.isfinite(degrees):
        raise InvalidInput("rotation", f"{degrees} is not an angle")
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half = np.array([box.width, box.height]) / 2
    offsets = half * [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    corners = (offsets @ [[cos, sin], [-sin, cos]] + half + (box.x, box.y)).round(6)
    return Box(*corners.min(0), *np.ptp(corners, 0)), corners.ravel().tolist()


def _warn_of_corners(samples: Sequence[Sample], source: str) -> None:
    """Scripts often write x1, y1, x2, y2 where COCO has x, y, width, height."""
    listed = [box for sample in samples for box in _numbers(sample)]
    if sum(c > a and d > b for a, b, c, d in listed) < 0.95 * len(listed):
        return
    count = overrun = fit = measured = 0
    for sample in (each for each in samples if each.annotations):
        size = sample.size
        if not size and (measured := measured + 1) <= _IMAGES_TO_MEASURE:
            with suppress(InvalidInput):
                size = image_size(sample.read())
        if size:
            width, height = size[0] + 1, size[1] + 1
            for a, b, c, d in _numbers(sample):
                count += 1
                fit += c <= width and d <= height
                with suppress(OverflowError):
                    overrun += a + c > width or b + d > height
    if overrun and overrun >= 0.1 * count and fit >= 0.95 * count:
        logger.warning(
            "%s: %d of %d boxes overrun their image as x, y, width, height, but fit as corners; "
            "if they are corners, give --box-format xyxy, or name a table's columns x1,y1,x2,y2",
            *(source, overrun, count),
        )


def _warn_of_notes(samples: Sequence[Sample]) -> None:
    noted = [
        (each, sample, note)
        for sample in samples
        for each in sample.annotations
        if (note := each.note_within(sample.size))
    ]
    if noted:
        annotation, sample, note = noted[0]
        message = "%d regions are not used just as written, such as %r of image %r: %s"
        logger.warning(message, len(noted), annotation.id, sample.id, note)
