"""Answer a question about an image, and caption where the answer looked."""

import argparse
import json
from pathlib import Path

from lookhere_cli import backends, pictures, steering
from lookhere_cli.flags import numbers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", type=Path)
    parser.add_argument("question", metavar="QUESTION")
    parser.add_argument("--json", action="store_true", help="print JSON")
    pictures.add_argument(parser, "save a picture of where it looked")
    where = parser.add_argument_group(
        "pointing", "Repeat and mix these to ask about parts of the image, in its upright pixels."
    )
    for flag, metavar in (("--box", "X,Y,W,H"), ("--point", "X,Y"), ("--mask", "FILE")):
        parse = Path if metavar == "FILE" else numbers(metavar)
        where.add_argument(flag, action="append", default=[], type=parse, metavar=metavar)
    steering.add_level(parser)
    steering.add_arguments(parser)
    backends.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from dataclasses import asdict, replace

    from lookhere import Box, Point, Query, Region, Target
    from lookhere.region_files import load_masks
    from lookhere.render import contact_sheet, picture

    question, like = Query(arguments.question), steering.template(arguments)
    data, photo, size = pictures.read(arguments.image)
    regions: list[Region] = [Box(*each) for each in arguments.box]
    regions += [Point(*each) for each in arguments.point]
    regions += [mask for path in arguments.mask for mask in load_masks(path, size)]
    question = replace(question, regions=tuple(regions))
    Target(regions).weights(size, (24, 24))  # fail before a model loads
    with backends.client(arguments, backends.CAPTIONER, backends.VQA) as client:
        result = client.ask(data, question, level=arguments.level, like=like)
    box = [round(value, 1) for value in result.box.xywh]
    if arguments.json:
        fields = {key: value for key, value in asdict(result).items() if key != "attention"}
        print(json.dumps({**fields, "box": box, "level": arguments.level}))
    else:
        others = "".join(f", or {o.text} ({o.confidence:.0%})" for o in result.alternatives)
        print(f"answer:  {result.answer} ({result.confidence:.0%}){others}")
        print(f"caption: {result.caption}")
        print(f"box:     {','.join(f'{value:g}' for value in box)}")
    if arguments.overlay:
        drawn = picture(photo, result.attention.weights, [result.box], frame=size)
        pictures.save(contact_sheet([(drawn, result.caption)], legend=True), arguments.overlay)
    return 0
