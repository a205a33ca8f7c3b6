"""Caption every region, question or image of a data set. Run it again to resume."""

import argparse
from pathlib import Path

from lookhere_cli import bulk, steering


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FILE.jsonl", type=Path, required=True)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--questions", action="store_true", help="a line per question, not per box")
    kind.add_argument("--masks", action="store_true", help="point with segmentations, not boxes")
    steering.add_level(parser)
    parser.set_defaults(level=None)  # left out, it is the recorded one on resuming
    bulk.add_arguments(parser)
    steering.add_arguments(parser)
    steering.add_naming_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lookhere_eval.jobs.annotate import Options, annotate, plan

    like, dataset = steering.template(arguments), bulk.dataset(arguments)
    options = Options(like, arguments.questions, arguments.masks, arguments.level, arguments.limit)
    annotator, samples = plan(dataset, arguments.out, options)
    with bulk.connections(arguments, vqa=annotator.unit == "questions") as (addresses, spread):
        count = annotate(annotator, dataset, samples, arguments.out, addresses, spread)
    earlier = f" ({count.earlier} lines were already there)" if count.earlier else ""
    print(
        f"{count.total} {annotator.unit} = {count.captioned} captioned + {count.errors} errors, "
        f"in {arguments.out}{earlier}"
    )
    return 0 if count.captioned else 2
