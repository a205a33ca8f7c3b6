"""The study's tables, with its published figures beside ours."""

from collections.abc import Iterator, Mapping
from typing import Any

from lookhere_eval.journal import Manifest
from lookhere_eval.report import published
from lookhere_eval.report.table import Bars, Cell, Table, at, cell
from lookhere_eval.scoring.tally import Key

_NONE = (None,) * 4
_VARIANTS = [
    (k, variant) for variant in ("all", "distinct", "distinct_changed") for k in ("k1", "k5")
]
_VARIANT_COLUMNS = [
    f"{variant}k@{k}" for variant in ("", "Distinct ", "Distinct-changed ") for k in (1, 5)
]


def measure(settings: Manifest) -> tuple[Key, str]:
    """The key of controllability under the run's own policy, and what it counts."""
    policy = settings["policy"]
    counted = f"Under {policy}, the caption held the boxed thing's exact name"
    return ("controllability", policy, "k1", "all"), counted


def headline(metrics: Mapping[str, Any], settings: Manifest) -> str | None:
    key, counted = measure(settings)
    if (figure := at(metrics, *key)).get("value") is None:
        return None
    return f"{counted} in {figure['n']} of {figure['of']} cases ({figure['value']:.0f}%)."


def study_tables(metrics: Mapping[str, Any], settings: Manifest) -> Iterator[Table]:
    # Another preset has other maps and boxes, so it gets no published figures beside its own.
    detail = settings["preset"] != "thesis"
    policies = [each for each in settings["box_policies"] if at(metrics, "sensitivity", each)]
    if policies:
        yield _sensitivity(metrics, policies, detail)
        yield _controllability(metrics, policies, detail)
        yield _per_category(metrics, settings["policy"])
    if at(metrics, "usefulness"):
        yield _usefulness(metrics, settings, detail)


def _sensitivity(metrics: Mapping[str, Any], policies: list[str], detail: bool) -> Table:
    paths = [(name, part) for name in ("general", "method") for part in ("changed", "wer")]
    rows = []
    for policy in policies:
        figures = [at(metrics, "sensitivity", policy, *path) for path in paths]
        theirs = _NONE if detail else published.SENSITIVITY.get(policy, _NONE)
        rows.append([Cell(policy), *map(cell, figures, theirs)])
    note = (
        "Percent of box captions that differ from the self-attending caption (general) and from "
        "the same policy's control caption (method), with the mean word error rate of those that "
        "differ."
    )
    note += "" if detail else " The published error rates were computed another way."
    if uniform := at(metrics, "boxes", "uniform_map"):
        note += (
            f" {uniform['n']} of {uniform['of']} boxes set no cell or all, so their map is uniform."
        )
    columns = ["Policy", "General", "General WER", "Method", "Method WER"]
    return Table("Sensitivity", note, columns, rows, detail=detail)


def _controllability(metrics: Mapping[str, Any], policies: list[str], detail: bool) -> Table:
    rows = []
    for policy in policies:
        figures = [at(metrics, "controllability", policy, *path) for path in _VARIANTS]
        theirs = _NONE if detail else published.CONTROLLABILITY.get(policy, _NONE)
        rows.append([Cell(policy), *map(cell, figures, (*theirs, None, None))])
    note = (
        "Percent of box captions with the category's exact name (k@1), or the name or one of its "
        "four nearest words (k@5). Distinct counts only boxes that the self-attending caption "
        "missed; distinct-changed, those of them whose caption changed."
    )
    columns = ["Policy", *_VARIANT_COLUMNS]
    bars = None if detail else Bars(range(len(rows)), range(1, 5))
    return Table(
        "Controllability", note, columns, rows, detail=detail, bars=bars, is_main=not detail
    )


def _per_category(metrics: Mapping[str, Any], policy: str) -> Table:
    categories = at(metrics, "per_category", policy)

    def rank(name: str) -> tuple[float, int, str]:
        figure = at(categories, name, "k1", "all")
        return -figure["value"], -figure["of"], name

    rows = [
        [Cell(name), *(cell(at(categories, name, *path)) for path in _VARIANTS)]
        for name in sorted(categories, key=rank)
    ]
    note = f"Under {policy}, ranked by k@1. metrics.json has every policy."
    columns = ["Category", *_VARIANT_COLUMNS]
    return Table("Controllability by category", note, columns, rows, detail=True)


def _usefulness(metrics: Mapping[str, Any], settings: Manifest, detail: bool) -> Table:
    levels = [*settings["levels"], "control"]
    keys = [(policy, level) for policy in settings["question_policies"] for level in levels]
    rows = []
    for policy, level in [*keys, ("self-attending", "none")]:
        found = at(metrics, "usefulness", policy, level)
        figures = [at(found, name) for name in ("answer", "question", "either")]
        theirs = _NONE if detail else published.USEFULNESS.get((policy, level), _NONE)
        rows.append([Cell(policy), Cell(level), *map(cell, figures, theirs)])
    note = (
        'Percent of "other" questions whose caption shares a stem with the human answer, with the '
        "question, or with either."
    )
    note += "" if detail else " The study's one control row is shown under each policy."
    columns = ["Policy", "Level", "Answer", "Question", "Either"]
    return Table("Usefulness", note, columns, rows, labels=2, detail=detail, is_main=not detail)
