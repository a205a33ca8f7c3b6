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
        help="thesis: the study's maps, box filter and policies",
    )
    parser.add_argument("--seed", type=whole(0), help="for drawing boxes and crops")
    parser.add_argument("--crops", type=whole(0), help="boxes to crop as a control (default 400)")
    parser.add_argument(
        "--crop-margin",
        type=real(0, 10),
        metavar="SHARE",
        help="crop those boxes again, grown on each side by this share, such as 0.25",
    )
    switches = {
        "--brief": 'no strength sweep or uniform map, and only "other" questions, at one level',
        "--outside-coco": "draw only boxes of classes that COCO lacks",
    }
    for flag, meaning in switches.items():
        parser.add_argument(flag, action="store_true", default=None, help=meaning)
    extras = parser.add_argument_group("costly extras", "Each on so many random images; default 0.")
    for flag, metavar, meaning in (
        ("--zooms", "IMAGES", "caption small boxes again, with zoom"),
        ("--label-images", "IMAGES", "give each box the best of the data set's class names"),
        ("--pairs", "N", "caption two large objects of different classes, in order"),
    ):
        extras.add_argument(flag, type=whole(0), metavar=metavar, help=meaning)
    bulk.add_arguments(parser)
    steering.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lookhere_eval.jobs.evaluate import evaluate, needs_vqa
    from lookhere_eval.jobs.settings import Options
    from lookhere_eval.records import RunFolder

    like = steering.template(arguments)
    plain = ("preset", "limit", "seed", "crops", "crop_margin", "brief", "outside_coco")
    options = Options(
        policy=like.policy,
        steering=like.steering,
        decoding=like.decoding,
        **{name: getattr(arguments, name) for name in (*plain, "zooms", "label_images", "pairs")},
    )
    dataset = bulk.dataset(arguments)
    vqa = needs_vqa(dataset, arguments.out, options)
    with bulk.connections(arguments, RunFolder(arguments.out).manifest_path, vqa) as (
        addresses,
        spread,
    ):
        evaluate(dataset, arguments.out, options, addresses, spread)
    return report.show(arguments.out)
