"""Caption every region, question or image of a data set. Run it again to resume."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere_cli import backends, bulk, describe, export, find, steering
from lookhere_cli.flags import refuse_if_typed

if TYPE_CHECKING:
    from lookhere_eval.jobs.annotate import Job

EXAMPLE = "lookhere annotate DATA --out captions.jsonl"
MAIN_FLAGS = (
    *("--masks", "--questions", "--describe", "--find", "--ground", "--labels"),
    *("--zoom", "--limit", "--workers", "--captioner"),
)


def add_out(parser: argparse.ArgumentParser) -> None:
    def lines_file(text: str) -> Path:
        path = Path(text)
        # `is_file`: a job that was begun under such a name resumes.
        if export.promises_another(path, (".jsonl", ".ndjson")) and not path.is_file():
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
    kind.add_argument("--find", metavar="A,B,...", help="find these things; a line for each")
    kind.add_argument("--find-file", type=Path, metavar="FILE", help="the same, one a line")
    find.add_min_score(parser)
    describe.add_finding_arguments(parser, most=256)
    steering.add_level(parser)
    parser.set_defaults(level=None)  # left out, it is the recorded one on resuming
    bulk.add_arguments(parser)
    steering.add_arguments(parser)
    steering.add_naming_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lookhere_eval.jobs import finding
    from lookhere_eval.jobs.annotate import Options, plan

    texts = steering.texts(arguments, "find")
    if texts or finding.is_begun(arguments.out):
        return _find(arguments, texts)
    refuse_if_typed(arguments, ["--min-score"], "it is for --find")
    like, dataset = steering.template(arguments), bulk.dataset(arguments)
    stated = arguments.questions, arguments.masks, arguments.level, arguments.limit
    options = Options(like, *stated, arguments.describe, describe.finding(arguments))
    return write(arguments, plan(dataset, arguments.out, options))


def _find(arguments: argparse.Namespace, texts: list[str] | None) -> int:
    from lookhere.stored.outputs import check_not_an_input, manifest_beside
    from lookhere_eval.jobs import finding

    others = "--questions", "--masks", "--describe", "--min-confidence", "--level"
    of_captions = steering.flags(without=("segment", "skip_second_look"))
    refuse_if_typed(arguments, (*others, *of_captions), "--find gives boxes, and no captions")
    dataset, files, out = bulk.dataset(arguments), bulk.data_files(arguments), arguments.out
    inputs = [*vars(files).values(), arguments.find_file]
    check_not_an_input(out, [path for path in inputs if isinstance(path, Path)])
    job = finding.plan(dataset, out, texts, find.stated(arguments), arguments.limit)
    roles = find.roles(arguments, job.finder.search.segment)
    with bulk.connections(arguments, manifest_beside(out), False, roles, captions=False) as reached:
        count = finding.find_all(job, files, *reached)
    earlier = f" ({count.earlier} images were already there)" if count.earlier else ""
    parts = f"{count.captioned} searched + {count.errors} errors"
    print(f"{count.total} images = {parts}, in {out}{earlier}")
    return 0 if count.captioned else 2


def write(arguments: argparse.Namespace, job: "Job") -> int:
    from lookhere.stored.outputs import check_not_an_input, manifest_beside
    from lookhere_eval.jobs.annotate import annotate

    annotator, files = job.annotator, bulk.data_files(arguments)
    check_not_an_input(job.out, [path for path in vars(files).values() if isinstance(path, Path)])
    hosted = annotator.hosted_roles
    if annotator.unit != "images" or annotator.describe or annotator.like.ground:
        hosted.append(backends.NAMER)
    if annotator.unit == "questions":
        hosted.append(backends.FINDER)
    needs = annotator.unit == "questions", hosted
    with bulk.connections(arguments, manifest_beside(job.out), *needs) as (addresses, spread):
        count = annotate(job, files, addresses, spread)
    done = "images" if annotator.describe else "lines"
    earlier = f" ({count.earlier} {done} were already there)" if count.earlier else ""
    what: str = annotator.unit
    if annotator.audits and not all(sample.annotations for sample in job.samples):
        what += " and images with none"
    made = f"{count.captioned} {'audited' if annotator.audits else 'captioned'}"
    print(f"{count.total} {what} = {made} + {count.errors} errors, in {arguments.out}{earlier}")
    return 0 if count.captioned else 2
