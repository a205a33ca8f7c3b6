"""A table for a terminal: the values alone, in as many columns as fit."""

import textwrap
from itertools import zip_longest

from lookhere_eval.report.table import DIFFERENCE, LEAD, Table, printable

_GAP = "  "
_ALWAYS_SHOWN = 4  # columns, labels included
_NARROWEST = 12


def plain(table: Table, width: int) -> str:
    if not table.rows:
        return f"{table.title}\n{textwrap.fill(table.note, width)}\n"
    columns = [_column(table, at) for at in table.order()]
    widths = [max(map(len, column)) for column in columns]

    def excess() -> int:
        return sum(widths) + len(_GAP) * (len(widths) - 1) - width

    while excess() > 0 and len(widths) > _ALWAYS_SHOWN:
        widths.pop()
    while excess() > 0 and max(widths) > _NARROWEST:  # the widest cells are wrapped
        widths[widths.index(max(widths))] -= 1
    rows = list(zip(*columns[: len(widths)], strict=True))
    rows.insert(1, tuple("-" * each for each in widths))
    lines = [table.title]
    for row in rows:
        for parts in zip_longest(*map(textwrap.wrap, row, widths), fillvalue=""):
            lines.append(_GAP.join(map(str.ljust, parts, widths)).rstrip())
    return "\n".join(lines) + "\n"


def _column(table: Table, at: int) -> list[str]:
    """Its heading, then its cells. Only the result has its interval."""
    texts = [table.columns[at]]
    for row in table.rows:
        has_interval = row[at].interval and table.columns[at] in (LEAD, DIFFERENCE)
        texts.append(f"{row[at].value} ({row[at].interval})" if has_interval else row[at].value)
    return list(map(printable, texts))
