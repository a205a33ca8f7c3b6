"""A table of figures, and how a figure is written."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Figure = Mapping[str, Any]
Models = Mapping[str, Mapping[str, Any]]  # a manifest's, by role

LEAD, DIFFERENCE = "Steered", "Difference"
FEW_IMAGES = 20  # with fewer, a bootstrap's intervals are too narrow
_ROLES = "captioner", "vqa", "namer", "finder"
_DIGITS = {"percent": 1, "score": 1, "mean": 2, "share": 3}


@dataclass(frozen=True)
class Cell:
    """`value` is what a reader compares; the rest is small print."""

    value: str
    interval: str = ""
    count: str = ""
    published: str = ""
    figure: Figure | None = None

    def __str__(self) -> str:
        published = f"pub. {self.published}" if self.published else ""
        details = "; ".join(filter(None, (self.interval, self.count, published)))
        return f"{self.value} ({details})" if details else self.value


@dataclass(frozen=True)
class Bars:
    """The rows and columns of a table to draw as bars, by index. All must be percentages."""

    rows: Sequence[int]
    columns: Sequence[int]


@dataclass(frozen=True)
class Plot:
    description: str
    svg: bytes


@dataclass(frozen=True)
class Table:
    """The first `labels` columns name a row.

    A `detail` table is folded on the page, and left out of the printout. A terminal gets only
    those that are main.
    """

    title: str
    note: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1
    detail: bool = False
    bars: Bars | None = None
    plots: Sequence[Plot] = ()  # shown under the table
    is_main: bool = False
    # For a column whose figures are not from this run's models, those that they are from.
    models: Mapping[int, Sequence[Models]] = field(default_factory=dict)

    def order(self) -> list[int]:
        """The page's order of columns: on a phone, the result must be beside its row's name."""
        rest = list(range(self.labels, len(self.columns)))
        rest.sort(key=lambda at: self.columns[at] not in (LEAD, DIFFERENCE))
        return [*range(self.labels), *rest]

    def markdown(self) -> str:
        lines = [[_escaped(str(cell)) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        body = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        return f"### {self.title}\n\n{self.note}\n\n{body if self.rows else ''}\n"


def as_csv(tables: Sequence[Table], models: Models) -> str:
    """One line for each figure. The byte order mark tells a spreadsheet that it is UTF-8."""
    text = io.StringIO("\ufeff")
    text.seek(1)
    writer = csv.writer(text)
    fields = ["table", "row", "column", "value", "low", "high", "n", "of", "published"]
    writer.writerow([*fields, *_ROLES])
    for table in tables:
        for row in table.rows:
            label = " / ".join(each.value for each in row[: table.labels])
            for at, (column, each) in enumerate(zip(table.columns, row, strict=True)):
                if figure := each.figure:
                    used = [_models(role, table.models.get(at, [models])) for role in _ROLES]
                    names = map(inert, (table.title, label, column))
                    ends = figure.get("interval") or (None, None)
                    # Only a percentage has a count of hits; a mean's `n` is a sum.
                    counts = figure["n"] if figure["unit"] == "percent" else None, figure["of"]
                    value = round(figure["value"], 4)
                    writer.writerow([*names, value, *ends, *counts, each.published, *used])
    return text.getvalue()


def _models(role: str, runs: Sequence[Models]) -> str:
    """For a difference between two models, both."""
    names = ["{name}@{revision}".format(**run[role]) if role in run else "" for run in runs]
    if len(set(names)) > 1:
        return inert(" minus ".join(name or "none" for name in names))
    return inert(names[0])


_NUMBER = re.compile(r" *[-+][.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?%? *")


def inert(text: str) -> str:
    """A spreadsheet would run a category named =1+1. A number such as -3.5 stays a number."""
    is_formula = text.lstrip()[:1] in tuple("=+-@") or text[:1] in tuple("\t\r")
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text


def at(metrics: Mapping[str, Any], *path: str) -> Mapping[str, Any]:
    """The branch or figure at `path`; empty if the run has none."""
    for part in path:
        metrics = metrics.get(part, {})
    return metrics


def with_keys(metrics: Mapping[str, Any], *path: str) -> dict[str, Any]:
    """The same, with each figure's path as its "key", so that a cell can be traced to it."""
    if isinstance(metrics.get("unit"), str):
        return {**metrics, "key": path}
    return {
        name: with_keys(branch, *path, name) if isinstance(branch, dict) else branch
        for name, branch in metrics.items()
    }


def cell(figure: Figure, published: float | None = None, signed: bool = False) -> Cell:
    theirs = "" if published is None else f"{published:.2f}"
    if figure.get("value") is None:
        return Cell("-", published=theirs)
    # Resampling one case, or cases that all agree, would claim certainty.
    if figure["of"] < 2 or len(set(figure.get("interval") or ())) == 1:
        figure = {**figure, "interval": None}
    style = f"{'+' if signed else ''}.{_DIGITS[figure['unit']]}f"
    interval = " to ".join(format(end, style) for end in figure.get("interval") or ())
    is_count = figure["unit"] == "percent" and isinstance(figure["n"], int) and not signed
    count = f"{figure['n']}/{figure['of']}" if is_count else f"n={figure['of']}"
    return Cell(format(figure["value"], style), interval, count, theirs, figure)


def printable(text: str) -> str:
    """Names are the user's text, and may hold codes that a terminal would obey."""
    return "".join(each if each.isprintable() else " " for each in text)


def _escaped(text: str) -> str:
    return printable(text).translate({ord(each): f"\\{each}" for each in "\\|<[*`&"})
