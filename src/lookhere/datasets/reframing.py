"""Bringing a data set's regions into upright pixels, once, as it is loaded."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.samples import Annotation, Sample
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat, Frame
from lookhere.images import image_orientation, image_size, read_image_file
from lookhere.regions import Box, Mask


def reframe(samples: Sequence[Sample], source: str, boxes: BoxFormat, stored_frame: bool) -> None:
    """Only fractions and the stored frame need the images to be opened."""
    listed = (each.numbers for sample in samples for each in sample.annotations)
    usable = [box for box in listed if box and all(isinstance(v, int | float) for v in box)]
    boxes.check_plausible(source, usable)
    if boxes.layout == "xywh" and not boxes.normalised and not stored_frame:
        return
    for sample in (each for each in samples if each.annotations):
        frame = Frame(sample.size or (1, 1))
        if stored_frame or boxes.normalised:
            try:
                data = read_image_file(sample.path)
                frame = Frame(image_size(data), image_orientation(data) if stored_frame else 1)
            except InvalidInput as error:
                sample.problem = error
                continue
            if sample.size == frame.size:
                sample.size = frame.upright_size
            elif sample.size and frame.size != frame.upright_size:
                sample.problem = size_mismatch(sample, frame.size, "; leave --frame stored out")
        sample.annotations = [_upright(each, boxes, frame) for each in sample.annotations]


def size_mismatch(sample: Sample, actual: tuple[int, int], if_turned: str) -> InvalidInput:
    assert sample.size
    return InvalidInput(
        "image",
        f"{sample.path.name} is {actual[0]} x {actual[1]}, but its record says "
        f"{sample.size[0]} x {sample.size[1]}{if_turned if sample.size == actual[::-1] else ''}",
    )


def _upright(annotation: Annotation, boxes: BoxFormat, frame: Frame) -> Annotation:
    if annotation.numbers:
        try:
            box = frame.upright(boxes.box(annotation.numbers, frame.size))
            assert isinstance(box, Box)
            annotation = replace(annotation, bbox=list(box.xywh))
        except InvalidInput as error:
            annotation = replace(annotation, bbox=error)
    if annotation.segmentation and frame.orientation != 1:
        with suppress(InvalidInput):  # it fails again on use, where it gets its line
            mask = frame.upright(segmentation_mask(annotation.segmentation, frame.size))
            assert isinstance(mask, Mask)
            runs = {"size": [mask.height, mask.width], "counts": mask.runs}
            annotation = replace(annotation, segmentation=runs)
    return annotation
