"""The report's plots, as SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from lookhere.render import COLOURS
from lookhere_eval.report.table import Plot, Table, at


def strength_plot(metrics: Mapping[str, Any], policies: Sequence[str]) -> Plot | None:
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
    return Plot("Naming against fluency, as strength rises", _svg(figure))


def coverage_plot(by_threshold: Mapping[str, Any]) -> Plot | None:
    """Precision against coverage, as the least confidence that is accepted rises."""
    from matplotlib.figure import Figure

    precision = {t: p for t, p in at(by_threshold, "precision").items() if p["value"] is not None}
    if not precision:
        return None
    kept = [by_threshold["coverage"][threshold]["value"] for threshold in precision]
    right = [each["value"] for each in precision.values()]
    ends = [each["interval"] or [each["value"]] * 2 for each in precision.values()]
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    low, high = zip(*ends, strict=True)
    axes.fill_between(kept, low, high, color=COLOURS[0], alpha=0.2, linewidth=0)
    axes.plot(kept, right, "o-", color=COLOURS[0])
    # Of thresholds that keep the same boxes, the highest.
    for place, threshold in dict(
        zip(zip(kept, right, strict=True), precision, strict=True)
    ).items():
        axes.annotate(threshold, place, xytext=(3, 6), textcoords="offset points", fontsize=8)
    axes.set_xlabel("Coverage: boxes at or above the threshold (%)")
    axes.set_ylabel("Precision: right among those (%)")
    axes.set_xlim(0, 105)
    axes.spines[["top", "right"]].set_visible(False)
    return Plot("Precision against coverage, as the confidence threshold rises", _svg(figure))


def bar_plot(table: Table) -> Plot | None:
    """A table's `bars` with their intervals, and marks for published figures."""
    from matplotlib.figure import Figure

    if table.bars is None or not table.bars.rows:
        return None
    rows, columns = [table.rows[index] for index in table.bars.rows], table.bars.columns
    figure = Figure(figsize=(10, 1 + 0.62 * len(rows)), layout="constrained")
    axes, thickness = figure.subplots(), 0.8 / len(columns)
    for index, column in enumerate(columns):
        drawn = [
            (at_row + index * thickness, measured, row[column].published)
            for at_row, row in enumerate(rows)
            if (measured := row[column].figure)
        ]
        if drawn:
            places, values = [each[0] for each in drawn], [each[1]["value"] for each in drawn]
            # From the right, so that our own column has one colour whichever controls ran.
            colour = COLOURS[(len(columns) - 1 - index) % len(COLOURS)]
            axes.barh(places, values, thickness, color=colour, label=table.columns[column])
        for place, measured, published in drawn:
            if interval := measured.get("interval"):
                axes.plot(interval, [place, place], color="#333333", linewidth=1)
            if published:
                axes.plot(float(published), place, "kD", markersize=3)
    middles = [at_row + 0.4 - thickness / 2 for at_row in range(len(rows))]
    axes.set_yticks(middles, [row[0].value for row in rows])
    axes.invert_yaxis()
    has_marks = any(each.published for row in rows for each in row)
    marks = "; diamonds are published figures" if has_marks else ""
    axes.set_xlabel(f"{table.title}, in percent, with 95% intervals{marks}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return Plot(f"The table {table.title}, as bars", _svg(figure))


def _svg(figure: Any) -> bytes:
    from matplotlib import rc_context

    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "lookhere"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
