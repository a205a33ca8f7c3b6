"""Caption an image, once for each place that you point at."""

import argparse
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere.errors import InvalidInput
from lookhere_cli import backends, framing, pictures, steering
from lookhere_cli.flags import refuse_if_typed
from lookhere_cli.terminal import print_table, with_boxes

if TYPE_CHECKING:
    from PIL.Image import Image

    from lookhere import Caption, Client, Mask, Region, Target

logger = logging.getLogger(__name__)

EXAMPLE = "lookhere caption photo.jpg --box 40,60,200,150 --point 310,95"
MAIN_FLAGS = (
    *("--box", "--point", "--mask", "--box-format", "--labels", "--zoom", "--distinct"),
    *("--ground", "--segment", "--json", "--overlay", "--captioner"),
)
_HEADINGS = "#", "Name", "Sure", "Label", "Caption"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", type=Path)
    parser.add_argument("--json", action="store_true", help="print JSON")
    pictures.add_argument(parser, "save a picture of where each caption looked")
    parser.add_argument("--per-word", action="store_true", help="with --overlay or --json: by word")
    where = parser.add_argument_group("targets", "Repeat and mix these; each makes one caption.")
    framing.add_region_arguments(where)
    framing.add_region_arguments(where, avoid=True)
    where.add_argument("--together", action="store_true", help="join the regions into one target")
    where.add_argument("--control", action="store_true", help="add the whole image as a target")
    where.add_argument(
        "--sliding-window",
        action="store_true",
        help="the study's probe: nine windows, under the unlimited policy unless one is named",
    )
    framing.add_arguments(where)
    steering.add_naming_arguments(parser, without=())
    steering.add_arguments(parser)
    backends.add_arguments(parser, vqa=False)


def run(arguments: argparse.Namespace) -> int:
    from lookhere.records import caption_record

    if not (arguments.json or arguments.overlay):
        refuse_if_typed(arguments, ["--per-word"], "only --json and --overlay show attention")
    if not arguments.regions:
        about_regions = "--together", "--in-order", "--distinct", "--segment", "--name"
        refuse_if_typed(arguments, about_regions, "give boxes, points or masks")
    if arguments.in_order:
        refuse_if_typed(arguments, ["--together"], "--in-order visits the regions one by one")
    data, photo, size = pictures.read(arguments)
    targets = _targets(arguments, data, size)
    if len(targets) == 1:  # with nothing else to do, fail before a model loads
        targets[0].weights(size, (24, 24))
    roles = [*backends.captioning(arguments.segment), *backends.finding(targets[0])]
    with backends.client(arguments, *roles) as client:
        results = client.caption(data, targets).results
        is_drawn = arguments.segment and arguments.overlay
        outlines = _outlines(client, data, targets) if is_drawn else {}
    if arguments.json:
        records = [caption_record(each, arguments.per_word) for each in results]
        print(json.dumps({"captions": records}))
    else:
        rows = [_as_row(number, result) for number, result in enumerate(results, 1)]
        print_table(_HEADINGS, rows, map(_as_line, results))
    for number, result in enumerate(results, 1):
        _log_doubts(number, result)
    if arguments.overlay:
        _draw(arguments, photo, size, list(zip(targets, results, strict=True)), outlines)
    return 2 if any(isinstance(result, InvalidInput) for result in results) else 0


def _targets(arguments: argparse.Namespace, data: bytes, size: tuple[int, int]) -> list["Target"]:
    from dataclasses import replace

    from lookhere import WholeImage
    from lookhere.geometry import sliding_windows

    regions = framing.regions(arguments, data, size)
    like = replace(
        steering.template(arguments),
        avoid=tuple(framing.regions(arguments, data, size, avoid=True)),
        return_attention=bool(arguments.overlay or arguments.per_word),
    )
    if arguments.together or arguments.in_order:
        targets = [replace(like, regions=tuple(regions))]
    else:
        targets = [replace(like, regions=(region,)) for region in regions]
    if targets and (arguments.sliding_window or arguments.control):
        # These options are about the things pointed at, and a window is no thing.
        like = replace(like, in_order=False, distinct=False, segment=False, zoom=False, name="")
    if arguments.sliding_window:
        probe = replace(like, policy=like.policy or "unlimited")
        targets += [replace(probe, regions=(window,)) for window in sliding_windows()]
    if arguments.control:
        targets.append(replace(like, regions=(WholeImage(),)))
    return targets or [like]


def _as_row(number: int, result: "Caption | InvalidInput") -> tuple[object, ...]:
    if isinstance(result, InvalidInput):
        return number, "", "", "", "(failed)"
    sure = "" if result.name_confidence is None else f"{result.name_confidence:.0%}"
    label = result.label or ("(none)" if result.label_scores else "")
    return number, result.name, sure, label, _texts(result)


def _as_line(result: "Caption | InvalidInput") -> str:
    if isinstance(result, InvalidInput):
        return ""  # keeps line n the caption of target n
    return f"{_texts(result)}\t{result.label}" if result.label_scores else _texts(result)


def _texts(result: "Caption") -> str:
    texts = (with_boxes(each.text, each.spans) for each in (result, *result.alternatives))
    return " | ".join(" ".join(text.split()) for text in texts)


def _log_doubts(number: int, result: "Caption | InvalidInput") -> None:
    from lookhere.results import SURE

    if isinstance(result, InvalidInput):
        logger.error("lookhere: %s", result)
    elif result.note:
        logger.warning("caption %d: %s", number, result.note)
    elif result.name_confidence is not None and result.name_confidence < SURE:
        others = "".join(f", or {other.text}" for other in result.name_alternatives[:2])
        chance = f"{result.name_confidence:.0%}"
        logger.info("caption %d is unsure: %s (%s)%s", number, result.name, chance, others)
    elif result.unique is False:
        logger.info("caption %d may also fit another thing in the photo", number)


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
    from lookhere.show import render

    panels = []
    for target, result in outcomes:
        if isinstance(result, InvalidInput):
            continue
        boxes = [region for region in target.regions if isinstance(region, Box)]
        masks = [outlines[region] for region in target.regions if region in outlines]
        shown = [(render.summed_attention(result), result.text)]
        if arguments.per_word:
            shown += [(each.attention.weights, each.word) for each in result.words]
        for cells, title in shown:
            panels.append((render.picture(photo, cells, boxes, masks=masks, frame=size), title))
        first, _ = panels[-len(shown)]
        render.draw_phrases(first, render.phrase_boxes(result.text, result.spans), size)
    if panels:
        pictures.save(render.contact_sheet(panels), arguments.overlay)
