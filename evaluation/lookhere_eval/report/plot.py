"""The report's line plots, as SVG. Each is as narrow as a phone, so its labels keep their size."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from lookhere.show.render import COLOURS
from lookhere_eval.report.table import Plot, at

_PRICES = {
    "cider": "CIDEr against whole-image captions",
    "chair_objects": "Named objects that are absent (%)",
    "repeats": "Captions that repeat a word (%)",
}
_LABEL_GAP = 6.0  # points of coverage
_MARKERS = "osD^vP<>"
# What matplotlib draws in black follows the reader's light or dark mode.
_THEME = b"""<style>
  svg { color: #000; fill: currentColor }
  @media (prefers-color-scheme: dark) { svg { color: #fff } }
</style>"""


def strength_plots(metrics: Mapping[str, Any], policies: Sequence[str]) -> list[Plot]:
    """Control against each measure of fluency, for no forcing and for every policy."""
    from matplotlib.figure import Figure

    def values(measure: str) -> list[Any]:
        start = at(metrics, "steering", "large", measure, "unforced")
        points = [start, *(at(metrics, "strength", measure, policy) for policy in policies)]
        return [point.get("value") for point in points]

    plots, control = [], values("names")
    for measure, title in _PRICES.items():
        if None in (price := values(measure)):
            continue
        figure = Figure(figsize=(3.7, 4.2), layout="constrained")
        axes = figure.subplots()
        for index, label in enumerate(["unforced", *policies]):
            # Hollow, and each of its own shape and size, so that none hides another.
            style: dict[str, Any] = {"marker": _MARKERS[index % len(_MARKERS)], "clip_on": False}
            style |= {"s": 40 + 18 * index, "edgecolors": COLOURS[index % len(COLOURS)]}
            axes.scatter(price[index], control[index], c="none", lw=1.8, label=label, **style)
        axes.set(xlabel=title, xlim=(0, max(1.1 * max(price), 5)))
        axes.set(ylabel="Names the object (%)", ylim=(0, 100))
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        plots.append(Plot(f"Naming under each policy, against: {title}", _svg(figure)))
    return plots


def coverage_plots(by_threshold: Mapping[str, Any]) -> list[Plot]:
    """Precision against coverage, as the least confidence that is accepted rises."""
    from matplotlib.figure import Figure

    precision = {t: p for t, p in at(by_threshold, "precision").items() if p["value"] is not None}
    if not precision:
        return []
    kept = [by_threshold["coverage"][threshold]["value"] for threshold in precision]
    right = [each["value"] for each in precision.values()]
    ends = [each["interval"] or [each["value"]] * 2 for each in precision.values()]
    figure = Figure(figsize=(3.7, 3.4), layout="constrained")
    axes = figure.subplots()
    low, high = zip(*ends, strict=True)
    axes.fill_between(kept, low, high, color=COLOURS[0], alpha=0.2, linewidth=0)
    axes.plot(kept, right, "o-", color=COLOURS[0])
    # Of thresholds that keep nearly the same boxes, only the highest is labelled.
    labelled = -_LABEL_GAP
    for x, y, threshold in reversed(list(zip(kept, right, precision, strict=True))):
        if x - labelled >= _LABEL_GAP:
            axes.annotate(threshold, (x, y), xytext=(3, 6), textcoords="offset points", fontsize=9)
            labelled = x
    axes.set_xlabel("Coverage: boxes that sure, or surer (%)")
    axes.set_ylabel("Precision: right among those (%)")
    axes.set(xlim=(0, 108), ylim=(max(min(low) - 10, 0), 104))
    axes.spines[["top", "right"]].set_visible(False)
    return [Plot("Precision against coverage, as the confidence threshold rises", _svg(figure))]


def layer_plot(measure: str, series: Mapping[str, Sequence[Any]], unforced: float) -> Plot:
    """`series` has, under each line's label, a figure for each layer."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(3.7, 3.8), layout="constrained")
    axes = figure.subplots()
    for (label, points), colour, marker in zip(series.items(), COLOURS, _MARKERS, strict=False):
        layers, values = range(len(points)), [point["value"] for point in points]
        low, high = zip(
            *(point["interval"] or [point["value"]] * 2 for point in points), strict=True
        )
        axes.fill_between(layers, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.plot(layers, values, marker=marker, color=colour, label=label, clip_on=False)
    axes.axhline(unforced, color="grey", linestyle="--", label="Unforced")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Layer", ylabel=f"{measure} (%)", ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return Plot(f"{measure}, by the layers that are forced", _svg(figure))


def _svg(figure: Any) -> bytes:
    from matplotlib import rc_context

    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "lookhere"}):
        figure.savefig(svg, format="svg", metadata={"Date": None}, transparent=True)
    themed = svg.getvalue().replace(b"#000000", b"currentColor")
    return themed.replace(b"</svg>", _THEME + b"</svg>")
