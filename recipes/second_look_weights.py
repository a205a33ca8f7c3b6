"""Fit the second look's weights to what `recipes.second_look_examples` has collected.

The first look's adapter was trained on COCO's examples, so a fit to those trusts it too much. The
choice of a name and its confidence are then adjusted to the fresh ones, which no model has seen.
Each step first prints what it achieves on images that it was not fitted to, by cross-validation.
"""

import argparse
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from lookhere_eval.scoring.subjects import Subjects
from lookhere_eval.scoring.synonyms import SYNONYMS
from lookhere_services.hardware import Hardware
from lookhere_services.matching import Matcher
from lookhere_services.models.siglip.matcher import DEFAULT_MATCHER, SiglipMatcher
from lookhere_services.pipeline.second_look import weights
from lookhere_services.pipeline.second_look.choosing import Candidates
from lookhere_services.pipeline.second_look.labelling import Labels, label_prompts
from lookhere_services.pipeline.second_look.lexicon import Lexicon
from lookhere_services.pipeline.second_look.nouns import Nouns
from lookhere_services.pipeline.second_look.sighting import Votes
from lookhere_services.pipeline.second_look.weights import Signals, Weights, chance, shares
from recipes.second_look_examples import Example, load_examples

# Users' photos are mostly not COCO's, so its classes get only half of the say.
_SAY = {
    "coco large": 1.4,
    "coco small": 1,
    "other box": 1.6,
    "open-images box": 1,
    "coco point": 0.8,
    "scenery box": 0.4,
    "fresh coco box": 1.5,
    "fresh other box": 2,
    "fresh coco point": 0.6,
}
_OTHERS_SAY = 0.2
_DECAY = 2e-3
_PULL = 0.1  # of an adjusted weight towards its first value. The fresh examples are few
_FOLDS = 5
_LOST = 0.045  # of the things that would have got their right label get none
_SHORT_LISTS, _SHORT_LIST = 8, 12

Fitted = Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Choice:
    """The labels of one list for one thing. None is right if its class is not listed."""

    labels: Labels
    signals: Signals
    is_right: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Case:
    example: Example
    weight: float
    candidates: Candidates
    is_right: NDArray[np.bool_]  # for each candidate
    choices: list[Choice]  # the first is among COCO's 80 classes


def cases_of(
    examples: Sequence[Example], matcher: Matcher, lexicon: Lexicon, has_first_look: bool
) -> list[Case]:
    lists = _label_lists(examples, matcher, lexicon)
    cases = []
    for number, (example, weight) in enumerate(zip(examples, _say(examples), strict=True)):
        votes = Votes(example.both if has_first_look else example.alone, lexicon)
        candidates = Candidates(votes)
        names = [lexicon.nouns[noun].name for noun in candidates.indices]
        short = [pair for pair in lists[1:] if example.names[0] in pair[0]]
        choices = [
            Choice(labels, labels.signals(votes), _right_labels(given, example))
            for given, labels in (lists[0], *short[:1], lists[1 + number % _SHORT_LISTS])
        ]
        cases.append(Case(example, weight, candidates, _are_right(names, example), choices))
    return cases


def fit(cases: Sequence[Case]) -> Weights:
    name, confidence = _fit_naming(cases)
    choices = []
    for case in cases:
        named = case.candidates.shares_by_noun(name)
        for choice in case.choices:
            choices.append((case, choice, choice.labels.with_name(choice.signals, named)))
    label = _fit_choice([(signals, c.is_right, case.weight) for case, c, signals in choices], {})
    return Weights(name, confidence, label, _fit_listed(choices, label))


def adjust(start: Weights, cases: Sequence[Case]) -> Weights:
    name, confidence = _fit_naming(cases, start)
    return replace(start, name=name, confidence=confidence)


def _fit_naming(cases: Sequence[Case], start: Weights | None = None) -> tuple[Fitted, Fitted]:
    rows = [(case.candidates.signals, case.is_right, case.weight) for case in cases]
    name, outcomes = _fit_choice(rows, start.name if start else {}), []
    for case in cases:
        split = shares(case.candidates.signals, name)
        at = int(split.argmax())
        signals = case.candidates.confidence_signals(split, at)
        outcomes.append((signals, bool(case.is_right[at]), case.weight))
    return name, _fit_chance(outcomes, start.confidence if start else {})


def report(cases: Sequence[Case], fitting: Callable[[Sequence[Case]], Weights]) -> None:
    """Percentages by group, each image judged by weights that were fitted to the others."""
    rows: dict[str, list[tuple[float, ...]]] = {}
    for fold in range(_FOLDS):
        fitted = fitting([case for case in cases if _fold(case) != fold])
        for case in (case for case in cases if _fold(case) == fold):
            rows.setdefault(case.example.group, []).append(_outcome(case, fitted))
    print(f"{'':18} count first  name  sure  ECE  AUC label  lost  none")
    for group, outcomes in sorted(rows.items()):
        first, right, confidence, is_listed, best, kept = np.array(outcomes, float).T
        listed = is_listed > 0
        figures = [first.mean(), right.mean(), confidence.mean()]
        figures += [_calibration_error(confidence, right), _auc(confidence, right > 0)]
        figures += [
            _mean(best[listed]),
            _mean((best * (1 - kept))[listed]),
            _mean(1 - kept[~listed]),
        ]
        print(f"{group:18} {len(outcomes):5}", *(f"{100 * figure:5.1f}" for figure in figures))


def _outcome(case: Case, fitted: Weights) -> tuple[float, ...]:
    example, name, choice = case.example, case.candidates.best(fitted), case.choices[0]
    assert example.both.first
    first, right = _are_right([example.both.first.text, name.text], example)
    split, listed = choice.labels.choose(case.candidates, fitted)
    labelled = bool(choice.is_right.any()), choice.is_right[split.argmax()], listed >= 0.5
    return first, right, name.confidence or 0, *labelled


def _fit_listed(
    choices: Sequence[tuple[Case, Choice, Signals]], label: Mapping[str, float]
) -> dict[str, float]:
    """Shifted so that a chance of a half takes its label from `_LOST` of the listed things."""
    outcomes, of_coco = [], []
    for case, choice, by_label in choices:
        split = shares(by_label, label)
        signals = choice.labels.listed_signals(case.candidates.votes, by_label, split)
        is_right = bool(choice.is_right[split.argmax()])
        if is_right or not choice.is_right.any():  # a wrong label is no loss
            outcomes.append((signals, is_right, case.weight))
        if choice is case.choices[0] and case.example.group in ("coco large", "coco small"):
            of_coco.append((signals, is_right))
    fitted = _fit_chance(outcomes, {})
    chances = [chance(signals, fitted) if is_right else 1 for signals, is_right in of_coco]
    least = min(float(np.quantile(chances, _LOST)), 0.99)
    constant = round(fitted["constant"] - float(np.log(least / (1 - least))), 3)
    return {**fitted, "constant": constant}


def _fit_choice(rows: Sequence[tuple[Signals, NDArray[np.bool_], float]], start: Fitted) -> Fitted:
    """A softmax over each row's candidates, which is to put its weight on any right one."""
    rows = [row for row in rows if row[1].any()]
    keys, most = list(rows[0][0]), max(len(is_right) for _, is_right, _ in rows)
    x = np.zeros((len(rows), most, len(keys)), np.float32)
    exists, right = np.zeros((2, len(rows), most), bool)
    for at, (signals, is_right, _) in enumerate(rows):
        x[at, : len(is_right)] = np.array([signals[key] for key in keys]).T
        exists[at, : len(is_right)], right[at, : len(is_right)] = True, is_right
    masks = [torch.tensor(np.where(mask, 0, -1e4), dtype=torch.float32) for mask in (exists, right)]

    def losses(scores: torch.Tensor) -> torch.Tensor:
        return (scores + masks[0]).logsumexp(1) - (scores + masks[1]).logsumexp(1)

    return _minimise(keys, x, x[exists].std(0), [row[2] for row in rows], losses, start)


def _fit_chance(rows: Sequence[tuple[Signals, bool, float]], start: Fitted) -> Fitted:
    """A logistic regression."""
    keys = list(rows[0][0])
    x = np.array([[signals[key] for key in keys] for signals, _, _ in rows], np.float32)
    truths = torch.tensor([float(row[1]) for row in rows])

    def losses(scores: torch.Tensor) -> torch.Tensor:
        return F.binary_cross_entropy_with_logits(scores, truths, reduction="none")

    return _minimise(keys, x, x.std(0), [row[2] for row in rows], losses, start)


def _minimise(
    keys: Sequence[str],
    x: NDArray[np.float32],
    spreads: NDArray[np.float32],
    say: Sequence[float],
    losses: Callable[[torch.Tensor], torch.Tensor],
    start: Fitted,
) -> Fitted:
    """Weights are drawn to `start` or 0 in units of their signals' spreads, so not a constant's."""
    scales = np.where(spreads > 0, spreads, 1)
    scaled = torch.tensor(x / scales)
    anchors = torch.tensor([start.get(key, 0) for key in keys] * scales, dtype=torch.float32)
    decays = torch.tensor([_PULL if key in start else _DECAY for key in keys] * (spreads > 0))
    row_weights = F.normalize(torch.tensor(say, dtype=torch.float32), p=1, dim=0)
    fitted = anchors.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([fitted], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        total = losses(scaled @ fitted) @ row_weights + (decays * (fitted - anchors) ** 2).sum()
        total.backward()
        return total

    optimizer.step(loss)
    found = (fitted.detach().numpy() / scales).tolist()
    return {key: round(weight, 3) for key, weight in zip(keys, found, strict=True)}


def _label_lists(
    examples: Sequence[Example], matcher: Matcher, lexicon: Lexicon
) -> list[tuple[list[str], Labels]]:
    """COCO's classes, then short lists of any, so that the weights suit both."""
    known = {example.names[0] for example in examples}
    known = {name for name in known if lexicon.nouns.find(name) is not None}
    chooser = random.Random(0)
    lists = [list(SYNONYMS)]
    lists += [
        chooser.sample(sorted(known), min(_SHORT_LIST, len(known))) for _ in range(_SHORT_LISTS)
    ]
    made = []
    for given in lists:
        prompts = label_prompts(given, lexicon.nouns)
        for prompt in (prompt for prompt in prompts if lexicon.known(prompt) is None):
            lexicon.remember(prompt, matcher.embed([prompt])[0])
        made.append((given, Labels(given, np.array(list(map(lexicon.known, prompts))), lexicon)))
    return made


def _say(examples: Sequence[Example]) -> list[float]:
    """Each example's weight. Outside COCO, those of a common class count for less."""
    counts = Counter((example.group, example.names[0]) for example in examples)
    own = [
        1 if e.group.startswith("coco") else counts[e.group, e.names[0]] ** -0.5 for e in examples
    ]
    totals: dict[str, float] = {}
    for example, weight in zip(examples, own, strict=True):
        totals[example.group] = totals.get(example.group, 0) + weight
    return [
        weight * _SAY.get(example.group, _OTHERS_SAY) / totals[example.group]
        for example, weight in zip(examples, own, strict=True)
    ]


def _are_right(texts: Sequence[str], example: Example) -> NDArray[np.bool_]:
    return np.array([_names(text, example.names) for text in texts])


def _right_labels(labels: Sequence[str], example: Example) -> NDArray[np.bool_]:
    """Its own class if that is listed; else any other right name, as "dining table" for a table."""
    own = example.names[0]
    if own in labels:
        return np.array([label == own for label in labels])
    of_coco = [label for label in labels if label in SYNONYMS and _names(own, (label,))]
    return np.array([label in example.names or label in of_coco for label in labels])


@cache
def _names(text: str, names: tuple[str, ...]) -> bool:
    """By the evaluator's rules."""
    return _judge(names).judge(f"a {text}", names[0])[0]


@cache
def _judge(names: tuple[str, ...]) -> Subjects:
    return Subjects(names[:1], {names[0]: names[1:]})


def _fold(case: Case) -> int:
    return int(case.example.image, 16) % _FOLDS


def _mean(values: NDArray[np.float64]) -> float:
    return float(values.mean()) if len(values) else np.nan


def _calibration_error(confidence: NDArray[np.float64], right: NDArray[np.float64]) -> float:
    bins = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(bins))


def _auc(confidence: NDArray[np.float64], is_right: NDArray[np.bool_]) -> float:
    return _mean((confidence[is_right, None] > confidence[~is_right]).ravel().astype(float))


def count_mentions(captions: Path, nouns: Nouns) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for annotation in json.loads(captions.read_bytes())["annotations"]:
        words = re.findall("[a-z]+", annotation["caption"].lower())
        counts.update([*words, *map(" ".join, pairwise(words))])
    totals = {n.name: sum(counts[text] + counts[f"{text}s"] for text in n.texts) for n in nouns}
    return {name: total for name, total in totals.items() if total > 1}


def write(examples: Sequence[Example], captions: Path, only_adjust: bool) -> None:
    matcher = SiglipMatcher(DEFAULT_MATCHER, Hardware.choose("cpu", "int8"))
    lexicon = Lexicon(matcher, Nouns.load())
    weights.update(mentions=count_mentions(captions, lexicon.nouns))
    fresh = [example for example in examples if example.group.startswith("fresh")]
    others = [example for example in examples if example not in fresh]
    for part, title in (("both", "Both models"), ("alone", "The second look alone")):
        print(title)
        start = weights.shipped(part == "both")
        if not only_adjust:
            report(cases := cases_of(others, matcher, lexicon, part == "both"), fit)
            start = fit(cases)
        report(cases := cases_of(fresh, matcher, lexicon, part == "both"), partial(adjust, start))
        weights.update(**{part: vars(adjust(start, cases))})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", type=Path, help="the folder that they were collected in")
    parser.add_argument("captions", type=Path, help="a COCO file, whose nouns are counted")
    parser.add_argument("--only-adjust", action="store_true", help="start from the shipped weights")
    arguments = parser.parse_args()
    write(load_examples(arguments.examples), arguments.captions, arguments.only_adjust)
