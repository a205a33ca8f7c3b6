"""Turn the lines of `annotate` or `audit` into a file for the next tool."""

import argparse
from pathlib import Path

from lookhere.errors import InvalidInput
from lookhere_cli.flags import real

SUFFIXES = {
    "coco": (".json",),
    "csv": (".csv",),
    "parquet": (".parquet", ".pq"),
    "label-studio": (".json",),
    "html": (".html", ".htm"),
}
_OTHER_SUFFIXES = (".jsonl", ".ndjson", ".tsv", ".xlsx", ".xls", ".xml", ".gz", ".zip", ".arrow")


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
    parser.add_argument("--image-dir", type=Path, metavar="DIR", help="html: if the images moved")
    parser.add_argument(
        "--instances-file", type=Path, metavar="FILE", help="coco: the file to add to"
    )
    parser.add_argument("--image-url", metavar="PREFIX", help="label-studio: goes before each file")


def promises_another(path: Path, own: tuple[str, ...]) -> bool:
    known = {*_OTHER_SUFFIXES, *(suffix for each in SUFFIXES.values() for suffix in each)}
    return path.suffix.lower() in known - set(own)


def run(arguments: argparse.Namespace) -> int:
    from functools import partial

    from lookhere_eval.export import coco, review, tables, tasks
    from lookhere_eval.export.lines import Lines, drafting

    out, kind = arguments.out, _format(arguments)
    lines = Lines.of(
        arguments.lines, arguments.min_confidence, arguments.image_dir, arguments.instances_file
    )
    for source in filter(None, (lines.path, lines.coco)):
        if out.exists() and source.exists() and out.samefile(source):
            raise InvalidInput("out", f"{out} is what the export is made from; choose another")
    writers = {
        "coco": coco.write_coco,
        "csv": tables.write_csv,
        "parquet": tables.write_parquet,
        "label-studio": partial(
            tasks.write_tasks, image_url=arguments.image_url or tasks.LOCAL_FILES
        ),
        "html": review.write_review,
    }
    with drafting(out) as draft:
        writers[kind](lines, draft)  # type: ignore[operator]
    total = unsure = errors = 0
    for line in lines.all():
        total, unsure, errors = (
            total + 1,
            unsure + lines.is_unsure(line),
            errors + ("error" in line),
        )
    sure = total - unsure - errors
    print(f"{total} lines = {sure} captions + {unsure} under the threshold + {errors} errors")
    return 0


def _format(arguments: argparse.Namespace) -> str:
    out: Path = arguments.out
    if arguments.format:
        if promises_another(out, suffixes := SUFFIXES[arguments.format]):
            raise InvalidInput("out", f"{arguments.format} is not {out.suffix}; use {suffixes[0]}")
        return str(arguments.format)
    fitting = [kind for kind, suffixes in SUFFIXES.items() if out.suffix.lower() in suffixes]
    if len(fitting) != 1:
        raise InvalidInput("format", f"say which: {', '.join(fitting or SUFFIXES)}")
    return fitting[0]
