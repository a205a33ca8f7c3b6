"""Score a run's records again."""

import argparse
import logging
import shutil
import sys
from pathlib import Path

logger = logging.getLogger(__name__)

EXAMPLE = "lookhere report RUN --compare EARLIER_RUN"
MAIN_FLAGS = "--compare", "--reader"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", type=Path)
    parser.add_argument(
        "--compare",
        metavar="RUN",
        type=Path,
        help="say which of the two runs won, and what differs",
    )
    parser.add_argument(
        "--reader",
        nargs="?",
        const="google/flan-t5-base",
        metavar="MODEL",
        help="first have a language model answer each question from its caption",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.reader:
        from lookhere_eval.reader import read_run

        read_run(arguments.folder, arguments.reader)
    return show(arguments.folder, arguments.compare)


def show(folder: Path, compare_with: Path | None = None) -> int:
    from lookhere_eval.report.write import write_report

    report = write_report(folder, compare_with)
    width = shutil.get_terminal_size().columns
    print(report.for_terminal(width) if sys.stdout.isatty() else report.text())
    for error in report.scored.errors[:3]:
        logger.warning("Left out of image %s: %s", error["image_id"], error["error"])
    sources = sorted(report.scored.features.items())
    logger.info("Image features: %s", ", ".join(f"{name} {count}" for name, count in sources))
    logger.info("Report: %s", folder / "report.html")
    has_results = report.scored.counts["caption"] or report.scored.counts["search"]
    return 0 if has_results or not report.scored.errors else 2
