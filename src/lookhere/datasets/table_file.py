"""A CSV, TSV or JSONL file as records with known column names."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lookhere.datasets.json_file import Record
from lookhere.datasets.text_file import read_text
from lookhere.errors import InvalidInput

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")

# Our name for a column, and the others that it goes by. Case, spaces and signs do not count.
_ALIASES = {
    "image": "file filename imagefile imagename imagepath path photo",
    "image_id": "",
    "id": "",
    "annotation_id": "regionid boxid",
    "question_id": "",
    "category": "categoryname class classname label",
    "question": "",
    "answer": "multiplechoiceanswer",
    "bbox": "box",
    "segmentation": "",
    "x": "bboxx",
    "y": "bboxy",
    "width": "w bboxwidth bboxw",
    "height": "h bboxheight bboxh",
    "x1": "xmin left",
    "y1": "ymin top",
    "x2": "xmax right",
    "y2": "ymax bottom",
    "cx": "xcenter xcentre centerx centrex",
    "cy": "ycenter ycentre centery centrey",
}
_COLUMNS = {
    alias: name
    for name, others in _ALIASES.items()
    for alias in (name.replace("_", ""), *others.split())
}
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30  # lines; titles and notes may come first
_HUGE_CELL = 2**30  # a polygon can be longer than the csv module's default limit


class TableFile:
    """Blank cells are left out of a record."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text, self.digest = read_text(path)
        self.columns: set[str] = set()
        is_json = path.suffix.lower() in (".jsonl", ".ndjson")
        self.records = list(self._json_lines(text) if is_json else self._rows(text))
        if not self.records:
            raise InvalidInput(str(path), "has no rows")

    def _json_lines(self, text: str) -> Iterator[Record]:
        # Not splitlines(), which also splits at separators that JSON allows inside a string.
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            where = f"{self.path}, line {number}"
            if not (line := line.strip().lstrip("\ufeff")):
                continue
            try:
                fields = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InvalidInput(where, f"is not valid JSON: {error}") from error
            if not isinstance(fields, dict):
                raise InvalidInput(where, "is not a JSON object")
            yield self._record(
                where, list(fields), _names(where, list(fields)), list(fields.values())
            )

    def _rows(self, text: str) -> Iterator[Record]:
        lines = list(io.StringIO(text, newline=None))
        csv.field_size_limit(max(csv.field_size_limit(), _HUGE_CELL))
        start, delimiter = self._header(lines)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        header = next(reader)
        names, read = _names(f"{self.path}, line {start + 1}", header), reader.line_num
        for cells in reader:
            where = f"{self.path}, line {start + read + 1}"
            spanned, read = lines[start + read : start + reader.line_num], reader.line_num
            if len(spanned) > 1 and "".join(spanned).count('"') % 2:
                raise InvalidInput(where, "opens a quotation mark and never closes it")
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InvalidInput(
                    where, f"has more cells than the header; quote text that holds {delimiter!r}"
                )
            # Joined files repeat their header.
            if list(map(_plain, cells)) != list(map(_plain, header)) and "".join(cells).strip():
                yield self._record(where, header, names, [cell.strip() for cell in cells])

    def _header(self, lines: list[str]) -> tuple[int, str]:
        for start, line in enumerate(lines[:_HEADER_WITHIN]):
            for delimiter in _DELIMITERS:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                known = {_COLUMNS.get(_plain(cell)) for cell in cells} - {None}
                if len(known) > 1 and known & {"image", "image_id"}:
                    return start, delimiter
        raise InvalidInput(
            str(self.path), "has no header such as image,x,y,width,height or image,question"
        )

    def _record(
        self, where: str, headings: list[str], names: list[str | None], values: list[Any]
    ) -> Record:
        self.columns.update(filter(None, names))
        record = Record(where, {})
        for heading, name, value in zip(headings, names, values, strict=False):
            if value not in ("", None) and (name or heading.strip()):
                (record.fields if name else record.extra)[name or heading.strip()] = value
        return record


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).lower()


def _names(where: str, headings: list[str]) -> list[str | None]:
    names = [_COLUMNS.get(_plain(heading)) for heading in headings]
    for name in filter(None, names):
        if len(same := [h for h, other in zip(headings, names, strict=True) if other == name]) > 1:
            raise InvalidInput(where, f"{same[0]!r} and {same[1]!r} both mean {name}; rename one")
    return names
