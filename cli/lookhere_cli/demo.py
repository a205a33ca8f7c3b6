"""Run the whole pipeline on sample photographs: print captions and write a report."""

import argparse
import logging
import tempfile
from pathlib import Path

from lookhere_cli import backends
from lookhere_cli.terminal import print_table

logger = logging.getLogger(__name__)

EXAMPLE = "lookhere demo"
MAIN_FLAGS = "--out", "--device", "--model"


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
    from lookhere_eval.jobs.evaluate import earlier_manifest, evaluate
    from lookhere_eval.jobs.fan_out import Spread
    from lookhere_eval.jobs.settings import Options
    from lookhere_eval.records import RunFolder
    from lookhere_eval.report.write import write_report
    from lookhere_eval.sample_data import write_sample_data

    earlier_manifest(RunFolder(arguments.out))  # before any model loads
    roles = backends.CAPTIONER, backends.NAMER, backends.FINDER, backends.VQA
    skipping = {"skip_second_look": True} if arguments.namer == backends.NO_NAMER else None
    manifest = RunFolder(arguments.out).manifest_path
    with (
        tempfile.TemporaryDirectory() as folder,
        backends.addresses(arguments, *roles, manifest=manifest) as at,
    ):
        dataset = load_dataset(DataFiles(write_sample_data(Path(folder))))
        addresses = Addresses(at[backends.CAPTIONER], at[backends.VQA], no_store=arguments.no_store)
        options = Options(crops=0, asks=len(dataset.samples), target_options=skipping)
        evaluate(dataset, arguments.out, options, addresses, Spread())
    _print_captions(arguments.out)
    write_report(arguments.out)
    logger.info("Report: %s", arguments.out / "report.html")
    return 0


def _print_captions(folder: Path) -> None:
    from lookhere.results import SURE
    from lookhere_eval.records import STEERED, UNIFORM, RunFolder

    run = RunFolder(folder)
    policy = run.manifest()["settings"]["policy"]
    rows, plain = [], []
    for image in run.images():
        whole = image.text(UNIFORM, policy)  # unlike the unforced caption, this one is checked
        rows.append([image.image["file"], "the whole photo", whole])
        plain.append(f"{image.image['file']}: {whole}")
        steered = []
        for box in image.by_kind["box"]:
            record = image.caption(STEERED, policy, box["id"]) or {}
            confidence, how_sure = record.get("name_confidence"), ""
            if confidence is not None:
                guess = f", unsure: {record['name']}?" if confidence < SURE else ""
                how_sure = f" [{confidence:.2f}{guess}]"
            steered.append((f"box on the {box['category']}", f"{record.get('text')}{how_sure}"))
        for asked in image.by_kind["ask"]:
            if "absent" in asked:  # the evaluator's own question, about a class that has no box
                continue
            doubt = "" if asked["sure"] else ", unsure"
            answer = f"{asked['caption'] or asked['answer']} [{asked['confidence']:.2f}{doubt}]"
            steered.append((asked["text"], answer))
        rows += [["", where, text] for where, text in steered]
        plain += [f"  {where}: {text}" for where, text in steered]
    print_table(["Photo", "Looking at", "Caption"], rows, plain)
