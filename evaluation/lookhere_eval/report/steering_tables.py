"""The default experiment's tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lookhere_eval.journal import Record
from lookhere_eval.records import CROP, CROP_MARGIN, STEERED, UNFORCED, UNIFORM
from lookhere_eval.report.table import Cell, Table, at, cell
from lookhere_eval.scoring.steering import CONDITIONS, OTHER

Metrics = Mapping[str, Any]

_CONTROLS = (UNFORCED, UNIFORM, OTHER, CROP)
_TITLES = {
    UNFORCED: "Unforced",
    UNIFORM: "Uniform map",
    OTHER: "Another's map",
    CROP: "Crop",
    CROP_MARGIN: "Crop with margin",
    STEERED: "Steered",
}
_HEADLINES = {
    "Large boxes: names the object": ("large", "names"),
    "... where unforced did not": ("large", "names_new"),
    "... the same by exact k@1": ("large", "exact_new"),
    "Small boxes: names the object": ("small", "names"),
    "... where unforced missed the small object": ("small", "names_new"),
    '"Other" questions: holds the answer': ("questions:other", "answer"),
    "Number questions: holds the answer": ("questions:number", "answer"),
}
_GROUPS = {"large": "Large boxes", "small": "Small boxes", "questions:other": '"Other" questions'}
_PRICES = {
    "repeats": "Repeats",
    "chair_objects": "CHAIR, objects",
    "chair_captions": "CHAIR, captions",
    "bleu4": "BLEU-4",
    "cider": "CIDEr",
    "cut_off": "Cut off",
}
_LEAST_OF_A_TYPE = 5


def steering_tables(metrics: Metrics, settings: Record) -> Iterator[Table]:
    tables = [
        _headline(metrics, settings),
        _paired(metrics),
        _price(metrics),
        _strength(metrics, settings["box_policies"]),
        _vqa(metrics),
        _question_types(metrics),
    ]
    return (table for table in tables if table.rows)


def _columns(metrics: Metrics, section: str, path: Sequence[str]) -> list[Metrics]:
    """A row's figures for each control, with the better of the two crops as the crop."""
    best_crop = max(
        (CROP, CROP_MARGIN), key=lambda crop: at(metrics, "steering", *path, crop).get("value") or 0
    )
    return [at(metrics, section, *path, best_crop if c == CROP else c) for c in _CONTROLS]


def _headline(metrics: Metrics, settings: Record) -> Table:
    rows = [
        [Cell(label), *map(cell, [*_columns(metrics, "steering", path), steered])]
        for label, path in _HEADLINES.items()
        if (steered := at(metrics, "steering", *path, STEERED))
    ]
    crops = "the better of tight and with a margin" if settings["crop_margin"] else "tight"
    note = (
        f"Percent, under {settings['policy']}. Naming allows plurals and model-labelled close "
        f"synonyms. Crops ({crops}) ran on a random sample of the boxes. Another's map is that of "
        "a box of another category, or of another question, in the same image."
    )
    return Table("Steering", note, ["Measure", *(_TITLES[c] for c in (*_CONTROLS, STEERED))], rows)


def _paired(metrics: Metrics) -> Table:
    rows = [
        [Cell(label), *(cell(each, signed=True) for each in _columns(metrics, "paired", path))]
        for label, path in _HEADLINES.items()
        if at(metrics, "paired", *path)
    ]
    note = "Points gained over each control, on the boxes or questions that have both captions."
    return Table("Paired differences", note, ["Measure", *(_TITLES[c] for c in _CONTROLS)], rows)


def _price(metrics: Metrics) -> Table:
    rows = [
        [
            Cell(label),
            Cell(_TITLES[condition]),
            *(cell(at(metrics, "steering", group, measure, condition)) for measure in _PRICES),
        ]
        for group, label in _GROUPS.items()
        for condition in CONDITIONS
        if condition != OTHER and at(metrics, "steering", group, "repeats", condition)
    ]
    note = (
        "Repeats: captions with a content word's stem twice. CHAIR: named objects that are in "
        "neither the boxes nor the human captions, and captions with one. BLEU and CIDEr (x 100) "
        "compare with human captions of the whole image, so they fall as a caption narrows. They "
        "are undefined without such captions, and CIDEr with fewer than two images."
    )
    columns = ["Items", "Caption", *_PRICES.values()]
    return Table("The price of control", note, columns, rows, labels=2)


def _strength(metrics: Metrics, policies: Sequence[str]) -> Table:
    measures = {"names": "Names the object", **_PRICES}
    rows = [
        [Cell(policy), *(cell(at(metrics, "strength", measure, policy)) for measure in measures)]
        for policy in policies
        if at(metrics, "strength", "names", policy)
    ]
    return Table(
        "Strength", "Large boxes, under each policy.", ["Policy", *measures.values()], rows
    )


def _vqa(metrics: Metrics) -> Table:
    rows = [
        [Cell(f"{label}, {name}"), cell(figure)]
        for label, path in (
            ("Accuracy", ("vqa", "accuracy")),
            ("Attention on the named object", ("attention_on_object",)),
        )
        for name, figure in at(metrics, *path).items()
    ]
    note = (
        "Accuracy is the VQA score where there are ten human answers, else a match with the "
        "majority answer; both sides are normalised. Attention is each level's share on the boxes "
        "of objects that the question names; a uniform map's share is their area."
    )
    return Table("The VQA model", note, ["Measure", "Percent"], rows)


def _question_types(metrics: Metrics) -> Table:
    types = sorted(at(metrics, "question_types").items(), key=lambda item: -item[1][STEERED]["of"])
    rows = [
        [Cell(name), cell(figures[UNFORCED]), cell(figures[STEERED])]
        for name, figures in types
        if figures[STEERED]["of"] >= _LEAST_OF_A_TYPE
    ]
    note = 'Percent of "other" questions whose caption holds the human answer, for common types.'
    return Table("By question type", note, ["Type", "Unforced", "Steered"], rows, detail=True)
