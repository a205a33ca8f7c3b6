"""Choosing among a caller's labels, from the scores of names."""

import math
from collections import Counter
from collections.abc import Sequence

from lookhere.errors import InvalidInput
from lookhere.results import Alternative, TextScore
from lookhere.targets import Target
from lookhere_services.english import KINDS_OF_PERSON
from lookhere_services.model import Scoring

# The share of a label's baseline that is taken off, so that common words do not win by habit.
_COMMONNESS = 0.1
_TINY = 1e-300


def scoring(target: Target) -> Scoring:
    """The labels first, so that an error's index is theirs; then their other wordings."""
    others = (name for names in _wordings(target.labels).values() for name in names[1:])
    return Scoring(target, (*target.labels, *others), names=True)


def best_label(
    labels: Sequence[str], scores: Sequence[TextScore] | InvalidInput
) -> tuple[str, tuple[Alternative, ...]] | InvalidInput:
    if isinstance(scores, InvalidInput):
        return type(scores)(scores.field.replace("texts", "labels"), scores.problem)
    chances = {_plain(each.text): math.exp(each.log_probability) for each in scores}
    baselines = {_plain(each.text): math.exp(each.baseline) for each in scores}
    # A score is that of a name's start, so "dog" also holds all of "dog bowl".
    for name, chance in list(chances.items()):
        if (start := name.rpartition(" ")[0]) in chances:
            chances[start] = max(chances[start] - chance, 1e-3 * chances[start])
    fits = {}
    for label, names in _wordings(labels).items():
        chance, baseline = (sum(each[name] for name in names) for each in (chances, baselines))
        fits[label] = (chance + _TINY) / (baseline + _TINY) ** _COMMONNESS
    total, ranked = sum(fits.values()), sorted(fits, key=lambda label: -fits[label])
    shares = tuple(Alternative(label, fits[label] / total) for label in ranked)
    return ranked[0], shares


def _wordings(labels: Sequence[str]) -> dict[str, list[str]]:
    """A "dining table" is mostly called a table, which counts for it if no other label is one."""
    names = {label: _plain(label) for label in labels}
    nouns = Counter(name.rpartition(" ")[2] for name in names.values())
    wordings = {}
    for label, name in names.items():
        start, _, noun = name.rpartition(" ")
        wordings[label] = [name, noun] if start and nouns[noun] == 1 else [name]
        if name == "person":
            wordings[label] += [kind for kind in KINDS_OF_PERSON if not nouns[kind]]
    return wordings


def _plain(label: str) -> str:
    return " ".join(label.lower().replace("_", " ").split())
