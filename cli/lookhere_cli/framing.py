"""The flags that point at parts of an image, and those that say what coordinates mean."""

import argparse
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lookhere.errors import InvalidInput
from lookhere_cli.flags import Flags, numbers

if TYPE_CHECKING:
    from lookhere import Region

logger = logging.getLogger(__name__)

COORDINATE_FLAGS = ("--box", "--point", "--avoid-box", "--avoid-point")
_SHAPES = {
    "box": ("X,Y,W,H", "a box, in pixels of the upright image"),
    "point": ("X,Y", "whatever is at this pixel"),
    "mask": ("FILE", "an image, .npy, or COCO polygons or run lengths"),
    "map": ("FILE", "attention weights of any shape, as .npy, an image or JSON"),
}


def add_arguments(flags: Flags) -> None:
    flags.add_argument(
        "--box-format",
        metavar="FORMAT",
        help="xywh (default), xyxy or cxcywh, in pixels; add -normalised for fractions of a side",
    )
    flags.add_argument(
        "--frame",
        choices=("upright", "stored"),
        default="upright",
        help="stored: regions refer to the pixels before EXIF orientation",
    )


def add_region_arguments(flags: Flags, avoid: bool = False) -> None:
    """They gather (shape, value) pairs, in the order typed, under `regions` or `avoid`."""
    for shape, (metavar, meaning) in _SHAPES.items():
        flags.add_argument(
            f"--avoid-{shape}" if avoid else f"--{shape}",
            dest="avoid" if avoid else "regions",
            action="append",
            default=[],
            type=partial(_parsed, shape),
            metavar=metavar,
            help=f"keep every target off this {shape}" if avoid else meaning,
        )


def regions(
    arguments: argparse.Namespace, image: bytes, size: tuple[int, int], avoid: bool = False
) -> list["Region"]:
    """The regions to look at, or to avoid, in upright pixels. A file may hold several masks."""
    from lookhere.datasets.region_files import load_map, load_masks
    from lookhere.framing import BoxFormat, Frame
    from lookhere.images import image_orientation
    from lookhere.regions import Box

    frame = Frame(size, image_orientation(image) if arguments.frame == "stored" else 1)
    units = BoxFormat.parse(arguments.box_format) if arguments.box_format else BoxFormat()
    given = arguments.avoid if avoid else arguments.regions
    units.check_plausible("box", [value for shape, value in given if shape == "box"])
    found: list[Region] = []
    for shape, value in given:
        if shape == "box":
            found.append(units.box(value, frame.size))
        elif shape == "point":
            found.append(units.point(value, frame.size))
        elif shape == "mask":
            found += load_masks(value, frame.size)
        else:
            found.append(load_map(value))
    upright = [frame.upright(region) for region in found]
    for box in (region for region in upright if isinstance(region, Box)):
        with suppress(InvalidInput):  # one that lies outside fails alone, later
            if note := box.clipping_note(size):
                logger.warning("a box reaches past the image, and is %s", note)
    return upright


def _parsed(shape: str, text: str) -> tuple[str, Any]:
    metavar = _SHAPES[shape][0]
    return shape, Path(text) if metavar == "FILE" else numbers(metavar)(text)
