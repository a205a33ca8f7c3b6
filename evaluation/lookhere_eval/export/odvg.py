"""Grounding data, in the JSON lines that Grounding DINO's trainers call ODVG."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from lookhere.errors import InvalidInput
from lookhere_eval.export.lines import Lines
from lookhere_eval.journal import Record

logger = logging.getLogger(__name__)


def write_odvg(lines: Lines, out: Path) -> None:
    """A line for each caption that has a box. The trainers fail on one that has none."""
    written = 0
    with out.open("w", encoding="ascii") as file:
        for _, own in lines.index.read():
            for line, caption, spans in _captions(lines, own):
                if regions := _regions(caption, spans):
                    entry = {
                        "filename": line["file"],
                        "height": line["image_height"],
                        "width": line["image_width"],
                        "grounding": {"caption": caption, "regions": regions},
                    }
                    file.write(json.dumps(entry) + "\n")
                    written += 1
    if not written:
        problem = "odvg takes captions whose phrases have boxes, and there is none"
        raise InvalidInput("format", f"{problem}; annotate with --ground")
    logger.info("%d captions have phrases with boxes", written)


def _captions(lines: Lines, own: Sequence[Record]) -> Iterator[tuple[Record, str, list[Record]]]:
    """Those of one image. Each line of `--describe` repeats the caption of the whole photo."""
    if "image_spans" in own[0]:
        yield own[0], own[0]["image_caption"], own[0]["image_spans"]
    for line in own:
        if "spans" in line and not lines.is_unsure(line):
            yield line, line["caption"], line["spans"]


def _regions(caption: str, spans: Sequence[Record]) -> list[Record]:
    """One for each box: some trainers take a list of boxes for a phrase, but not all."""
    regions = []
    for span in spans:
        if "bbox" in span:
            x, y, width, height = span["bbox"]
            start, end = span["start"], span["end"]
            regions.append(
                {
                    "bbox": [x, y, round(x + width, 1), round(y + height, 1)],
                    "phrase": caption[start:end],
                    "tokens_positive": [[start, end]],  # characters, in spite of the name
                }
            )
    return regions
