"""Answer a question about an image, and show the thing that it is about."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere_cli import backends, framing, pictures, steering
from lookhere_cli.flags import refuse_if_typed

if TYPE_CHECKING:
    from lookhere import FocusedAnswer

EXAMPLE = """lookhere ask photo.jpg "What is on the table?"
lookhere ask photo.jpg "What colour is it?" --box 40,60,200,150"""
MAIN_FLAGS = "--box", "--point", "--mask", "--box-format", "--json", "--overlay", "--vqa"
_WORTH_SHOWING = 0.01


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", type=Path)
    parser.add_argument("question", metavar="QUESTION")
    parser.add_argument("--json", action="store_true", help="print JSON")
    pictures.add_argument(parser, "save a picture of that thing")
    where = parser.add_argument_group("pointing", "Repeat and mix these to ask about parts.")
    framing.add_region_arguments(where)
    framing.add_arguments(where)
    steering.add_level(parser)
    steering.add_arguments(parser)
    backends.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lookhere import Target
    from lookhere.asking import checked_like
    from lookhere.client.parts import checked_query
    from lookhere.show.render import contact_sheet, picture

    refuse_if_typed(arguments, ["--candidates"], "an answer comes with one caption")
    data, photo, size = pictures.read(arguments)
    # Bad input fails before a model loads.
    question = checked_query(arguments.question, framing.regions(arguments, data, size))
    like = checked_like(steering.template(arguments))
    Target(question.regions).weights(size, (24, 24))
    shows_mask = bool(arguments.json or arguments.overlay)
    roles = backends.captioning(shows_mask and _can_outline(arguments))
    with backends.client(arguments, *roles, backends.FINDER, backends.VQA) as client:
        result = client.ask(data, question, level=arguments.level, like=like, mask=shows_mask)
    if arguments.json:
        print(json.dumps({**result.record(), "level": arguments.level}))
    else:
        _print(result)
    if arguments.overlay:
        boxes, masks = [result.box] if result.box else [], [result.mask] if result.mask else []
        drawn = picture(photo, None, boxes, masks=masks, frame=size)
        pictures.save(contact_sheet([(drawn, result.caption or result.answer)]), arguments.overlay)
    return 0


def _can_outline(arguments: argparse.Namespace) -> bool:
    """The default segmenter is an extra, and an answer can do without its mask."""
    if arguments.captioner or arguments.segmenter:
        return True
    if arguments.finder == backends.NO_FINDER:  # then there is no thing to outline
        return False
    from lookhere_services.registry import why_no_segmenter

    return why_no_segmenter() is None


def _print(result: "FocusedAnswer") -> None:
    others = "".join(
        f", or {other.text} ({other.confidence:.0%})"
        for other in result.alternatives
        if other.confidence >= _WORTH_SHOWING
    )
    doubt = "" if result.sure else "not sure; perhaps "
    print(f"answer:  {doubt}{result.answer} ({result.confidence:.0%}){others}")
    if result.caption:
        print(f"caption: {result.caption}")
    if result.box:
        print(f"box:     {','.join(f'{round(value, 1):g}' for value in result.box.xywh)}")
    if result.name:
        print(f"name:    {result.name}")
