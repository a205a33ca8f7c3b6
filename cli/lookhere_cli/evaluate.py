"""Measure how well captions follow attention. Run it again to resume."""

import argparse
from pathlib import Path

from lookhere.errors import InvalidInput
from lookhere_cli import backends, bulk, find, report, steering
from lookhere_cli.flags import real, refuse_if_typed, whole

EXAMPLE = "lookhere evaluate DATA --out RUN --limit 100 --brief"
MAIN_FLAGS = (
    *("--limit", "--brief", "--preset", "--policy"),
    *("--model", "--workers", "--captioner", "--vqa"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="RUN", type=Path, required=True, help="the run's folder")
    parser.add_argument(
        "--preset",
        choices=("default", "thesis", "find"),
        help="thesis: the study's maps, box filter and policies; find: measure `lookhere find`",
    )
    parser.add_argument(
        "--sweep",
        choices=("layers",),
        help="also force each layer alone, and each with all after it",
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
        "--no-questions": "leave the questions out, and load no VQA model",
        "--no-boxes": "leave the boxes out, but for the extras that look at whole photos",
    }
    for flag, meaning in switches.items():
        parser.add_argument(flag, action="store_true", default=None, help=meaning)
    extras = parser.add_argument_group("costly extras", "Each on so many random images; default 0.")
    for flag, metavar, meaning in (
        ("--zooms", "IMAGES", "caption small boxes again, with zoom"),
        ("--label-images", "IMAGES", "give each box the best of the data set's class names"),
        ("--pairs", "N", "caption two large objects of different classes, in order"),
        ("--asks", "IMAGES", "put the questions to `ask` too, and one about an absent thing"),
        ("--describes", "IMAGES", "describe the photo, and count the objects found and named"),
        ("--grounds", "IMAGES", "caption the photo and three boxes with --ground and --distinct"),
    ):
        extras.add_argument(flag, type=whole(0), metavar=metavar, help=meaning)
    bulk.add_arguments(parser)
    steering.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lookhere_eval.jobs import find_experiment
    from lookhere_eval.jobs.evaluate import earlier_manifest, evaluate, hosted_roles, needs_vqa
    from lookhere_eval.jobs.settings import Options
    from lookhere_eval.records import RunFolder

    if find_experiment.is_begun(arguments.out):
        if arguments.preset not in (None, "find"):
            raise InvalidInput("out", f"{arguments.out} is a run of --preset find; use another")
        arguments.preset = "find"
    if arguments.preset == "find":
        return _measure_finding(arguments)
    like = steering.template(arguments)
    plain: tuple[str, ...] = (
        "preset",
        "limit",
        "seed",
        "crops",
        "crop_margin",
        "brief",
        "outside_coco",
    )
    plain += ("no_questions", "zooms", "label_images", "pairs", "sweep", "asks")
    plain += ("describes", "grounds", "no_boxes")
    refuse_if_typed(arguments, ["--candidates"], "only the best caption is scored; use --beams")
    others = {name: value for name, value in like.stated().items() if name != "policy"}
    if arguments.preset == "thesis":  # it never takes a second look
        others.pop("skip_second_look", None)
    options = Options(
        policy=like.policy,
        steering=like.steering,
        decoding=like.decoding,
        target_options=others or None,
        **{name: getattr(arguments, name) for name in plain},
    )
    dataset = bulk.dataset(arguments)
    vqa = needs_vqa(dataset, arguments.out, options)
    hosted = [] if arguments.preset == "thesis" else [backends.NAMER]
    hosted += hosted_roles(options, earlier_manifest(RunFolder(arguments.out)))
    manifest = RunFolder(arguments.out).manifest_path
    with bulk.connections(arguments, manifest, vqa, hosted) as (addresses, spread):
        evaluate(dataset, arguments.out, options, addresses, spread)
    return report.show(arguments.out)


def _measure_finding(arguments: argparse.Namespace) -> int:
    from lookhere_eval.jobs.find_experiment import check_data, evaluate_finding
    from lookhere_eval.jobs.settings import Options
    from lookhere_eval.records import RunFolder

    others = [f"--{name.replace('_', '-')}" for name in Options.__dataclass_fields__]
    others += steering.flags(without=("skip_second_look",))
    unused = [flag for flag in others if flag not in ("--preset", "--limit")]
    refuse_if_typed(arguments, unused, "--preset find makes no captions")
    check_data(dataset := bulk.dataset(arguments))
    skips = bool(steering.template(arguments).skip_second_look)
    manifest, roles = RunFolder(arguments.out).manifest_path, find.roles(arguments, outlines=False)
    with bulk.connections(arguments, manifest, False, roles, captions=False) as reached:
        evaluate_finding(dataset, arguments.out, arguments.limit, skips, *reached)
    return report.show(arguments.out)
