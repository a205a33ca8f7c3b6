"""CSV and Parquet: a row a line, with the user's own columns beside ours."""

import csv
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from lookhere_eval.export.lines import Lines
from lookhere_eval.journal import Record
from lookhere_eval.report.table import inert

_ROWS_A_GROUP = 10_000
_BOOKKEEPING = ("image_hash", "region_hash")
_NUMBERS = "numbers"


def write_csv(lines: Lines, out: Path) -> None:
    columns, _ = _survey(lines.all())
    # The byte order mark tells a spreadsheet that it is UTF-8.
    with out.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, columns.values()))
        for row in _rows(lines):
            cells = (row.get(key) for key in columns)
            writer.writerow(inert(v) if isinstance(v, str) else _cell(v) for v in cells)


def write_parquet(lines: Lines, out: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns, kinds = _survey(map(lines.typed, lines.all()))
    known = {
        frozenset({bool}): pa.bool_(),
        frozenset({int}): pa.int64(),
        frozenset({float}): pa.float64(),
        frozenset({int, float}): pa.float64(),
        frozenset({_NUMBERS}): pa.list_(pa.float64()),
    }
    types = {key: known.get(frozenset(kinds[key]), pa.string()) for key in columns}
    schema = pa.schema([(columns[key], types[key]) for key in columns])
    rows = _rows(map(lines.typed, lines))
    with pq.ParquetWriter(out, schema) as writer:
        while group := list(islice(rows, _ROWS_A_GROUP)):
            cells = {key: [row.get(key) for row in group] for key in columns}
            arrays = [
                list(map(_text, cells[key])) if types[key] == pa.string() else cells[key]
                for key in columns
            ]
            writer.write_batch(pa.record_batch(arrays, schema=schema))


def _rows(lines: Iterable[Record]) -> Iterator[dict[tuple[bool, str], Any]]:
    """Each value under whether it is the user's own, and its name."""
    for line in lines:
        own = line.pop("columns", {})
        for name in _BOOKKEEPING:
            line.pop(name, None)
        yield {(False, k): v for k, v in line.items()} | {(True, k): v for k, v in own.items()}


def _survey(
    lines: Iterable[Record],
) -> tuple[dict[tuple[bool, str], str], dict[tuple[bool, str], set[Any]]]:
    """Each column's heading, and the kinds of value in it. Unsure lines count, so that the
    columns do not depend on the threshold.
    """
    kinds: dict[tuple[bool, str], set[Any]] = {}
    for row in _rows(lines):
        for key, value in row.items():
            found = kinds.setdefault(key, set())
            if value is not None:
                found.add(_kind(value))
    headings: dict[tuple[bool, str], str] = {}
    for key in sorted(kinds, key=lambda key: key[0]):
        heading = key[1]
        while heading in headings.values():
            heading = f"input_{heading}"
        headings[key] = heading
    return headings, kinds


def _kind(value: Any) -> Any:
    if isinstance(value, list) and value and all(_kind(each) in (int, float) for each in value):
        return _NUMBERS
    # A float could not hold it, should the column have those too.
    return str if type(value) is int and abs(value) > 2**53 else type(value)


def _cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _text(value: Any) -> str | None:
    return None if value is None else str(_cell(value)).encode(errors="backslashreplace").decode()
