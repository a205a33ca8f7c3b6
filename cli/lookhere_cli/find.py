"""Find things in an image by text. It prints a box for each, the best first."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from lookhere.errors import InvalidInput
from lookhere_cli import backends, pictures
from lookhere_cli.flags import Flags, real, whole
from lookhere_cli.terminal import print_table

logger = logging.getLogger(__name__)

EXAMPLE = 'lookhere find photo.jpg "a red car" dog --overlay found.png'
MAIN_FLAGS = "--min-score", "--max-regions", "--segment", "--json", "--overlay", "--captioner"


def add_min_score(flags: Flags) -> None:
    meaning = "leave out boxes that are less likely to be right (default 0.2)"
    flags.add_argument("--min-score", type=real(0, 1), metavar="SHARE", help=meaning)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", type=Path)
    parser.add_argument("texts", metavar="TEXT", nargs="+", help="quote one of several words")
    add_min_score(parser)
    parser.add_argument(
        "--max-regions", type=whole(1, 256), metavar="N", help="boxes to list (default 100)"
    )
    parser.add_argument("--segment", action="store_true", help="also outline each thing")
    parser.add_argument("--skip-second-look", action="store_true", help="use the detector alone")
    parser.add_argument("--json", action="store_true", help="print JSON, with any masks")
    pictures.add_argument(parser, "save a picture with the boxes")
    backends.add_arguments(parser, vqa=False)


def stated(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of a search's options that were stated."""
    options = {
        "min_score": arguments.min_score,
        "max_regions": arguments.max_regions,
        "segment": arguments.segment or None,
        "skip_second_look": arguments.skip_second_look or arguments.namer == "none" or None,
    }
    return {name: value for name, value in options.items() if value is not None}


def roles(arguments: argparse.Namespace, outlines: bool) -> list[str]:
    """A search needs no captioner."""
    if arguments.finder == backends.NO_FINDER and not arguments.captioner:
        raise InvalidInput("finder", "is none, so nothing can be found; leave it out")
    return [backends.FINDER, backends.NAMER, *([backends.SEGMENTER] if outlines else [])]


def run(arguments: argparse.Namespace) -> int:
    from lookhere.searches import checked_queries, found_record
    from lookhere.show.found import found_picture

    texts = checked_queries(arguments.texts)
    if arguments.segment and not (arguments.json or arguments.overlay):
        raise InvalidInput("--segment", "cannot apply: only --json and --overlay show masks")
    data, photo, size = pictures.read(arguments)
    with backends.client(arguments, *roles(arguments, arguments.segment)) as client:
        found = list(client.find(data, texts, **stated(arguments)))
    if arguments.json:
        print(json.dumps({"regions": [found_record(each, size) for each in found]}))
    elif found:
        rows = []
        for number, each in enumerate(found, 1):
            box = ",".join(f"{value:.0f}" for value in each.box.xywh)
            rows.append([number, each.query, f"{each.score:.0%}", box])
        print_table(["#", "Text", "Score", "Box"], rows)
    if not found:
        logger.info("Nothing was found; a lower --min-score lists less likely boxes")
    if arguments.overlay:
        pictures.save(found_picture(photo, found, size), arguments.overlay)
    return 0
