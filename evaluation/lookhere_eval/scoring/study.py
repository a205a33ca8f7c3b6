"""The study's three measures: sensitivity, controllability and usefulness."""

from collections.abc import Mapping, Sequence, Set
from functools import cache
from itertools import zip_longest

from rapidfuzz.distance import Levenshtein

from lookhere.text import STOP_WORDS, stem, words
from lookhere_eval.journal import Manifest, Record
from lookhere_eval.records import STEERED, UNFORCED, UNIFORM, ImageRecords
from lookhere_eval.scoring.tally import Key, Tally

KS = (1, 5)
NEIGHBOURS = 4  # k@5 is the name and four neighbours

Entry = tuple[str, ...]


def accepted_entries(category: str, neighbours: Mapping[str, Sequence[str]], k: int) -> list[Entry]:
    """The name, then the neighbours of its words in turn, nearest first and each once."""
    name = tuple(words(category))
    in_turn = zip_longest(*(neighbours.get(word, ()) for word in name))
    near = [(word,) for rank in in_turn for word in rank if word is not None]
    return list(dict.fromkeys([name, *near]))[:k]


def holds_entry(caption_words: Set[str], entries: Sequence[Entry]) -> bool:
    """All of an entry's words must occur whole, in any order, with no stemming."""
    return any(entry and caption_words >= set(entry) for entry in entries)


def word_error_rate(reference: Sequence[str], hypothesis: Sequence[str]) -> float:
    """Word edits over the reference's length. It can exceed 1.

    The same as NLTK's `edit_distance`, which would take minutes on a run of the study's size.
    """
    return Levenshtein.distance(reference, hypothesis) / max(1, len(reference))


def content_stems(text: str) -> frozenset[str]:
    """Of a caption or a question."""
    return frozenset(stem(word) for word in words(text) if word not in STOP_WORDS)


def answer_stems(answer: str) -> frozenset[str]:
    """Stop words stay, so that the answer "can" meets "cans"."""
    return frozenset(map(stem, words(answer)))


def overlaps(caption: str, question: str, answer: str) -> dict[str, bool]:
    said = content_stems(caption)
    in_answer, in_question = bool(said & answer_stems(answer)), bool(said & content_stems(question))
    return {"answer": in_answer, "question": in_question, "either": in_answer or in_question}


class StudyScorer:
    def __init__(self, settings: Manifest, neighbours: Mapping[str, Sequence[str]]) -> None:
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
        was_said = {k: holds_entry(set(unforced), self._entries(category, k)) for k in KS}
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
                hit = holds_entry(set(caption), self._entries(category, k))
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
