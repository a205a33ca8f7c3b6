"""Score a run's records again, with no model."""

import argparse
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", type=Path)
    parser.add_argument(
        "--compare", metavar="RUN", type=Path, help="add paired differences from another run"
    )


def run(arguments: argparse.Namespace) -> int:
    return show(arguments.folder, arguments.compare)


def show(folder: Path, compare_with: Path | None = None) -> int:
    from lookhere_eval.report.write import write_report

    report = write_report(folder, compare_with)
    print(report.text())
    for error in report.scored.errors[:3]:
        logger.warning("Left out of image %s: %s", error["image_id"], error["error"])
    sources = sorted(report.scored.features.items())
    logger.info("Image features: %s", ", ".join(f"{name} {count}" for name, count in sources))
    logger.info("Report: %s", folder / "report.html")
    return 0 if report.scored.counts["caption"] or not report.scored.errors else 2
