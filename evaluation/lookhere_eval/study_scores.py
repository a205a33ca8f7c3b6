"""The study's three measures, from one image's records."""

from collections.abc import Mapping, Sequence
from functools import cache

from lookhere.text import words
from lookhere_eval.journal import Record
from lookhere_eval.metrics.controllability import KS, accepted_entries, mentions
from lookhere_eval.metrics.sensitivity import word_error_rate
from lookhere_eval.metrics.usefulness import overlaps
from lookhere_eval.records import STEERED, UNFORCED, UNIFORM, ImageRecords
from lookhere_eval.tally import Key, Tally


class StudyScorer:
    def __init__(self, settings: Record, neighbours: Mapping[str, Sequence[str]]) -> None:
        self._settings = settings
        self._entries = cache(lambda category, k: accepted_entries(category, neighbours, k))

    def __call__(self, image: ImageRecords, tally: Tally) -> None:
        unforced = image.text(UNFORCED)
        if unforced is None:
            return
        for box in image.by_kind["box"]:
            if box["large"]:
                self._box(image, box, words(unforced), tally)
        for question in image.by_kind["question"]:
            if question["answer"] is not None and question["answer_type"] == "other":
                self._question(image, question, unforced, tally)

    def _box(self, image: ImageRecords, box: Record, unforced: list[str], tally: Tally) -> None:
        category = box["category"]
        if "empty_map" in box:
            tally.rate(("boxes", "uniform_map"), box["empty_map"])
        was_said = {k: mentions(set(unforced), self._entries(category, k)) for k in KS}
        for policy in self._settings["box_policies"]:
            text, control = image.text(STEERED, policy, box["id"]), image.text(UNIFORM, policy)
            if text is None or control is None:
                continue
            caption = words(text)
            for name, reference in (("general", unforced), ("method", words(control))):
                differs = caption != reference
                tally.rate(("sensitivity", policy, name, "changed"), differs)
                error = word_error_rate(reference, caption) if differs else 0
                tally.mean(("sensitivity", policy, name, "wer"), error, differs)
            for k in KS:
                hit = mentions(set(caption), self._entries(category, k))
                variants = {
                    "all": True,
                    "distinct": not was_said[k],
                    "distinct_changed": not was_said[k] and caption != unforced,
                }
                for variant, counts in variants.items():
                    path = (f"k{k}", variant)
                    tally.rate(("controllability", policy, *path), hit and counts, counts)
                    tally.count(("per_category", policy, category, *path), hit and counts, counts)

    def _question(self, image: ImageRecords, question: Record, unforced: str, tally: Tally) -> None:
        rows: dict[Key, str | None] = {}
        for policy in self._settings["question_policies"]:
            for level in self._settings["levels"]:
                rows[policy, level] = image.text(STEERED, policy, question["id"], level)
            rows[policy, "control"] = image.text(UNIFORM, policy)
        rows["self-attending", "none"] = unforced
        captions = {row: text for row, text in rows.items() if text is not None}
        if len(captions) < len(rows):  # every row of the table has the same denominator
            return
        for row, text in captions.items():
            for name, hit in overlaps(text, question["text"], question["answer"]).items():
                tally.rate(("usefulness", *row, name), hit)
