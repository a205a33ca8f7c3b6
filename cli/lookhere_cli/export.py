"""Turn the lines of `annotate` or `audit` into a file for the next tool."""

import argparse
import logging
from pathlib import Path

from lookhere.errors import InvalidInput
from lookhere_cli.flags import real, refuse_if_typed, whole

logger = logging.getLogger(__name__)

SUFFIXES = {
    "coco": (".json",),
    "yolo": (),  # a folder
    "csv": (".csv",),
    "parquet": (".parquet", ".pq"),
    "label-studio": (".json",),
    "html": (".html", ".htm"),
    "odvg": (".jsonl", ".ndjson", ".json"),
}
_OWN_FLAGS = {
    "yolo": ["--shapes"],
    "label-studio": ["--image-url"],
    "html": ["--only-findings", "--photo-size"],
}
_OTHER_SUFFIXES = (".tsv", ".xlsx", ".xls", ".xml", ".gz", ".zip", ".arrow")

EXAMPLE = "lookhere export captions.jsonl --out review.html"
MAIN_FLAGS = (
    *("--format", "--min-confidence", "--shapes", "--only-findings"),
    *("--image-dir", "--instances-file", "--image-url"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lines", metavar="FILE.jsonl", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--format", choices=list(SUFFIXES), help="needed unless OUT's suffix tells")
    parser.add_argument(
        "--min-confidence",
        type=real(0, 1),
        default=0,
        metavar="SHARE",
        help="leave out lines that are less sure; coco keeps their boxes, with no caption",
    )
    parser.add_argument(
        "--shapes", choices=("boxes", "polygons"), help="yolo: polygons if the lines have outlines"
    )
    parser.add_argument(
        "--only-findings", action="store_true", help="html: leave out what an audit passed"
    )
    parser.add_argument(
        "--photo-size", type=whole(64), metavar="PIXELS", help="html: longer side (default 512)"
    )
    parser.add_argument("--image-dir", type=Path, metavar="DIR", help="if the images moved")
    parser.add_argument(
        "--instances-file", type=Path, metavar="FILE", help="if the COCO file moved"
    )
    parser.add_argument("--image-url", metavar="PREFIX", help="label-studio: goes before each file")


def promises_another(path: Path, own: tuple[str, ...]) -> bool:
    known = {*_OTHER_SUFFIXES, *(suffix for each in SUFFIXES.values() for suffix in each)}
    return path.suffix.lower() in known - set(own)


def run(arguments: argparse.Namespace) -> int:
    from lookhere.stored.outputs import Output, OutputFolder
    from lookhere_eval.export import coco, odvg, review, source, tables, tasks, yolo
    from lookhere_eval.export.contents import Contents
    from lookhere_eval.export.lines import Lines

    kind = _format(arguments)
    for other, flags in _OWN_FLAGS.items():
        if other != kind:
            refuse_if_typed(arguments, flags, f"it is for --format {other}")
    lines = Lines.of(
        arguments.lines, arguments.min_confidence, arguments.image_dir, arguments.instances_file
    )
    checked = source.check(lines)
    output: Output | OutputFolder = Output(arguments.out, "export", lines.inputs)
    if kind == "yolo":
        output = OutputFolder(arguments.out, [*lines.inputs, *filter(None, [lines.images])])
    with output.writing() as draft:
        if kind == "coco":
            coco.write_coco(lines, checked.dataset, draft)
        elif kind == "yolo":
            yolo.write_yolo(Contents(lines, checked.dataset), draft, arguments.shapes)
        elif kind == "odvg":
            odvg.write_odvg(lines, draft)
        elif kind == "csv":
            tables.write_csv(lines, draft)
        elif kind == "parquet":
            tables.write_parquet(lines, draft)
        elif kind == "label-studio":
            tasks.write_tasks(lines, draft, arguments.image_url or tasks.LOCAL_FILES)
        else:
            if arguments.image_dir:  # a folder that the user names may be read
                checked.outside.clear()
            side = arguments.photo_size or review.PHOTO_SIDE
            review.Gallery(lines, checked, side, arguments.only_findings).write(draft)
    total = unsure = errors = 0
    audited = False
    for line in lines.all():
        total += 1
        unsure += lines.is_unsure(line)
        errors += "error" in line
        audited |= "finding" in line
    is_search = "find" in lines.manifest.get("settings", {})
    what = "audited" if audited else "kept" if is_search else "captions"
    sure = f"{total - unsure - errors} {what}"
    print(f"{total} lines = {sure} + {unsure} under the threshold + {errors} errors")
    if checked.unfinished:
        logger.warning("The run is unfinished: %s. Run it again to resume", checked.unfinished)
    return 0


def _format(arguments: argparse.Namespace) -> str:
    out: Path = arguments.out
    if arguments.format:
        if promises_another(out, suffixes := SUFFIXES[arguments.format]):
            way_out = f"use {suffixes[0]}" if suffixes else "name a folder"
            raise InvalidInput("out", f"{arguments.format} is not {out.suffix}; {way_out}")
        return str(arguments.format)
    fitting = [kind for kind, suffixes in SUFFIXES.items() if out.suffix.lower() in suffixes]
    if len(fitting) != 1:
        raise InvalidInput("format", f"say which: {', '.join(fitting or SUFFIXES)}")
    return fitting[0]
