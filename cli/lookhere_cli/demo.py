"""Run the whole pipeline on sample photographs: print captions and write a report."""

import argparse
import logging
import tempfile
from pathlib import Path

from lookhere_cli import backends

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="RUN",
        type=Path,
        default=Path("lookhere-demo"),
        help="the run's folder (default lookhere-demo)",
    )
    backends.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lookhere.datasets import DataFiles, load_dataset
    from lookhere_eval.jobs.client import Addresses
    from lookhere_eval.jobs.evaluate import evaluate
    from lookhere_eval.jobs.fan_out import Spread
    from lookhere_eval.jobs.settings import Options
    from lookhere_eval.records import RunFolder
    from lookhere_eval.report.write import write_report
    from lookhere_eval.sample_data import write_sample_data

    manifest = RunFolder(arguments.out).manifest_path
    with (
        tempfile.TemporaryDirectory() as folder,
        backends.addresses(arguments, backends.CAPTIONER, backends.VQA, manifest=manifest) as at,
    ):
        dataset = load_dataset(DataFiles(write_sample_data(Path(folder))))
        addresses = Addresses(at[backends.CAPTIONER], at[backends.VQA], no_store=arguments.no_store)
        evaluate(dataset, arguments.out, Options(crops=0), addresses, Spread())
    _print_captions(arguments.out)
    write_report(arguments.out)
    logger.info("Report: %s", arguments.out / "report.html")
    return 0


def _print_captions(folder: Path) -> None:
    from lookhere.results import SURE
    from lookhere_eval.records import STEERED, UNFORCED, RunFolder

    run = RunFolder(folder)
    settings = run.manifest()["settings"]
    policy, level = settings["policy"], settings["levels"][-1]
    for image in run.images():
        print(f"{image.image['file']}: {image.text(UNFORCED)}")
        for box in image.by_kind["box"]:
            record = image.caption(STEERED, policy, box["id"]) or {}
            confidence, how_sure = record.get("name_confidence"), ""
            if confidence is not None:
                how_sure = f" [{confidence:.2f}{', unsure' if confidence < SURE else ''}]"
            print(f"  box on the {box['category']}: {record.get('text')}{how_sure}")
        for question in image.by_kind["question"]:
            caption = image.text(STEERED, policy, question["id"], level)
            print(f"  {question['text']} ({question['prediction']}): {caption}")
