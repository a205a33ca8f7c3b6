"""Find the things in an image, and name and caption each. It needs no boxes."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from lookhere_cli import backends, pictures, steering
from lookhere_cli.flags import Flags, real, refuse_if_typed, whole
from lookhere_cli.terminal import print_table, with_boxes

logger = logging.getLogger(__name__)

EXAMPLE = "lookhere describe photo.jpg --overlay things.png"
MAIN_FLAGS = (
    *("--max-regions", "--min-confidence", "--labels", "--ground", "--zoom", "--distinct"),
    *("--json", "--overlay", "--captioner"),
)


def add_finding_arguments(flags: Flags, most: int = 32) -> None:
    flags.add_argument(
        "--max-regions", type=whole(1, most), metavar="N", help="things to list (default 20)"
    )
    flags.add_argument(
        "--min-confidence",
        type=real(0, 1),
        metavar="SHARE",
        help="leave out things whose name is less sure (default 0.6)",
    )


def finding(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of its options that were stated."""
    stated = {name: getattr(arguments, name) for name in ("max_regions", "min_confidence")}
    return {name: value for name, value in stated.items() if value is not None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", type=Path)
    parser.add_argument("--json", action="store_true", help="print JSON, with the masks")
    pictures.add_argument(parser, "save a picture of the things, outlined and listed")
    add_finding_arguments(parser)
    steering.add_naming_arguments(parser, without=("in_order", "segment", "name"))
    steering.add_arguments(parser)
    backends.add_arguments(parser, vqa=False)


def run(arguments: argparse.Namespace) -> int:
    from lookhere.show.render import described

    if not arguments.json:
        refuse_if_typed(arguments, ["--candidates"], "only --json shows the other captions")
    data, photo, _ = pictures.read(arguments)
    like = steering.template(arguments)
    roles = [*backends.captioning(outlines=True), *backends.finding(like, describes=True)]
    with backends.client(arguments, *roles) as client:
        found = client.describe(data, like=like, **finding(arguments))
    if arguments.json:
        print(json.dumps(found.record()))
    else:
        print(with_boxes(found.caption, found.spans))
        rows = []
        for number, thing in enumerate(found.regions, 1):
            said, box = thing.caption, ",".join(f"{value:.0f}" for value in thing.box.xywh)
            text = with_boxes(said.text, said.spans)
            row = [number, said.name, f"{said.name_confidence:.0%}", box, text]
            rows.append([*row, said.label] if like.labels else row)
        headings = ["#", "Name", "Sure", "Box", "Caption"]
        print_table([*headings, "Label"] if like.labels else headings, rows)
    if not found.regions:
        logger.info("No thing was named surely enough; try a lower --min-confidence")
    if arguments.overlay:
        pictures.save(described(photo, found), arguments.overlay)
    return 0
