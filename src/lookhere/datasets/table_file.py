"""A CSV, TSV or JSONL table, or a JSON list, as rows under our names for its columns."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from lookhere.datasets.json_file import Entry, parse_json
from lookhere.datasets.text_file import MAX_SET_BYTES, read_text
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
# These count only where no other column has that meaning, and stay among a row's other columns.
_SECOND_CHOICES = {
    **dict.fromkeys(("labelname", "categoryid"), "category"),
    "answers": "answers",
    "text": "text",
    **dict.fromkeys(("iscrowd", "isgroupof"), "is_crowd"),
    **dict.fromkeys(("imagewidth", "imgwidth", "imagew", "imgw"), "image_width"),
    **dict.fromkeys(("imageheight", "imgheight", "imageh", "imgh"), "image_height"),
}
CLASS_ID_HEADINGS = ("categoryid", "classid", "labelid")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30  # lines; titles and notes may come first
_HUGE_CELL = 2**30  # a polygon can be longer than the csv module's default limit
# Corners come first: `width` and `height` may stand beside them.
_BOX_COLUMNS = (
    ("xyxy", ("x1", "y1", "x2", "y2")),
    ("xywh", ("x", "y", "width", "height")),
    ("xywh", ("x1", "y1", "width", "height")),
    ("cxcywh", ("cx", "cy", "width", "height")),
)


@dataclass(frozen=True)
class Sheet:
    """How a table of text is laid out, for writing it back."""

    delimiter: str
    headings: list[str]
    names: list[str | None]  # ours, for each heading
    rows: list[tuple[range, list[str]]]  # for each entry: its lines, from 0, and its cells


class TableFile:
    """Blank cells are left out of an entry."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text, self.digest = read_text(path, MAX_SET_BYTES)
        self.columns: set[str] = set()
        self.sheet: Sheet | None = None  # JSON has none
        readers = {
            ".json": self._json_list,
            ".jsonl": self._json_lines,
            ".ndjson": self._json_lines,
        }
        self.entries = list(readers.get(path.suffix.lower(), self._rows)(text))
        if not self.entries:
            raise InvalidInput(str(path), "has no rows")

    def _json_lines(self, text: str) -> Iterator[Entry]:
        # Not splitlines(), which also splits at separators that JSON allows inside a string.
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            where = f"{self.path.name}, line {number}"
            if not (line := line.strip().lstrip("\ufeff")):
                continue
            yield from self._json_entries(where, parse_json(line, where))

    def _json_list(self, text: str) -> Iterator[Entry]:
        for index, fields in enumerate(parse_json(text, str(self.path))):
            yield from self._json_entries(f"{self.path.name}[{index}]", fields)

    def _json_entries(self, where: str, fields: Any) -> Iterator[Entry]:
        if not isinstance(fields, dict):
            raise InvalidInput(where, "is not a JSON object")
        rows, objects = [fields], fields.get("objects")
        # Hugging Face has a row for each image, and under `objects` a list for each column.
        if isinstance(objects, dict) and isinstance(boxes := objects.get("bbox"), list):
            shared = {key: value for key, value in fields.items() if key != "objects"}
            rows = [dict(shared) for _ in boxes]
            for key, column in objects.items():
                if not isinstance(column, list) or len(column) != len(boxes):
                    raise InvalidInput(where, f"objects.{key} is not a list as long as bbox")
                for row, value in zip(rows, column, strict=True):
                    row["category" if key == "categories" else key] = value
        for row in rows:
            yield self._entry(where, list(row), _names(where, list(row)), list(row.values()))

    def _rows(self, text: str) -> Iterator[Entry]:
        lines = list(io.StringIO(text, newline=None))
        csv.field_size_limit(max(csv.field_size_limit(), _HUGE_CELL))
        if not (found := _header(lines)):
            examples = "image,x,y,width,height or image,question"
            raise InvalidInput(str(self.path), f"has no header such as {examples}")
        start, delimiter = found
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        header = next(reader)
        names, read = _names(f"{self.path.name}, line {start + 1}", header), reader.line_num
        self.sheet = Sheet(delimiter, header, names, [])
        for cells in reader:
            where = f"{self.path.name}, line {start + read + 1}"
            span, read = range(start + read, start + reader.line_num), reader.line_num
            if len(span) > 1 and "".join(lines[span.start : span.stop]).count('"') % 2:
                raise InvalidInput(where, "opens a quotation mark and never closes it")
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InvalidInput(
                    where, f"has more cells than the header; quote text that holds {delimiter!r}"
                )
            # Joined files repeat their header.
            if (
                list(map(plain_heading, cells)) != list(map(plain_heading, header))
                and "".join(cells).strip()
            ):
                self.sheet.rows.append((span, cells))
                yield self._entry(where, header, names, [cell.strip() for cell in cells])

    def _entry(
        self, where: str, headings: list[str], names: list[str | None], values: list[Any]
    ) -> Entry:
        self.columns.update(filter(None, names))
        entry = Entry(where, {})
        for heading, name, value in zip(headings, names, values, strict=False):
            if value in ("", None):
                continue
            if name:
                entry.fields[name] = value
            if heading.strip() and plain_heading(heading) not in _COLUMNS:
                entry.extra[heading.strip()] = value
        return entry


def glimpsed_columns(text: str, suffix: str) -> set[str]:
    """The columns that we know, from the start of a file. None, unless one names the image."""
    lines = text.splitlines()[:_HEADER_WITHIN]
    headings: list[str] = []
    if suffix in (".jsonl", ".ndjson"):
        keys = (re.findall(r'"([^"]+)"\s*:', line) for line in lines)
        headings = next(filter(None, keys), [])
    elif found := _header(lines):
        headings = _cells(lines[found[0]], found[1])
    known = set(filter(None, map(_meaning, map(plain_heading, headings))))
    return known if known & {"image", "image_id"} else set()


def has_regions(columns: set[str]) -> bool:
    in_columns = any(columns.issuperset(names) for _, names in _BOX_COLUMNS)
    return in_columns or bool(columns & {"bbox", "segmentation"})


def has_questions(columns: set[str]) -> bool:
    """LLaVA's files have the question as `text`; without its id, that may be a caption."""
    return "question" in columns or {"question_id", "text"} <= columns


def _header(lines: list[str]) -> tuple[int, str] | None:
    """Its line and its delimiter."""
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            known = {_meaning(plain_heading(cell)) for cell in _cells(line, delimiter)} - {None}
            if len(known) > 1 and known & {"image", "image_id"}:
                return start, delimiter
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _meaning(plain: str) -> str | None:
    return _COLUMNS.get(plain) or _SECOND_CHOICES.get(plain)


@lru_cache(maxsize=1024)  # asked again for every row
def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).lower()


def _names(where: str, headings: list[str]) -> list[str | None]:
    names = [_COLUMNS.get(plain_heading(heading)) for heading in headings]
    for name in filter(None, names):
        if len(same := [h for h, other in zip(headings, names, strict=True) if other == name]) > 1:
            raise InvalidInput(where, f"{same[0]!r} and {same[1]!r} both mean {name}; rename one")
    for position, heading in enumerate(headings):
        if (second := _SECOND_CHOICES.get(plain_heading(heading))) and second not in names:
            names[position] = second
    return names


def box_columns(table: TableFile) -> tuple[str | None, tuple[str, ...]]:
    """Their layout and names, unless the box is in one cell."""
    fitting = (each for each in _BOX_COLUMNS if table.columns.issuperset(each[1]))
    return next(fitting, (None, ()))
