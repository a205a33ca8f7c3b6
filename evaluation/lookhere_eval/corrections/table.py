"""Editing a CSV or TSV table. Rows that are not decided stay as they were written."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lookhere.datasets import Dataset, table_file, tables
from lookhere.datasets.samples import without_point
from lookhere.datasets.table_file import TableFile, plain_heading
from lookhere.framing import BoxFormat
from lookhere_eval.corrections.decisions import Change
from lookhere_eval.corrections.editing import in_whole_pixels, line_end
from lookhere_eval.export.coco import rectangle

_OF_THE_IMAGE = ("image", "image_id", "image_width", "image_height")
_ABOUT_THE_IMAGE = ("split", "subset", "set", "fold", "folder", "depth")  # headings that we pass on
_OF_THE_CLASS = (*table_file.CLASS_ID_HEADINGS, "labelname", "supercategory")


def edit_table(text: str, path: Path, changes: Sequence[Change], dataset: Dataset) -> str:
    editor, end = _Editor(TableFile(path), dataset), line_end(text)
    lines, added = list(io.StringIO(text, newline="")), []
    for change in changes:
        if change.annotation is None:
            added.append(editor.written(editor.new_row(change)) + end)
            continue
        span, cells = editor.sheet.rows[change.annotation.position]
        lines[span.start : span.stop] = [""] * len(span)
        if change.action != "delete":
            lines[span.start] = editor.written(editor.changed(cells, change)) + end
    kept = "".join(lines)
    if added and not kept.endswith(("\r", "\n")):
        kept += end
    return kept + "".join(added)


def _written_boxes(dataset: Dataset) -> Iterator[tuple[int, list[float]]]:
    """The place of each row that has a box, and its four numbers as the table has them."""
    for sample in dataset.samples:
        for region in sample.annotations:
            numbers = replace(region, bbox=region.given_bbox or region.bbox).numbers
            if numbers and all(isinstance(number, int | float) for number in numbers):
                yield region.position, numbers


class _Editor:
    """A class's or an image's cells are copied from a row that has it, so any coding is kept."""

    def __init__(self, table: TableFile, dataset: Dataset) -> None:
        assert table.sheet
        assert dataset.source
        self.sheet, self._box_format = table.sheet, dataset.source.box_format
        self._at = {name: at for at, name in enumerate(self.sheet.names) if name}
        self._headings = list(map(plain_heading, self.sheet.headings))
        self._box_columns = table_file.box_columns(table)[1]
        beside = (*_OF_THE_CLASS, *(["name"] if tables.names_by_number(table) else []))
        self._class_columns = {at for at, each in enumerate(self._headings) if each in beside}
        self._class_columns |= {self._at["category"]} if "category" in self._at else set()
        self._row_of_class = {}
        for sample in dataset.samples:
            for region in sample.annotations:
                self._row_of_class[region.category] = self._cells(region.position)
        rows = [self._cells(position) for position in range(len(self.sheet.rows))]
        numbers = [row[self._at[name]] for row in rows for name in self._box_columns]
        self._decimal = "," if any(re.search(r",\d+\s*$", cell) for cell in numbers) else "."
        self._is_whole = not self._box_format.normalised and self._has_whole_boxes(dataset)
        self._sides_are_images = not self._repeats_sides(dataset)
        self._id_columns = [self._at[name] for name in ("annotation_id", "id") if name in self._at]
        ids = (without_point(row[at].strip()) for row in rows for at in self._id_columns)
        last = max((int(each) for each in ids if each.isdecimal()), default=0)
        self._new_ids = itertools.count(last + 1)

    def written(self, cells: list[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self.sheet.delimiter).writerow(cells)
        return line.getvalue().removesuffix("\r\n")

    def changed(self, cells: list[str], change: Change) -> list[str]:
        cells = self._padded(cells)
        if change.category is not None:
            for at in self._class_columns:
                cells[at] = self._row_of_class[change.category][at]
        if change.box:
            for at, cell in self._box_cells(cells, change).items():
                cells[at] = cell
        return cells

    def new_row(self, change: Change) -> list[str]:
        cells, regions = self._padded([]), change.sample.annotations
        own = self._cells(regions[0].position) if regions else None
        named = {"image": change.sample.name, "image_id": str(change.sample.id)}
        shared = (*_OF_THE_IMAGE, *(("width", "height") if self._sides_are_images else ()))
        for name in (each for each in shared if each in self._at):
            at = self._at[name]
            cells[at] = own[at] if own else named.get(name, "")
        for at, heading in enumerate(self._headings):
            if own and heading in _ABOUT_THE_IMAGE:
                cells[at] = own[at]
        new_id = str(next(self._new_ids))
        for at in self._id_columns:
            cells[at] = new_id
        return self.changed(cells, change)

    def _box_cells(self, cells: list[str], change: Change) -> dict[int, str]:
        assert change.box
        box = in_whole_pixels(change.box) if self._is_whole else change.box
        values = self._box_format.values(box, change.size)
        sides = BoxFormat("xywh", self._box_format.normalised)
        width, height = sides.values(box, change.size)[2:]
        numbers = {} if self._sides_are_images else {"width": width, "height": height}
        numbers |= dict(zip(self._box_columns, values, strict=False))
        new = {self._at[name]: self._text(n) for name, n in numbers.items() if name in self._at}
        if "area" in self._headings:
            new[self._headings.index("area")] = self._text(round(width * height, 6))
        if "bbox" in self._at and not self._box_columns:
            new[self._at["bbox"]] = json.dumps(
                [round(n) for n in values] if self._is_whole else values
            )
        if (at := self._at.get("segmentation")) is not None:
            has_box = self._box_columns or "bbox" in self._at
            if cells[at].strip() or not has_box:
                new[at] = json.dumps(rectangle(box))
        return new

    def _has_whole_boxes(self, dataset: Dataset) -> bool:
        """Then the table's readers may take no fractions."""
        written = (numbers for _, numbers in _written_boxes(dataset))
        return all(float(number).is_integer() for numbers in written for number in numbers)

    def _repeats_sides(self, dataset: Dataset) -> bool:
        """Whether width and height are the box's. Beside a box, they are as often the image's."""
        if "width" in self._box_columns:
            return True
        columns = [self._at[name] for name in ("width", "height") if name in self._at]
        within = 0.005 if self._box_format.normalised else 2
        votes = []
        for position, (a, b, c, d) in _written_boxes(dataset):
            sides = (c - a, d - b) if self._box_format.layout == "xyxy" else (c, d)
            cells = self._cells(position)
            with suppress(ValueError):
                stated = [float(cells[at].replace(",", ".")) for at in columns]
                votes.append(all(abs(x - y) < within for x, y in zip(stated, sides, strict=True)))
        return sum(votes) > len(votes) / 2

    def _text(self, number: float) -> str:
        return f"{number:.6f}".rstrip("0").rstrip(".").replace(".", self._decimal)

    def _cells(self, position: int) -> list[str]:
        return self._padded(self.sheet.rows[position][1])

    def _padded(self, cells: list[str]) -> list[str]:
        return cells + [""] * (len(self.sheet.headings) - len(cells))
