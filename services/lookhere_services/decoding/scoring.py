"""The probability of given texts. Texts that start alike share those steps, as in a trie."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lookhere_services.decoding.rows import Row, Source, StepperFor, Tokens
from lookhere_services.decoding.search import next_reading, prefill
from lookhere_services.model import pause

# In one batch: its hypotheses times their length.
_MAX_CACHED_TOKENS = 4096

_Batch = list[tuple[int, list[Tokens]]]  # rows by number, each with some of its texts


class _Overflow(Exception):
    """More hypotheses stayed alive than there is room for."""


def score(
    stepper_for: StepperFor[Source],
    wanted: Sequence[tuple[Row[Source], Sequence[Tokens]]],
    least: float = -math.inf,
) -> list[list[float]]:
    """For each row, the log-probability that it goes on with each of its texts.

    A text is pruned, and scores minus infinity, once its start falls under `least`.
    """
    rows = [row for row, _ in wanted]
    found: list[dict[Tokens, float]] = [{} for _ in wanted]

    def read(batch: _Batch, room: float = math.inf) -> None:
        parts = [(replace(rows[at], max_tokens=max(map(len, own))), own) for at, own in batch]
        for (at, _), starts in zip(batch, _walk(stepper_for, parts, least, room), strict=True):
            found[at] |= starts

    # With a `least`, most texts are pruned early: try large batches, and split one that overflows.
    expects_pruning = least > -math.inf
    everything = [(at, sorted(set(texts))) for at, (_, texts) in enumerate(wanted)]
    for batch in _batches(rows, everything, expects_pruning):
        try:
            read(batch, _MAX_CACHED_TOKENS if expects_pruning else math.inf)
        except _Overflow:
            for part in _batches(rows, batch):
                read(part)
    return [
        [starts.get(text, -math.inf) for text in texts]
        for starts, (_, texts) in zip(found, wanted, strict=True)
    ]


def _batches(
    rows: Sequence[Row[Source]], wanted: _Batch, expects_pruning: bool = False
) -> Iterator[_Batch]:
    """As many texts as fit if all stay alive; with `expects_pruning`, if two of each row do."""
    batch: dict[int, list[Tokens]] = {}
    stems: set[tuple[int, Tokens]] = set()
    longest = 0
    for number, texts in wanted:
        for text in texts:
            length = len(rows[number].prompt) + len(rows[number].prefix) + len(text)
            hypotheses = 2 * len(batch) if expects_pruning else len(stems)
            if batch and (hypotheses + 1) * max(longest, length) > _MAX_CACHED_TOKENS:
                yield list(batch.items())
                batch, stems, longest = {}, set(), 0
            batch.setdefault(number, []).append(text)
            stems.add((number, text[:-1]))
            longest = max(longest, length)
    if batch:
        yield list(batch.items())


def _walk(
    stepper_for: StepperFor[Source],
    parts: Sequence[tuple[Row[Source], Sequence[Tokens]]],
    least: float,
    room: float,
) -> list[dict[Tokens, float]]:
    """For each row, the log-probability of every start of its texts."""
    rows = [row for row, _ in parts]
    tries: list[dict[Tokens, dict[int, None]]] = [{} for _ in parts]
    for trie, (_, texts) in zip(tries, parts, strict=True):
        for text in texts:
            for depth, token in enumerate(text):
                trie.setdefault(text[:depth], {})[token] = None
    found: list[dict[Tokens, float]] = [{(): 0.0} for _ in parts]
    longest = max(len(row.prompt) + len(row.prefix) + row.max_tokens for row in rows)
    stepper = stepper_for(rows)
    starts, _, output = prefill(stepper, rows)
    live = list(enumerate(starts))
    while True:
        edges = []  # (a live hypothesis, a token that some text goes on with)
        for parent, (number, hypothesis) in enumerate(live):
            said = hypothesis.tokens[len(rows[number].prefix) :]
            edges += [(parent, token) for token in tries[number][said]]
        places = [parent for parent, _ in edges], [token for _, token in edges]
        chances = output.log_probabilities[places].tolist()
        grown, parents = [], []
        for (parent, token), chance in zip(edges, chances, strict=True):
            number, hypothesis = live[parent]
            start = (*hypothesis.tokens[len(rows[number].prefix) :], token)
            found[number][start] = found[number][start[:-1]] + chance
            if start in tries[number] and found[number][start] >= least:
                grown.append((number, hypothesis.then(rows[number], token)))
                parents.append(parent)
        if not (live := grown):
            return found
        if len(live) * longest > room:
            raise _Overflow
        pause()
        stepper.keep(parents)
        output = stepper.step(*next_reading([(rows[number], text) for number, text in live]))
