"""A table of figures, and how a figure is written."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Figure = Mapping[str, Any]

LEAD = "Steered"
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
    """The first `labels` columns name a row. A `detail` table is left out of the printout."""

    title: str
    note: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1
    detail: bool = False
    bars: Bars | None = None
    plots: Sequence[Plot] = ()  # shown under the table

    def order(self) -> list[int]:
        """The page's order of columns: on a phone, the result must be beside its row's name."""
        rest = sorted(range(self.labels, len(self.columns)), key=lambda i: self.columns[i] != LEAD)
        return [*range(self.labels), *rest]

    def markdown(self) -> str:
        lines = [list(self.columns), *([_escaped(str(cell)) for cell in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        body = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        return f"### {self.title}\n\n{self.note}\n\n{body}\n"


def as_csv(tables: Sequence[Table], models: Mapping[str, Mapping[str, Any]]) -> str:
    """One line for each figure. The byte order mark tells a spreadsheet that it is UTF-8."""
    text = io.StringIO("\ufeff")
    text.seek(1)
    writer = csv.writer(text)
    fields = ["table", "row", "column", "value", "low", "high", "n", "of", "published"]
    writer.writerow([*fields, "captioner", "vqa"])
    used = [
        inert("{name}@{revision}".format(**models[role])) if role in models else ""
        for role in ("captioner", "vqa")
    ]
    for table in tables:
        for row in table.rows:
            label = " / ".join(each.value for each in row[: table.labels])
            for column, each in zip(table.columns, row, strict=True):
                if figure := each.figure:
                    names = map(inert, (table.title, label, column))
                    ends = figure.get("interval") or (None, None)
                    # Only a percentage has a count of hits; a mean's `n` is a sum.
                    counts = figure["n"] if figure["unit"] == "percent" else None, figure["of"]
                    value = round(figure["value"], 4)
                    writer.writerow([*names, value, *ends, *counts, each.published, *used])
    return text.getvalue()


def inert(text: str) -> str:
    """A spreadsheet would run a category named =1+1."""
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") or text[:1] in tuple("\t\r") else text


def at(metrics: Mapping[str, Any], *path: str) -> Mapping[str, Any]:
    """The branch or figure at `path`; empty if the run has none."""
    for part in path:
        metrics = metrics.get(part, {})
    return metrics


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


def _escaped(text: str) -> str:
    """Category names are the user's text, and must not break the table or the terminal."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return printable.translate({ord(each): f"\\{each}" for each in "\\|<[*`&"})
