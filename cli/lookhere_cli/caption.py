"""Caption an image, once for each place that you point at."""

import argparse
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lookhere.errors import InvalidInput
from lookhere_cli import backends, framing, pictures, steering
from lookhere_cli.flags import numbers

if TYPE_CHECKING:
    from PIL.Image import Image

    from lookhere import Caption, Client, Mask, Region, Target
    from lookhere.framing import BoxFormat

logger = logging.getLogger(__name__)

COORDINATE_FLAGS = ("--box", "--point", "--avoid-box", "--avoid-point")
_SHAPES = {
    "box": ("X,Y,W,H", "a box, in pixels of the upright image"),
    "point": ("X,Y", "whatever is at this pixel"),
    "mask": ("FILE", "an image, .npy, or JSON with COCO polygons or run lengths"),
    "map": ("FILE", "attention weights of any shape, as .npy, an image or JSON"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", type=Path)
    parser.add_argument("--json", action="store_true", help="print JSON")
    pictures.add_argument(parser, "save a picture of the attention applied to each caption")
    parser.add_argument("--per-word", action="store_true", help="with --overlay or --json: by word")
    where = parser.add_argument_group("targets", "Repeat and mix these; each makes one caption.")
    for prefix, dest in (("", "regions"), ("avoid-", "avoid")):
        for shape, (metavar, meaning) in _SHAPES.items():
            parse = Path if metavar == "FILE" else numbers(metavar)
            where.add_argument(
                f"--{prefix}{shape}",
                dest=dest,
                action="append",
                default=[],
                type=lambda text, shape=shape, parse=parse: (shape, parse(text)),  # type: ignore[misc]
                metavar=metavar,
                help=f"keep every target off this {shape}" if prefix else meaning,
            )
    where.add_argument("--together", action="store_true", help="join the regions into one target")
    where.add_argument(
        "--in-order", action="store_true", help="one caption that visits them in turn"
    )
    where.add_argument("--control", action="store_true", help="add the whole image as a target")
    where.add_argument(
        "--sliding-window",
        action="store_true",
        help="the study's probe: nine windows, under the unlimited policy unless one is named",
    )
    framing.add_arguments(where)
    steering.add_naming_arguments(parser)
    steering.add_arguments(parser)
    backends.add_arguments(parser, vqa=False)


def run(arguments: argparse.Namespace) -> int:
    from lookhere.formats import caption_record
    from lookhere.limits import LIMITS
    from lookhere.results import SURE

    data, photo, size = pictures.read(arguments.image)
    targets = _targets(arguments, data, size)
    results: list[Caption | InvalidInput] = []
    if len(targets) == 1:  # with nothing else to do, fail before a model loads
        targets[0].weights(size, (24, 24))
    with backends.client(arguments, *backends.captioning(arguments.segment)) as client:
        for start in range(0, len(targets), LIMITS.max_items):
            results += client.caption(data, targets[start : start + LIMITS.max_items]).results
        is_drawn = arguments.segment and arguments.overlay
        outlines = _outlines(client, data, targets) if is_drawn else {}
    if arguments.json:
        records = [caption_record(each, arguments.per_word) for each in results]
        print(json.dumps({"captions": records}))
    for number, result in enumerate(results, 1):
        if isinstance(result, InvalidInput):
            logger.error("lookhere: %s", result)
        elif result.note:
            logger.warning("caption %d: %s", number, result.note)
        elif result.name_confidence is not None and result.name_confidence < SURE:
            others = "".join(f", or {other.text}" for other in result.name_alternatives[:2])
            chance = f"{result.name_confidence:.0%}"
            logger.info("caption %d is unsure: %s (%s)%s", number, result.name, chance, others)
        if not arguments.json:
            print(_as_line(result))
    if arguments.overlay:
        _draw(arguments, photo, size, list(zip(targets, results, strict=True)), outlines)
    return 2 if any(isinstance(result, InvalidInput) for result in results) else 0


def _targets(arguments: argparse.Namespace, data: bytes, size: tuple[int, int]) -> list["Target"]:
    from dataclasses import replace

    from lookhere import WholeImage
    from lookhere.framing import BoxFormat, Frame
    from lookhere.geometry import sliding_windows
    from lookhere.images import image_orientation

    frame = Frame(size, image_orientation(data) if arguments.frame == "stored" else 1)
    boxes = BoxFormat.parse(arguments.box_format) if arguments.box_format else BoxFormat()
    given = [*arguments.regions, *arguments.avoid]
    boxes.check_plausible("box", [value for shape, value in given if shape == "box"])

    def placed(pointers: list[tuple[str, Any]]) -> list["Region"]:
        found = (region for each in pointers for region in _regions(*each, boxes, frame.size))
        return list(map(frame.upright, found))

    like = replace(
        steering.template(arguments),
        avoid=tuple(placed(arguments.avoid)),
        return_attention=bool(arguments.overlay or arguments.per_word),
    )
    regions = placed(arguments.regions)
    if arguments.in_order and not regions:
        raise InvalidInput("in-order", "give the boxes, points or masks to visit")
    is_joined = (arguments.together or arguments.in_order) and regions
    groups = [regions] if is_joined else [[region] for region in regions]
    targets = [replace(like, regions=tuple(g), in_order=arguments.in_order) for g in groups]
    if arguments.sliding_window:
        probe = replace(like, policy=like.policy or "unlimited")
        targets += [replace(probe, regions=(window,)) for window in sliding_windows()]
    if arguments.control:
        targets.append(replace(like, regions=(WholeImage(),)))
    return targets or [like]


def _regions(
    shape: str, value: Any, boxes: "BoxFormat", size: tuple[int, int]
) -> Sequence["Region"]:
    """A file may hold several masks."""
    from lookhere.region_files import load_map, load_masks

    if shape in ("box", "point"):
        return [boxes.box(value, size) if shape == "box" else boxes.point(value, size)]
    return load_masks(value, size) if shape == "mask" else [load_map(value)]


def _as_line(result: "Caption | InvalidInput") -> str:
    if isinstance(result, InvalidInput):
        return ""  # keeps line n the caption of target n
    line = " | ".join(" ".join(each.text.split()) for each in (result, *result.alternatives))
    return f"{line}\t{result.label}" if result.label else line


def _outlines(client: "Client", data: bytes, targets: list["Target"]) -> dict["Region", "Mask"]:
    from lookhere.descriptions import pointers

    regions = pointers(targets)
    found = zip(regions, client.segment(data, regions).results, strict=True)
    return {region: mask for region, mask in found if not isinstance(mask, InvalidInput)}


def _draw(
    arguments: argparse.Namespace,
    photo: "Image",
    size: tuple[int, int],
    outcomes: list[tuple["Target", "Caption | InvalidInput"]],
    outlines: dict["Region", "Mask"],
) -> None:
    from lookhere import Box
    from lookhere.render import contact_sheet, picture, summed_attention

    panels = []
    for target, result in outcomes:
        if isinstance(result, InvalidInput):
            continue
        boxes = [region for region in target.regions if isinstance(region, Box)]
        masks = [outlines[region] for region in target.regions if region in outlines]
        shown = [(summed_attention(result), result.text)]
        if arguments.per_word:
            shown += [(each.attention.weights, each.word) for each in result.words]
        panels += [
            (picture(photo, cells, boxes, masks=masks, frame=size), title) for cells, title in shown
        ]
    if panels:
        pictures.save(contact_sheet(panels, legend=True), arguments.overlay)
