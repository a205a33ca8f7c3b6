"""Measure how well captions follow attention. Run it again to resume."""

import argparse
from pathlib import Path

from lookhere_cli import bulk, report, steering
from lookhere_cli.flags import real, whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="RUN", type=Path, required=True, help="the run's folder")
    parser.add_argument(
        "--preset",
        choices=("default", "thesis"),
        default="default",
        help="thesis: the study's maps, box filter and policies",
    )
    parser.add_argument("--seed", type=whole(0), default=0, help="for drawing boxes and crops")
    parser.add_argument(
        "--crops", type=whole(0), default=400, help="boxes to crop as a control (default 400)"
    )
    parser.add_argument(
        "--crop-margin",
        type=real(0, 10),
        default=0,
        metavar="SHARE",
        help="crop those boxes again, grown on each side by this share, such as 0.25",
    )
    bulk.add_arguments(parser)
    steering.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lookhere_eval.jobs.evaluate import check_dataset, evaluate
    from lookhere_eval.jobs.settings import Options

    like = steering.template(arguments)
    options = Options(
        arguments.preset,
        arguments.limit,
        arguments.seed,
        like.parsed_policy,
        like.steering,
        like.decoding,
        arguments.crops,
        arguments.crop_margin,
    )
    dataset = bulk.dataset(arguments)
    check_dataset(dataset, options)
    has_questions = any(sample.questions for sample in dataset.samples[: options.limit])
    with bulk.services(arguments, vqa=has_questions) as (addresses, spread):
        evaluate(dataset, arguments.out, options, addresses, spread)
    return report.show(arguments.out)
