"""Control against fluency, as strength rises."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from lookhere.render import COLOURS
from lookhere_eval.report.table import at


def strength_plot(metrics: Mapping[str, Any], policies: Sequence[str]) -> bytes | None:
    """An SVG, or None if the run has no sweep. The unforced caption is the curve's start."""
    from matplotlib import rc_context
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
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right", frameon=False)
    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "lookhere"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
