"""A row is one text to decode. A stepper is a model part-way through a batch of rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from lookhere.policies import SELF_ATTENDING, Policy
from lookhere.regions import Cells, Grid, Size
from lookhere.targets import Target
from lookhere_services.decoding.vocabulary import Vocabulary

Source = TypeVar("Source")
Other = TypeVar("Other")
Tokens = tuple[int, ...]
PAD = -1


class StopRule(NamedTuple):
    """End a text early: at a repeat, or at a content word under the least log-probability."""

    least_in_first_phrase: float = -math.inf
    least_later: float = -math.inf


STOP_AT_A_REPEAT = StopRule()


@dataclass(frozen=True, eq=False)
class Row(Generic[Source]):
    """`source` is what the row's model reads, such as an image. Decoding never looks into it."""

    source: Source
    prompt: Tokens  # read first, and no part of the text
    prefix: Tokens = ()  # the text starts so
    policy: Policy = SELF_ATTENDING
    maps: tuple[Cells | Tensor, ...] = ()  # a tensor is on the model's device
    turns: tuple[Tokens, ...] = ()  # map i gives way to the next once turns[i] has been said
    allowed: Cells | None = None  # where the model's own attention may go while it is forced
    damping: float = 0
    layers: tuple[int, ...] = ()  # those that are forced; if empty, all are
    heads: tuple[int, ...] = ()  # the same, within each of them
    records_attention: bool = False

    max_tokens: int = 20
    min_tokens: int = 1
    width: int = 1  # hypotheses
    candidates: int = 1  # of those, how many are returned
    # If set, they are not beams: each is greedy, from a first token of this log-probability or more
    branching: float | None = None
    first: Tensor | None = None  # bool (vocabulary,): the tokens that may come first
    later: Tensor | None = None  # and those that may follow
    repeat_penalty: float = 0
    list_penalty: float = 0
    carry: float = 0
    stop: StopRule | None = None  # without one, only the model or `max_tokens` ends the text

    @property
    def identity(self) -> tuple[object, ...]:
        """Rows that agree in this have the same text."""
        return tuple(_hashable(getattr(self, field.name)) for field in fields(self))

    def blinded(self) -> "Row[Source]":
        """The same row with its view of the image damped to nothing."""
        return replace(
            self, policy=Policy("unlimited"), allowed=None, damping=1, layers=(), heads=()
        )

    def reading(self, source: Other) -> "Row[Other]":
        return cast("Row[Other]", replace(cast("Row[object]", self), source=source))

    @classmethod
    def of(
        cls,
        target: Target,
        policy: Policy,
        source: Source,
        prompt: Tokens,
        vocabulary: Vocabulary,
        frame: tuple[Size, Grid],
        refine: Callable[[Cells], Cells] | None = None,
    ) -> "Row[Source]":
        """A target's row. Raises `InvalidInput`. `refine` is as in `Target.weights`."""
        weights, decoding = target.weights(*frame, refine), target.decoding
        maps = (weights,) if weights is not None and policy.forces else ()
        return cls(
            source,
            prompt,
            vocabulary.spoken("decoding.prefix", decoding.prefix),
            policy if maps else SELF_ATTENDING,
            maps,
            allowed=target.allowed(*frame) if maps and target.avoid else None,
            damping=target.steering.damping or 0,
            layers=target.steering.layer_indices,
            heads=target.steering.head_indices,
            records_attention=target.return_attention,
            max_tokens=decoding.max_tokens or cls.max_tokens,
            min_tokens=decoding.min_tokens or cls.min_tokens,
            width=decoding.width,
            candidates=decoding.candidates or 1,
            repeat_penalty=decoding.repeat_penalty or 0,
            list_penalty=decoding.list_penalty or 0,
            carry=target.steering.carry or 0,
        )


class Aim(NamedTuple):
    """Where each row looks as it reads each token. Both are (rows, tokens), on the CPU."""

    maps: Tensor  # an index into the row's own maps
    strengths: Tensor


class Step(NamedTuple):
    log_probabilities: Tensor  # of the next token: (rows, vocabulary)
    attention: Tensor | None  # as applied at each token read, if recorded: (rows, tokens, cells)


class Stepper(Protocol):
    """It starts with the rows that it was made for, and owns their caches."""

    def prefill(self, tokens: Tensor, aim: Aim) -> Step:
        """Read each row's opening: (rows, tokens) on the CPU, padded on the left with `PAD`."""
        ...

    def step(self, tokens: Tensor, aim: Aim) -> Step:
        """Read one more token a row: (rows, 1)."""
        ...

    def keep(self, rows: Sequence[int]) -> None:
        """Continue with these rows, in this order; a row may be named twice."""
        ...


StepperFor = Callable[[Sequence[Row[Source]]], Stepper]


def padded(sequences: Sequence[Sequence[int]], filler: int = PAD) -> Tensor:
    longest = max(map(len, sequences))
    lines = [[filler] * (longest - len(each)) + list(each) for each in sequences]
    return torch.tensor(lines, dtype=torch.long)


def map_table(rows: Sequence[Row[Source]], cells: int) -> Tensor:
    """(rows, maps, cells), with ones where a row has fewer maps."""
    count, ones = max(1, *(len(row.maps) for row in rows)), np.ones(cells)
    maps = [each for row in rows for each in (*row.maps, *[ones] * count)[:count]]
    device = next((each.device for each in maps if isinstance(each, Tensor)), None)
    lines = [torch.as_tensor(each).to(device, non_blocking=True).flatten() for each in maps]
    return torch.stack(lines).float().view(len(rows), count, cells)


def allowed_table(rows: Sequence[Row[Source]], cells: int) -> Tensor | None:
    """(rows, cells); None if no row avoids anything."""
    if all(row.allowed is None for row in rows):
        return None
    lines = [np.ones(cells) if row.allowed is None else row.allowed.ravel() for row in rows]
    return torch.from_numpy(np.stack(lines)).float()


def head_table(rows: Sequence[Row[Source]], layers: int, heads: int) -> Tensor | None:
    """Which heads are forced, as bool (rows, layers, heads). None if every row forces them all."""
    if not any(row.layers or row.heads for row in rows):
        return None
    table = np.zeros((len(rows), layers, heads), dtype=bool)
    for line, row in zip(table, rows, strict=True):
        line[np.ix_(row.layers or range(layers), row.heads or range(heads))] = True
    return torch.from_numpy(table)


def _hashable(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, Tensor) and value.is_floating_point() and value.is_cpu:
        return value.numpy().tobytes()
    # Reading a GPU's values would wait for it, which costs more than a row too many.
    return id(value) if isinstance(value, Tensor) else value
