"""Checking labels: each region is scored against all of its data set's classes."""

import heapq
from collections import Counter
from dataclasses import replace
from pathlib import Path

from lookhere.datasets import Dataset
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS
from lookhere.options import Decoding
from lookhere.targets import Target
from lookhere_eval.jobs import annotate
from lookhere_eval.jobs.annotator import Annotator
from lookhere_eval.jobs.auditor import Auditor
from lookhere_eval.journal import Record, read_lines

# A service writes a caption for every target. This is the one that costs least.
NO_CAPTION = Target(policy="unlimited", decoding=Decoding(max_tokens=1))


def plan(
    dataset: Dataset, out: Path, options: annotate.Options, captions: bool = True
) -> annotate.Job:
    """An audit is `annotate` with the class names for labels, so it resumes as that does."""
    if not dataset.categories:
        raise InvalidInput("data", "an audit needs regions with class names")
    if nameless := [each for each in dataset.categories if not any(map(str.isalpha, each))]:
        raise InvalidInput(
            "data", f"the class {nameless[0]!r} has no name in words; add data.yaml or classes.txt"
        )
    if not captions and (options.like.policy or options.like.decoding.stated()):
        raise InvalidInput("no-captions", "leaves no use for a policy, or for options of decoding")
    earlier = annotate.earlier_manifest(out)
    settings = earlier["settings"] if earlier else {}
    captions = captions and settings.get("captions", True)
    synonyms = _synonyms(dataset)
    labels = _labels(dataset, synonyms, settings.get("labels", ()))
    like = replace(options.like if captions else options.like.over(NO_CAPTION), labels=labels)

    def as_auditor(annotator: Annotator) -> Auditor:
        return Auditor(
            **vars(replace(annotator, audits=True)),
            synonyms=synonyms,
            searches=not earlier or "searches" in settings,
            finds=not earlier or "finder" in earlier["models"],
            captions=captions,
            partly_labelled=dataset.partly_labelled,
        )

    whole = replace(dataset, samples=[*dataset.samples, *dataset.backgrounds])
    return annotate.plan(whole, out, replace(options, like=like), as_auditor)


def _synonyms(dataset: Dataset) -> dict[str, str]:
    """The class that each stands for. One that two classes share says nothing, and is left out."""
    classes = {name.replace("_", " ").lower() for name in dataset.categories}
    listed = [
        (word, name) for name in dataset.categories for word in dataset.synonyms.get(name, ())
    ]
    counts = Counter(word.lower() for word, _ in listed)
    synonyms: dict[str, str] = {}
    for word, name in listed:
        is_own = counts[word.lower()] == 1 and word.lower() not in classes
        has_room = len(dataset.categories) + len(synonyms) < LIMITS.max_texts
        if is_own and has_room and any(map(str.isalpha, word)):
            synonyms[word] = name
    return synonyms


def _labels(dataset: Dataset, synonyms: dict[str, str], recorded: list[str]) -> tuple[str, ...]:
    """Those recorded, if they still serve. Correcting a table may change its classes' order."""
    labels = Target(labels=[*dataset.categories, *synonyms]).labels
    used = {region.category for sample in dataset.samples for region in sample.annotations}
    return tuple(recorded) if recorded and used - {None} <= set(recorded) <= set(labels) else labels


def summary(out: Path, count: int) -> tuple[Counter[str], list[Record]]:
    """How often each finding was made; and `count` lines to look at first.

    Those are the surest findings, and then the least likely labels that were let pass.
    """

    def rank(line: Record) -> float:
        return float(
            -1 - line["finding_score"] if line["suggestion"] else line["category_probability"]
        )

    counts = Counter(line["finding"] for line, _ in read_lines(out) if line.get("finding"))
    scored = (line for line, _ in read_lines(out) if "category_probability" in line)
    doubted = (line for line in scored if line["suggestion"] or line["label"] != line["category"])
    return counts, heapq.nsmallest(count, doubted, key=rank)
