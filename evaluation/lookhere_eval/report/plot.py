"""The report's plots, as SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from lookhere.render import COLOURS
from lookhere_eval.report.table import Table, at


def strength_plot(metrics: Mapping[str, Any], policies: Sequence[str]) -> bytes | None:
    """Control against fluency as strength rises from unforced; None if the run has no sweep."""
    from matplotlib.figure import Figure

    def points(measure: str) -> list[Mapping[str, Any]]:
        start = at(metrics, "steering", "large", measure, "unforced")
        return [start, *(at(metrics, "strength", measure, policy) for policy in policies)]

    axes_titles = {
        "cider": "CIDEr against whole-image captions",
        "chair_objects": "Named objects that are absent (%)",
        "repeats": "Captions that repeat a word (%)",
    }
    shown = [name for name in axes_titles if all(p.get("value") is not None for p in points(name))]
    if not shown:
        return None
    control = [point["value"] for point in points("names")]
    figure = Figure(figsize=(3.9 * len(shown), 3.6), layout="constrained")
    panels = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for axes, measure in zip(panels, shown, strict=True):
        price = [point["value"] for point in points(measure)]
        axes.plot(price, control, color="#999999", linewidth=1)
        for index, label in enumerate(["unforced", *policies]):
            colour = COLOURS[index % len(COLOURS)]
            axes.scatter(price[index], control[index], color=colour, label=label, zorder=2)
        axes.set_xlabel(axes_titles[measure])
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Names the object (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return _svg(figure)


def headline_plot(tables: Sequence[Table]) -> bytes | None:
    """The run's main table as bars with intervals, and marks for published figures."""
    from matplotlib.figure import Figure

    table = next((t for t in tables if t.title in ("Steering", "Controllability")), None)
    if table is None:
        return None
    columns = table.columns[table.labels :][: 5 if table.title == "Steering" else 4]
    figure = Figure(figsize=(10, 1 + 0.62 * len(table.rows)), layout="constrained")
    axes, thickness = figure.subplots(), 0.8 / len(columns)
    for index, name in enumerate(columns):
        cells = [(at_row, row[table.labels + index]) for at_row, row in enumerate(table.rows)]
        drawn = [
            (at_row + index * thickness, c.figure, c.published) for at_row, c in cells if c.figure
        ]
        if drawn:
            places, values = [each[0] for each in drawn], [each[1]["value"] for each in drawn]
            axes.barh(places, values, thickness, color=COLOURS[index], label=name)
        for place, measured, published in drawn:
            if interval := measured.get("interval"):
                axes.plot(interval, [place, place], color="#333333", linewidth=1)
            if published:
                axes.plot(float(published), place, "kD", markersize=3)
    middles = [at_row + 0.4 - thickness / 2 for at_row in range(len(table.rows))]
    axes.set_yticks(middles, [row[0].value for row in table.rows])
    axes.invert_yaxis()
    marks = "; diamonds are published figures" if table.title != "Steering" else ""
    axes.set_xlabel(f"{table.title}, in percent, with 95% intervals{marks}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return _svg(figure)


def _svg(figure: Any) -> bytes:
    from matplotlib import rc_context

    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "lookhere"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
