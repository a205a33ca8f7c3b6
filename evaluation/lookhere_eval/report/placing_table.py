"""The figures of `describe`, `--ground` and `--distinct`."""

from collections.abc import Iterator, Mapping
from typing import Any

from lookhere_eval.report.table import Cell, Table, at, cell

_ROWS = {
    "describe: large objects found and named": ("describe", "large"),
    "describe: small objects found and named": ("describe", "small"),
    "describe: things of a labelled class that lie on one": ("describe", "right"),
    "describe: things a photo": ("describe", "things"),
    "--ground: boxes of a labelled class that lie on one": ("ground", "all"),
    "--ground: the same, without the boxes that were given": ("ground", "found"),
    "--ground: boxes a caption": ("ground", "boxes"),
    "--distinct: captions called unique": ("distinct", "unique"),
    "--distinct: those that the labels bear out": ("distinct", "holds"),
}
_NOTE = "Percent, or a mean. A box lies on an object at an IoU of 0.5."


def placing_tables(metrics: Mapping[str, Any]) -> Iterator[Table]:
    figures = {label: at(metrics, "placing", *path) for label, path in _ROWS.items()}
    if rows := [[Cell(label), cell(figure)] for label, figure in figures.items() if figure]:
        yield Table("Things and their places", _NOTE, ["Measure", "Value"], rows)
