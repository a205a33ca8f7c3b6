"""Regions and questions from a CSV, TSV or JSONL table: one row each."""

import ast
import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from lookhere.datasets import coco, vqa
from lookhere.datasets.json_file import Entry
from lookhere.datasets.samples import Annotation, Id, Question, Sample, id_text, without_point
from lookhere.datasets.text_file import read_text
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat, are_fractions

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
    "labelname": "category",
    "answers": "answers",
    "text": "text",
    **dict.fromkeys(("iscrowd", "isgroupof"), "is_crowd"),
    **dict.fromkeys(("imagewidth", "imgwidth", "imagew", "imgw"), "image_width"),
    **dict.fromkeys(("imageheight", "imgheight", "imageh", "imgh"), "image_height"),
}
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
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,234: a fraction, or thousands?
_GROUPS = re.compile(r"(?<=[0-9])[ '\u2019](?=[0-9]{3})")


class TableFile:
    """Blank cells are left out of an entry."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text, self.digest = read_text(path)
        self.columns: set[str] = set()
        is_json = path.suffix.lower() in (".jsonl", ".ndjson")
        self.entries = list(self._json_lines(text) if is_json else self._rows(text))
        if not self.entries:
            raise InvalidInput(str(path), "has no rows")

    def _json_lines(self, text: str) -> Iterator[Entry]:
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
            yield self._entry(
                where, list(fields), _names(where, list(fields)), list(fields.values())
            )

    def _rows(self, text: str) -> Iterator[Entry]:
        lines = list(io.StringIO(text, newline=None))
        csv.field_size_limit(max(csv.field_size_limit(), _HUGE_CELL))
        if not (found := _header(lines)):
            examples = "image,x,y,width,height or image,question"
            raise InvalidInput(str(self.path), f"has no header such as {examples}")
        start, delimiter = found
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
            if heading.strip() and _plain(heading) not in _COLUMNS:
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
    known = set(filter(None, map(_meaning, map(_plain, headings))))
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
            known = {_meaning(_plain(cell)) for cell in _cells(line, delimiter)} - {None}
            if len(known) > 1 and known & {"image", "image_id"}:
                return start, delimiter
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _meaning(plain: str) -> str | None:
    return _COLUMNS.get(plain) or _SECOND_CHOICES.get(plain)


@lru_cache(maxsize=1024)  # asked again for every row
def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).lower()


def _names(where: str, headings: list[str]) -> list[str | None]:
    names = [_COLUMNS.get(_plain(heading)) for heading in headings]
    for name in filter(None, names):
        if len(same := [h for h, other in zip(headings, names, strict=True) if other == name]) > 1:
            raise InvalidInput(where, f"{same[0]!r} and {same[1]!r} both mean {name}; rename one")
    for position, heading in enumerate(headings):
        if (second := _SECOND_CHOICES.get(_plain(heading))) and second not in names:
            names[position] = second
    return names


def add_regions(
    table: TableFile, stated: BoxFormat | None, sample_of: Callable[[Entry], Sample]
) -> BoxFormat | None:
    """Attach each row to its image. Returns the format that the flag or the header states."""
    layout, columns = next(
        ((layout, names) for layout, names in _BOX_COLUMNS if table.columns.issuperset(names)),
        (None, ()),
    )
    if not has_regions(table.columns):
        wanted = "x,y,width,height, or x1,y1,x2,y2, or bbox; nor a question column"
        raise InvalidInput(str(table.path), f"has no box columns: {wanted}")
    if not layout and not stated and "bbox" in table.columns:
        raise InvalidInput(str(table.path), "does not say what bbox holds; give --box-format")
    if layout and stated and stated.layout != layout:
        named = ",".join(columns)
        raise InvalidInput(str(table.path), f"has the columns {named}, which are not {stated}")
    boxes: list[Any] = [
        [entry.fields.get(name) for name in columns]
        if layout
        else _listed(entry.fields.get("bbox"))
        for entry in table.entries
    ]
    number = _number_reader([v for box in boxes if isinstance(box, list) for v in box])
    boxes = [
        [number(entry, value) for value in box] if isinstance(box, list) else box
        for entry, box in zip(table.entries, boxes, strict=True)
    ]
    is_open_images = layout == "xyxy" and "labelname" in map(_plain, table.entries[0].extra)
    class_names = _class_descriptions(table.path) if is_open_images else {}
    if is_open_images and not stated:
        usable = [box for box in boxes if all(isinstance(value, int | float) for value in box)]
        stated = BoxFormat("xyxy", normalised=True) if are_fractions(usable) else None
    # Fractions fit an image of any size.
    size_columns = None if stated and stated.normalised else _size_columns(table, layout, boxes)
    seen: set[tuple[str, str]] = set()
    for position, (entry, box) in enumerate(zip(table.entries, boxes, strict=True), 1):
        sample = sample_of(entry)
        category = without_point(entry.optional_text("category") or "")
        annotation = Annotation(
            _row_id(entry, "annotation_id", position, table, sample, seen),
            class_names.get(category.lower(), category) or None,
            box,
            _parsed(entry.fields.get("segmentation")),
            coco.is_set(entry.fields.get("is_crowd")),
            entry.extra,
            note=coco.rotation_note(entry.extra),
        )
        sample.annotations.append(annotation)
        if size_columns:
            _set_size(sample, entry, [number(entry, entry.fields.get(n)) for n in size_columns])
    return stated or (BoxFormat(layout, normalised=None) if layout else None)


def _class_descriptions(table: Path) -> dict[str, str]:
    """Open Images' names by code, from its file near the boxes."""
    outer = table.absolute().parent.parent
    places = (table.parent, outer, outer / "metadata", outer.parent / "metadata")
    for path in (path for place in places for path in sorted(place.glob("[!.]*"))):
        if re.fullmatch(r"(.*class-descriptions.*|classes)\.csv", path.name.lower()):
            rows = re.findall(r'(/m/\w+)"?[,;\t] *"?([^\r\n]*?)"?(?=[\r\n]|\Z)', read_text(path)[0])
            return {code.lower(): name for code, name in rows}
    return {}


def _size_columns(table: TableFile, layout: str | None, boxes: list[Any]) -> tuple[str, str] | None:
    """Beside corners, `width` and `height` are the image's, unless they repeat the box's."""
    if table.columns >= {"image_width", "image_height"}:
        return "image_width", "image_height"
    if layout != "xyxy" or not table.columns >= {"width", "height"}:
        return None
    repeats = 0
    for entry, box in zip(table.entries, boxes, strict=True):
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            width, height = (
                float(str(entry.fields[n]).replace(",", ".")) for n in ("width", "height")
            )
            repeats += abs(box[2] - box[0] - width) < 2 and abs(box[3] - box[1] - height) < 2
    return None if repeats > len(boxes) / 2 else ("width", "height")


def _set_size(sample: Sample, entry: Entry, sides: list[Any]) -> None:
    if not all(isinstance(side, int | float) and 1 <= side < 1e9 for side in sides):
        return  # blank, or "n/a": the row does not say
    size = round(sides[0]), round(sides[1])
    if sample.size not in (None, size):
        problem = (
            f"says {size[0]} x {size[1]}, but earlier rows give {sample.path.name} another size"
        )
        sample.problem = entry.error(problem)
    sample.size = sample.size or size


def add_questions(table: TableFile, sample_of: Callable[[Entry], Sample]) -> None:
    if not (column := next((name for name in ("question", "text") if name in table.columns), None)):
        raise InvalidInput(str(table.path), "has no column named question")
    seen: set[tuple[str, str]] = set()
    for position, entry in enumerate(table.entries, 1):
        sample, answer = sample_of(entry), entry.fields.get("answer")
        listed = _answer_list(
            entry.fields.get("answers", answer if isinstance(answer, list) else None)
        )
        given = tuple(map(without_point, vqa.given_answers(entry, listed)))
        text = entry.optional_text(column) or ""
        question = Question(
            _row_id(entry, "question_id", position, table, sample, seen),
            text.replace("<image>", "").strip() if column == "text" else text,
            vqa.majority(given) if answer is None or isinstance(answer, list) else _answer(answer),
            given,
        )
        sample.questions.append(question)


def _answer(value: Any) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else without_point(id_text(value))


def _answer_list(cell: Any) -> list[Any]:
    """A list; or in one cell, as JSON or Python writes it, or between bars or semicolons."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # NumPy prints no commas, and Python would join such strings into one.
            cell = (
                _parsed(cell)
                if '"' in cell[:2]
                else ast.literal_eval(re.sub(r"'\s+'", "', '", cell))
            )
    if isinstance(cell, str):
        cell = re.split(r"\s*[|;]\s*", cell)
    listed = cell if isinstance(cell, list) else [cell]
    return [
        _answer(each) if isinstance(each, bool) else each
        for each in listed
        if each not in (None, "")
    ]


def _row_id(
    entry: Entry,
    column: str,
    position: int,
    table: TableFile,
    sample: Sample,
    seen: set[tuple[str, str]],
) -> Id:
    """From `column` or `id`; in a table with neither, the row's number."""
    named = [name for name in (column, "id") if name in table.columns]
    value = entry.id(named[0]) if named else position
    if (key := (id_text(sample.id), id_text(value))) in seen:
        raise entry.error(f"id {value!r} is used twice in image {sample.id!r}")
    seen.add(key)
    return value


def _parsed(cell: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(cell) if isinstance(cell, str) else cell
    return cell


def _listed(cell: Any) -> Any:
    """The numbers of a cell such as "[1, 2, 3, 4]", "1;2;3;4" or "1 2 3 4"."""
    if not isinstance(cell, str):
        return cell
    splits = (re.split(gap, cell.strip("[]() ")) for gap in (r"\s*;\s*", r",?\s+", r"\s*,\s*"))
    return next((parts for parts in splits if len(parts) == 4), cell)


def _number_reader(cells: list[Any]) -> Callable[[Entry, Any], Any]:
    """Reads numbers by the decimal sign of the whole table. What is no number stays as it is."""
    clear = [cell for cell in cells if isinstance(cell, str) and not _EITHER_WAY.fullmatch(cell)]
    signs = {
        found[1] for cell in clear if (found := re.fullmatch(r"[-+0-9., ]*([.,])[0-9]+", cell))
    }

    def read(entry: Entry, cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        text = _GROUPS.sub("", unicodedata.normalize("NFKC", cell).replace("\u2212", "-"))
        decimal = max(".,", key=text.rfind)
        if _EITHER_WAY.fullmatch(text):
            if len(signs) > 1 or (not signs and decimal == ","):
                raise entry.error(f"{cell!r} may be a fraction or thousands; write 1234 or 1.5")
            decimal = next(iter(signs), ".")
        try:
            return float(text.replace("." if decimal == "," else ",", "").replace(",", "."))
        except ValueError:
            return cell

    return read
