"""Regions and questions from a plain table: one row each."""

import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lookhere.datasets.json_file import Record
from lookhere.datasets.samples import Annotation, Id, Question, Sample, id_text
from lookhere.datasets.table_file import TableFile
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat

# Corners come first: beside them, `width` and `height` are the image's.
_BOX_COLUMNS = (
    ("xyxy", ("x1", "y1", "x2", "y2")),
    ("xywh", ("x", "y", "width", "height")),
    ("xywh", ("x1", "y1", "width", "height")),
    ("cxcywh", ("cx", "cy", "width", "height")),
)
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,234: a fraction, or thousands?
_GROUPS = re.compile(r"(?<=[0-9])[ '\u2019](?=[0-9]{3})")


def add_regions(
    table: TableFile, stated: BoxFormat | None, sample_of: Callable[[Record], Sample]
) -> BoxFormat | None:
    """Attach each row to its image. Returns the format that the flag or the header states."""
    layout, columns = next(
        ((layout, names) for layout, names in _BOX_COLUMNS if table.columns.issuperset(names)),
        (None, ()),
    )
    if not layout and not table.columns & {"bbox", "segmentation"}:
        wanted = "x,y,width,height, or x1,y1,x2,y2, or bbox; nor a question column"
        raise InvalidInput(str(table.path), f"has no box columns: {wanted}")
    if not layout and not stated and "bbox" in table.columns:
        raise InvalidInput(str(table.path), "does not say what bbox holds; give --box-format")
    if layout and stated and stated.layout != layout:
        named = ",".join(columns)
        raise InvalidInput(str(table.path), f"has the columns {named}, which are not {stated}")
    boxes = [
        [record.fields.get(name) for name in columns]
        if layout
        else _listed(record.fields.get("bbox"))
        for record in table.records
    ]
    number = _number_reader([v for box in boxes if isinstance(box, list) for v in box])
    seen: set[tuple[str, str]] = set()
    for position, (record, box) in enumerate(zip(table.records, boxes, strict=True), 1):
        sample = sample_of(record)
        annotation = Annotation(
            _row_id(record, "annotation_id", position, table, sample, seen),
            record.optional_text("category"),
            [number(record, value) for value in box] if isinstance(box, list) else box,
            _parsed(record.fields.get("segmentation")),
            extra=record.extra,
        )
        sample.annotations.append(annotation)
    return stated or (BoxFormat(layout, normalised=None) if layout else None)


def add_questions(table: TableFile, sample_of: Callable[[Record], Sample]) -> None:
    if "question" not in table.columns:
        raise InvalidInput(str(table.path), "has no column named question")
    seen: set[tuple[str, str]] = set()
    for position, record in enumerate(table.records, 1):
        sample, answer = sample_of(record), record.fields.get("answer")
        if isinstance(answer, bool):
            answer = "yes" if answer else "no"
        question = Question(
            _row_id(record, "question_id", position, table, sample, seen),
            record.optional_text("question") or "",
            None if answer is None else id_text(answer),
        )
        sample.questions.append(question)


def _row_id(
    record: Record,
    column: str,
    position: int,
    table: TableFile,
    sample: Sample,
    seen: set[tuple[str, str]],
) -> Id:
    """From `column` or `id`; in a table with neither, the row's number."""
    named = [name for name in (column, "id") if name in table.columns]
    value = record.id(named[0]) if named else position
    if (key := (id_text(sample.id), id_text(value))) in seen:
        raise record.error(f"id {value!r} is used twice in image {sample.id!r}")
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


def _number_reader(cells: list[Any]) -> Callable[[Record, Any], Any]:
    """Reads numbers by the decimal sign of the whole table. What is no number stays as it is."""
    clear = [cell for cell in cells if isinstance(cell, str) and not _EITHER_WAY.fullmatch(cell)]
    signs = {
        found[1] for cell in clear if (found := re.fullmatch(r"[-+0-9., ]*([.,])[0-9]+", cell))
    }

    def read(record: Record, cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        text = _GROUPS.sub("", unicodedata.normalize("NFKC", cell).replace("\u2212", "-"))
        decimal = max(".,", key=text.rfind)
        if _EITHER_WAY.fullmatch(text):
            if len(signs) > 1 or (not signs and decimal == ","):
                raise record.error(f"{cell!r} may be a fraction or thousands; write 1234 or 1.5")
            decimal = next(iter(signs), ".")
        try:
            return float(text.replace("." if decimal == "," else ",", "").replace(",", "."))
        except ValueError:
            return cell

    return read
