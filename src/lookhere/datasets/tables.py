"""Regions and questions from a table: one row each."""

import ast
import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lookhere.datasets import coco, vqa
from lookhere.datasets.json_file import Entry
from lookhere.datasets.samples import Annotation, Id, Question, Sample, id_text, without_point
from lookhere.datasets.table_file import (
    CLASS_ID_HEADINGS,
    TableFile,
    box_columns,
    has_regions,
    plain_heading,
)
from lookhere.datasets.text_file import read_text
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat, are_fractions

_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,234: a fraction, or thousands?
_GROUPS = re.compile(r"(?<=[0-9])[ '\u2019](?=[0-9]{3})")


def add_regions(
    table: TableFile, stated: BoxFormat | None, sample_of: Callable[[Entry], Sample]
) -> BoxFormat | None:
    """Attach each row to its image. Returns the format that the flag or the header states."""
    layout, columns = box_columns(table)
    if not has_regions(table.columns):
        wanted = "x,y,width,height, or x1,y1,x2,y2, or bbox; nor a question column"
        problem = f"has no box columns: {wanted}. Export nested lists of boxes as COCO"
        raise InvalidInput(str(table.path), problem)
    headings = set(map(plain_heading, table.entries[0].extra))
    if (
        not layout
        and not stated
        and table.path.suffix.lower() == ".json"
        and "categoryid" in headings
    ):
        stated = BoxFormat("xywh")  # COCO's list of results
    if columns[:2] == ("x", "y") and stated and stated.layout == "cxcywh":
        layout = "cxcywh"
    elif columns[:2] == ("x", "y") and not stated and "detectionid" in headings:
        problem = (
            "looks like Roboflow's, whose x and y are centres; give --box-format cxcywh or xywh"
        )
        raise InvalidInput(str(table.path), problem)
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
    is_coded = is_open_images(table)
    class_names = _class_descriptions(table.path) if is_coded else names_by_number(table)
    if is_open_images(table) and not stated:
        usable = [box for box in boxes if all(isinstance(value, int | float) for value in box)]
        stated = BoxFormat("xyxy", normalised=True) if are_fractions(usable) else None
    # Fractions fit an image of any size.
    size_columns = None if stated and stated.normalised else _size_columns(table, layout, boxes)
    seen: set[tuple[str, str]] = set()
    for position, (entry, box) in enumerate(zip(table.entries, boxes, strict=True), 1):
        sample = sample_of(entry)
        category = without_point((entry.optional_text("category") or "").strip())
        annotation = Annotation(
            _row_id(entry, "annotation_id", position, table, sample, seen),
            class_names.get(category.lower(), category) or None,
            box,
            _parsed(entry.fields.get("segmentation")),
            coco.is_set(entry.fields.get("is_crowd")),
            entry.extra,
            note=coco.rotation_note(entry.extra),
            is_ignored=coco.is_ignored(entry.extra),
            position=position - 1,
        )
        sample.annotations.append(annotation)
        if size_columns:
            _set_size(sample, entry, [number(entry, entry.fields.get(n)) for n in size_columns])
    return stated or (BoxFormat(layout, normalised=None) if layout else None)


def names_by_number(table: TableFile) -> dict[str, str]:
    """In YOLOv5's tables, `class` is a number, and `name` is what it stands for."""
    names: dict[str, str] = {}
    for entry in table.entries:
        number, name = without_point(str(entry.fields.get("category"))), entry.extra.get("name")
        if not number.isdecimal() or not name or names.setdefault(number, str(name)) != name:
            return {}
    return names


def class_ids(table: TableFile, regions: Iterable[Annotation]) -> dict[str, str]:
    """Names by id, where the class is a number or has one beside it."""
    names: dict[str, str] = {}
    for region in (each for each in regions if each.category):
        beside = (
            value for key, value in region.extra.items() if plain_heading(key) in CLASS_ID_HEADINGS
        )
        key = without_point(str(next(beside, table.entries[region.position].fields["category"])))
        if names.setdefault(key, str(region.category)) != region.category:
            return {}
    return names


def is_open_images(table: TableFile) -> bool:
    has_corners = table.columns >= {"x1", "y1", "x2", "y2"}
    return has_corners and "labelname" in map(plain_heading, table.entries[0].extra)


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
