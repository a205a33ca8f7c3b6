"""Knowing an output by its bytes, where it has no stamp: the first releases wrote none."""

import re
from pathlib import Path

from PIL import Image

_GLIMPSE = 2**16  # bytes from each end of a file

# Each is the exact spelling of our writer, which saving the file from another program changes.
_EXPORTS = {
    ".csv": rb"\A\xef\xbb\xbfimage_id,[^\n]*,log_probability,cut_off\b.*,(False|True)[,\r]",
    ".json": (
        rb'\A\[\n\{"data": \{"image": [^\n]*"model_version": "lookhere"'
        rb'|\A\{"info": \{\}, "images": \[\n\{"id": 1, "file_name": [^\n]*"input_id": '
        rb'|\A[^\n]*"caption": "[^"]*", "name": "[^"]*", "name_confidence": [^\n]*\Z'
    ),
    ".html": rb"\A<!doctype html>\n.*<body data-sure=",
    ".parquet": rb"\APAR1.*log_probability.{0,40}cut_off",
}
_EXPORTS |= {".htm": _EXPORTS[".html"], ".pq": _EXPORTS[".parquet"]}
_REPORTS = {
    "metrics.json": rb'\A\{\s*("format_version": 1,\s*)?"counts": \{\s*"image": ',
    "tables.csv": rb"\A(\xef\xbb\xbf)?table,row,column,",
    "tables.md": rb"\A\d+ of \d+ images, \d+ boxes, ",
    "report.html": rb"\A.{0,1000}<title>lookhere",
}
_DECISIONS = rb'\A\{\s*"format_version": \d+,\s*"kind": "decisions"'  # a browser saves these
_ARCHIVE = rb"\APK.*lookhere-torchserve\.json"
# Whoever gave an export such a name has made it a data set's labels.
_NAME_OF_LABELS = re.compile(r"instances.*|regions|.*annotations|.*coco|result|questions")


def kind_by_content(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if path.name in _REPORTS and _holds(path, _REPORTS[path.name]):
        return "report"
    if suffix == ".json" and _holds(path, _DECISIONS):
        return "decisions"
    if suffix == ".mar" and _holds(path, _ARCHIVE):
        return "archive"
    if suffix in _EXPORTS and not _NAME_OF_LABELS.fullmatch(path.stem.lower()):
        return "export" if _holds(path, _EXPORTS[suffix]) else None
    return None


def is_drawn_overlay(path: Path) -> bool:
    """By the legend of `caption` and `ask`, or the first number in the list of `describe`."""
    try:
        with Image.open(path, formats=["PNG"]) as sheet:
            width, height = sheet.size
            if sheet.info or sheet.mode != "RGB" or width < 240 or height < 27:
                return False
            if sheet.crop((width - 1, 0, width, height)).getcolors() != [(height, (255,) * 3)]:
                return False
            legend = [sheet.getpixel((x, height - 27)) for x in (110, 189)]
            numbers = sheet.crop((width - 477, 0, width - 476, height)).getcolors(height) or []
    except (OSError, Image.DecompressionBombError):
        return False
    is_listed = any(colour == (230, 159, 0) for _, colour in numbers)
    return legend == [(15, 15, 60), (255, 240, 70)] or (is_listed and 500 < width <= 1140)


def _holds(path: Path, pattern: bytes) -> bool:
    with path.open("rb") as file:
        ends = file.read(_GLIMPSE)
        file.seek(max(len(ends), path.stat().st_size - _GLIMPSE))
        ends += file.read()
    return bool(re.match(pattern, ends, re.DOTALL))
