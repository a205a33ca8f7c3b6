"""Caption every region, question or image of a data set. Run it again to resume."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere_cli import bulk, describe, export, steering

if TYPE_CHECKING:
    from lookhere.datasets import Dataset, Sample
    from lookhere_eval.jobs.annotate import Annotator


def add_out(parser: argparse.ArgumentParser) -> None:
    def lines_file(text: str) -> Path:
        # A file that was begun under such a name still resumes.
        is_begun = Path(f"{text}.manifest.json").exists()
        if export.promises_another(path := Path(text), (".jsonl", ".ndjson")) and not is_begun:
            raise argparse.ArgumentTypeError(
                f"this writes JSON lines, not {path.suffix}; use .jsonl, then `lookhere export`"
            )
        return path

    parser.add_argument("--out", metavar="FILE.jsonl", type=lines_file, required=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--questions", action="store_true", help="a line per question, not per box")
    kind.add_argument("--masks", action="store_true", help="point with segmentations, not boxes")
    kind.add_argument("--describe", action="store_true", help="find the things; a line for each")
    describe.add_finding_arguments(parser)
    steering.add_level(parser)
    parser.set_defaults(level=None)  # left out, it is the recorded one on resuming
    bulk.add_arguments(parser)
    steering.add_arguments(parser)
    steering.add_naming_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lookhere_eval.jobs.annotate import Options, plan

    like, dataset = steering.template(arguments), bulk.dataset(arguments)
    stated = arguments.questions, arguments.masks, arguments.level, arguments.limit
    options = Options(like, *stated, arguments.describe, describe.finding(arguments))
    return write(arguments, dataset, *plan(dataset, arguments.out, options))


def write(
    arguments: argparse.Namespace,
    dataset: "Dataset",
    annotator: "Annotator",
    samples: list["Sample"],
) -> int:
    from lookhere_eval.jobs.annotate import annotate, manifest_path

    needs = annotator.unit == "questions", annotator.needs_segmenter
    with bulk.connections(arguments, manifest_path(arguments.out), *needs) as (addresses, spread):
        count = annotate(annotator, dataset, samples, arguments.out, addresses, spread)
    done = "images" if annotator.describe else "lines"
    earlier = f" ({count.earlier} {done} were already there)" if count.earlier else ""
    print(
        f"{count.total} {annotator.unit} = {count.captioned} captioned + {count.errors} errors, "
        f"in {arguments.out}{earlier}"
    )
    return 0 if count.captioned else 2
