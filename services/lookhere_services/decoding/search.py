"""The one decoding loop: step the model, filter its scores, let each row's search choose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lookhere_services.decoding.filters import Filters, Interruptions, Progress
from lookhere_services.decoding.rows import PAD, Aim, Row, Step, Stepper, Tokens, padded
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.model import pause


@dataclass(frozen=True)
class Hypothesis:
    """`tokens`, `log_probabilities` and `attention` run in step, from the prefix to the end."""

    tokens: Tokens = ()
    log_probabilities: tuple[float, ...] = ()  # the model's own; 0 in the prefix
    attention: tuple[Tensor, ...] = ()
    score: float = 0  # their sum, with penalties and bonuses
    ended: bool = False
    interrupted: bool = False  # it ended at a token that is not to be said
    cursor: int = 0  # the map that it looks at next
    step: int = 1  # and the policy's step on that map

    @property
    def log_probability(self) -> float:
        return sum(self.log_probabilities)

    @property
    def said(self) -> Tokens:
        return self.tokens[:-1] if self.ended else self.tokens

    def then(self, row: Row[Any], token: int, log_probability: float = 0) -> "Hypothesis":
        tokens = (*self.tokens, token)
        turn = row.turns[self.cursor] if self.cursor < len(row.turns) else None
        moves = turn is not None and tokens[-len(turn) :] == turn
        return replace(
            self,
            tokens=tokens,
            log_probabilities=(*self.log_probabilities, log_probability),
            cursor=self.cursor + moves,
            # The prefix is forced as step 1 is.
            step=1 if moves or len(tokens) <= len(row.prefix) else self.step + 1,
        )


class _Option(NamedTuple):
    """A possible next token of the live hypothesis number `parent`."""

    row: int
    parent: int
    token: int
    score: float
    log_probability: float
    ends: bool
    interrupts: bool


class _Beams:
    """Greedy decoding is a search with one beam."""

    def __init__(self, row: Row[Any]) -> None:
        self.row = row
        self.finished: list[Hypothesis] = []

    def choose(self, options: list[_Option], step: int) -> list[_Option]:
        chosen, room = [], self.row.width
        for rank, option in enumerate(sorted(options, key=lambda option: -option.score)):
            if not option.ends or rank < self.row.width:
                chosen.append(option)
            if not (room := room - (not option.ends)):
                break
        return chosen

    @property
    def is_done(self) -> bool:
        return len(self.finished) >= self.row.width

    def ranked(self) -> list[Hypothesis]:
        """Whole sentences before cut-off ones; then by score per token, to be fair to long ones."""
        skipped = len(self.row.prefix)
        return sorted(
            self.finished,
            key=lambda each: (not each.ended, -each.score / (len(each.tokens) - skipped)),
        )[: self.row.width]


class _Branches:
    """For a short answer and its alternatives: greedy from each of the best first tokens."""

    is_done = False

    def __init__(self, row: Row[Any], least: float) -> None:
        self.row = row
        self.finished: list[Hypothesis] = []
        self._least = least

    def choose(self, options: list[_Option], step: int) -> list[_Option]:
        if step > 1:
            return [next(own) for _, own in groupby(options, lambda option: option.parent)]
        others = options[1 : self.row.width]
        return options[:1] + [each for each in others if each.log_probability > self._least]

    def ranked(self) -> list[Hypothesis]:
        """By the first token."""
        return sorted(self.finished, key=lambda each: -each.log_probabilities[len(self.row.prefix)])


def decode(
    stepper: Stepper,
    rows: Sequence[Row[Any]],
    vocabulary: Vocabulary,
    same_word: float | None = None,
) -> list[list[Hypothesis]]:
    """Each row's hypotheses, best first. They leave the batch as they finish.

    `same_word` is the cosine above which two of the model's embeddings are synonyms.
    """
    searches = [_Beams(r) if r.branching is None else _Branches(r, r.branching) for r in rows]
    filters = Filters(rows, vocabulary, same_word)
    doubts = any(row.doubt is not None for row in rows)
    interruptions = Interruptions(rows, vocabulary) if doubts else None
    starts, aim, output = prefill(stepper, rows)
    live = list(enumerate(starts))  # each hypothesis, with its row's number
    for step in range(1, max(row.max_tokens for row in rows) + 1):
        progress = _progress(step, live, aim, output, vocabulary)
        choices = max(rows[number].width for number, _ in live)
        options = _options(filters(progress), choices, progress, live, interruptions)
        grown: list[tuple[int, Hypothesis]] = []
        parents: list[int] = []
        for number, own in groupby(options, lambda option: option.row):
            search, row = searches[number], rows[number]
            chosen = search.choose(list(own), step)
            children = [_child(row, live[each.parent][1], each, output) for each in chosen]
            search.finished += [child for child in children if child.ended]
            going = [(o.parent, c) for o, c in zip(chosen, children, strict=True) if not c.ended]
            if search.is_done or step == row.max_tokens:
                search.finished += [child for _, child in going]
            else:
                parents += [parent for parent, _ in going]
                grown += [(number, child) for _, child in going]
        if not grown:
            break
        pause()
        if parents != list(range(len(live))):
            stepper.keep(parents)
            filters.keep(parents)
        live = grown
        tokens, aim = next_reading([(rows[number], each) for number, each in live])
        output = stepper.step(tokens, aim)
    return [search.ranked() for search in searches]


def prefill(stepper: Stepper, rows: Sequence[Row[Any]]) -> tuple[list[Hypothesis], Aim, Step]:
    """Read each row's prompt and prefix. Gives the hypotheses that hold the prefixes."""
    starts, cursors = [], []
    for row in rows:
        hypothesis, along = Hypothesis(), [0] * len(row.prompt)
        for token in row.prefix:
            hypothesis = hypothesis.then(row, token)
            along.append(hypothesis.cursor)
        starts.append(hypothesis)
        cursors.append(along)
    maps = padded(cursors, 0)
    strengths = torch.tensor([float(row.policy.strength(1)) for row in rows])
    aim = Aim(maps, strengths[:, None].expand(maps.shape))
    output = stepper.prefill(padded([row.prompt + row.prefix for row in rows]), aim)
    if output.attention is not None:  # a token's attention is that of the token before it
        starts = [
            replace(start, attention=tuple(seen[-1 - len(start.tokens) : -1]))
            for start, seen in zip(starts, output.attention, strict=True)
        ]
    return starts, aim, output


def next_reading(live: Sequence[tuple[Row[Any], Hypothesis]]) -> tuple[Tensor, Aim]:
    """The arguments of `Stepper.step`."""
    tokens = torch.tensor([[each.tokens[-1]] for _, each in live])
    maps = torch.tensor([[each.cursor] for _, each in live])
    strengths = torch.tensor([[float(row.policy.strength(each.step))] for row, each in live])
    return tokens, Aim(maps, strengths)


def _progress(
    step: int,
    live: Sequence[tuple[int, Hypothesis]],
    aim: Aim,
    output: Step,
    vocabulary: Vocabulary,
) -> Progress:
    device = output.log_probabilities.device
    numbers = torch.tensor([number for number, _ in live], device=device)
    said = padded([(PAD, *each.tokens) for _, each in live]).to(device)
    strengths = aim.strengths[:, -1].to(device)
    return Progress(step, numbers, said, strengths, output.log_probabilities, vocabulary)


def _options(
    scores: Tensor,
    width: int,
    progress: Progress,
    live: Sequence[tuple[int, Hypothesis]],
    interruptions: Interruptions | None,
) -> list[_Option]:
    """Each hypothesis's best tokens: enough to fill its beams even if one of them is the end."""
    if width == 1:
        best_scores, best = scores.max(-1, keepdim=True)
    else:
        best_scores, best = scores.topk(min(width + 1, scores.shape[1]))
    interrupts = interruptions(best, progress) if interruptions else torch.zeros_like(best)
    own = progress.log_probabilities.gather(1, best)
    # One transfer, so that a GPU is not waited for row by row.
    table = torch.stack([best, best_scores, own, interrupts], dim=-1).tolist()
    ends = progress.vocabulary.ends
    return [
        _Option(
            row, at, int(token), parent.score + score, own, bool(stop) or token in ends, bool(stop)
        )
        for at, (row, parent) in enumerate(live)
        for token, score, own, stop in table[at]
        if score > -torch.inf
    ]


def _child(row: Row[Any], parent: Hypothesis, option: _Option, output: Step) -> Hypothesis:
    seen = () if output.attention is None else (output.attention[option.parent, -1],)
    return replace(
        parent.then(row, option.token, option.log_probability),
        attention=parent.attention + seen,
        score=option.score,
        ended=option.ends,
        interrupted=option.interrupts,
    )
