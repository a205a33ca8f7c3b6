"""The one decoding loop: step the model, filter its scores, let each row's search choose."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lookhere_services.decoding.filters import Progress, Rules, choices
from lookhere_services.decoding.greedy import reading_ahead
from lookhere_services.decoding.hypotheses import Hypothesis, Live, Offers, Reader
from lookhere_services.decoding.rows import PAD, Aim, Row, Step, Stepper, padded
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.model import pause

__all__ = ["Hypothesis", "decode", "next_reading", "prefill"]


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
            if not option.ends:
                room -= 1
            if not room:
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


class _Stepwise:
    """The `Reader` for any search and model: shapes follow the live hypotheses, step by step."""

    def __init__(
        self,
        stepper: Stepper,
        rows: Sequence[Row[Any]],
        vocabulary: Vocabulary,
        same_word: float | None,
    ) -> None:
        self._stepper, self._rows, self._words = stepper, rows, (vocabulary, same_word)
        self._rules = Rules.of(rows, vocabulary)
        self._held = len(rows)
        self.bonuses: Tensor | None = None

    def __call__(self, step: int, live: Live, parents: Sequence[int]) -> Offers:
        if list(parents) != list(range(self._held)):
            self._stepper.keep(parents)
            self.bonuses = None if self.bonuses is None else self.bonuses[list(parents)]
        self._held = len(live)
        tokens, aim = next_reading([(self._rows[number], each) for number, each in live])
        return self.offers(step, live, aim, self._stepper.step(tokens, aim))

    def offers(self, step: int, live: Live, aim: Aim, output: Step) -> Offers:
        """Enough tokens to fill each hypothesis's beams even if one of them is the end."""
        width = max(self._rows[number].width for number, _ in live)
        numbers, said = [number for number, _ in live], [(PAD, *each.tokens) for _, each in live]
        given = torch.tensor([step]), torch.tensor(numbers), padded(said), aim.strengths[:, -1]
        own = output.log_probabilities
        now, rows, texts, strengths = (each.to(own.device, non_blocking=True) for each in given)
        progress = Progress(now, rows, texts, strengths, own, self.bonuses, *self._words)
        table, self.bonuses = choices(self._rules, progress, width + (width > 1))
        seen = None if output.attention is None else output.attention[:, -1].unbind()
        return Offers(table.tolist(), seen)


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
    starts, aim, output = prefill(stepper, rows)
    live: Live = list(enumerate(starts))
    read: Reader
    read = stepwise = _Stepwise(stepper, rows, vocabulary, same_word)
    offers = stepwise.offers(step := 1, live, aim, output)
    with ExitStack() as stack:
        while True:
            live, parents = _grown(searches, step, live, _options(offers, live, vocabulary), offers)
            if not live:
                return [search.ranked() for search in searches]
            pause()
            if step == 1 and _are_greedy(rows, live):
                known = rows, live, parents, stepwise.bonuses, vocabulary, same_word
                read = stack.enter_context(reading_ahead(stepper, *known)) or stepwise
            offers = read(step := step + 1, live, parents)


def prefill(stepper: Stepper, rows: Sequence[Row[Any]]) -> tuple[list[Hypothesis], Aim, Step]:
    """Read each row's prompt and prefix. Gives the hypotheses that hold the prefixes."""
    pause()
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


def _are_greedy(rows: Sequence[Row[Any]], live: Live) -> bool:
    """Whether, from the second step on, each of them only ever takes its best token."""
    return all(rows[number].width == 1 or rows[number].branching is not None for number, _ in live)


def _options(offers: Offers, live: Live, vocabulary: Vocabulary) -> list[_Option]:
    options = []
    for at, (row, parent) in enumerate(live):
        for token, score, log_probability, stop in offers.choices[at]:
            if score > -torch.inf:
                total, stops = parent.score + score, bool(stop)
                ends = stops or token in vocabulary.ends
                options.append(_Option(row, at, int(token), total, log_probability, ends, stops))
    return options


def _grown(
    searches: Sequence[_Beams | _Branches],
    step: int,
    live: Live,
    options: Sequence[_Option],
    offers: Offers,
) -> tuple[Live, list[int]]:
    """Let each search choose. Gives the hypotheses that go on, and their parents' places."""
    grown: list[tuple[int, Hypothesis]] = []
    parents: list[int] = []
    for number, own in groupby(options, lambda option: option.row):
        search = searches[number]
        chosen = search.choose(list(own), step)
        children = [_child(search.row, live[each.parent][1], each, offers) for each in chosen]
        search.finished += [child for child in children if child.ended]
        going = [(o.parent, c) for o, c in zip(chosen, children, strict=True) if not c.ended]
        if search.is_done or step == search.row.max_tokens:
            search.finished += [child for _, child in going]
        else:
            parents += [parent for parent, _ in going]
            grown += [(number, child) for _, child in going]
    return grown, parents


def _child(row: Row[Any], parent: Hypothesis, option: _Option, offers: Offers) -> Hypothesis:
    seen = () if offers.attention is None else (offers.attention[option.parent],)
    return replace(
        parent.then(row, option.token, option.log_probability),
        attention=parent.attention + seen,
        score=option.score,
        ended=option.ends,
        interrupted=option.interrupts,
    )
