"""Checking labels: each region is scored against all of its data set's class names."""

import heapq
from dataclasses import replace
from pathlib import Path

from lookhere.datasets import Dataset, Sample
from lookhere.errors import InvalidInput
from lookhere.targets import Target
from lookhere_eval.jobs import annotate
from lookhere_eval.journal import Record, read_lines


def plan(
    dataset: Dataset, out: Path, options: annotate.Options
) -> tuple[annotate.Annotator, list[Sample]]:
    """An audit is `annotate` with the class names for labels, so it resumes as that does."""
    if len(dataset.categories) < 2:
        raise InvalidInput("data", "an audit needs regions with at least two class names")
    if nameless := [each for each in dataset.categories if not any(map(str.isalpha, each))]:
        raise InvalidInput(
            "data", f"the class {nameless[0]!r} has no name in words; add data.yaml or classes.txt"
        )
    like = replace(options.like, labels=Target(labels=dataset.categories).labels)
    annotator, samples = annotate.plan(dataset, out, replace(options, like=like))
    return replace(annotator, audits=True), samples


def most_doubtful(out: Path, count: int) -> list[Record]:
    """Of the regions that another class name fits better, those whose own is least likely."""
    lines = (line for line, _ in read_lines(out) if "category_probability" in line)
    differing = (line for line in lines if line["label"] != line["category"])
    return heapq.nsmallest(count, differing, key=lambda line: line["category_probability"])
