"""BLIP's decoder part-way through a batch of forced rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere.errors import LimitExceeded
from lookhere_services.decoding.greedy import Fixed, bucket
from lookhere_services.decoding.rows import Aim, Row, Step, allowed_table, head_table, map_table
from lookhere_services.models.blip.adapter import Adapter
from lookhere_services.models.blip.forcing import ForcedAttention, Forces
from lookhere_services.models.blip.memory import ImageMemory, SharedAttention, StackedAttention
from lookhere_services.models.blip.text import TextStack, WordHead

# A group's keys and values take as much memory as about this many rows' caches.
_GROUP_COST = 16


class ForcedStepper:
    """`offsets` (rows, tokens, width) are for an adapter, and are added to the prompts."""

    def __init__(
        self,
        stack: TextStack,
        head: WordHead,
        rows: Sequence[Row[ImageMemory]],
        adapter: Adapter | None = None,
        offsets: Tensor | None = None,
    ) -> None:
        for row in rows:  # the last token is never read
            length = len(row.prompt) + len(row.prefix) + row.max_tokens - 1
            if length > len(stack.positions):
                raise LimitExceeded(
                    "decoding.max_tokens",
                    f"with its opening, the text could take {length} tokens, and the model reads "
                    f"at most {len(stack.positions)}; give fewer regions or a shorter length",
                )
        self.runner = stack.runner
        self._model = _Model(stack, head, adapter, any(row.records_attention for row in rows))
        self._offsets, self._device = offsets, stack.words.device
        self._images = [row.source for row in rows]
        cells = len(rows[0].source.values) - 1
        maps, damping = map_table(rows, cells), [row.damping for row in rows]
        heads = head_table(rows, len(stack.layers), stack.heads)
        self._forces = Forces.of(self._images, maps, damping, allowed_table(rows, cells), heads)
        self._cache = stack.new_cache(len(rows))

    def prefill(self, tokens: Tensor, aim: Aim) -> Step:
        if (padding := (tokens < 0).sum(1, keepdim=True)).any():
            self._cache.padding = self._placed(padding)
        return self._read(tokens.clamp(min=0), aim, self._offsets)

    def step(self, tokens: Tensor, aim: Aim) -> Step:
        return self._read(tokens, aim)

    def keep(self, rows: Sequence[int]) -> None:
        index = self._placed(torch.tensor(rows))
        self._cache.keep(index)
        self._forces = self._forces.at(index)
        self._images = [self._images[row] for row in rows]

    def fixed(self, rows: Sequence[int], steps: int) -> Fixed:
        groups = in_groups([self._images[row] for row in rows])
        slots = [at for group in groups for at in group]
        index, cache = self._placed(torch.tensor([rows[at] for at in slots])), self._cache
        # Zeros, since even a masked value spoils the sum if it is not a number.
        room = bucket(cache.length + steps, least=32) - cache.length
        store = F.pad(cache.stacked(index), (0, 0, 0, room))
        padding = (
            torch.zeros_like(index)[:, None] if cache.padding is None else cache.padding[index]
        )
        images = StackedAttention.of([self._images[rows[group[0]]] for group in groups])
        opening = self._placed(torch.tensor([cache.length]))
        tensors = _Tensors(images, self._forces.at(index), store, padding, opening)
        return Fixed(self._model, tensors, slots)

    def _read(self, tokens: Tensor, aim: Aim, offsets: Tensor | None = None) -> Step:
        model, shared, forced = self._model, SharedAttention(self._images), None
        if model.records or aim.strengths.any():
            forced = ForcedAttention(shared, self._forces, aim, model.records, model.adapter)
        states = model.stack.decode(
            self._placed(tokens), self._cache, forced or shared.attend, offsets, model.records
        )
        return Step(model.head(states), forced.applied() if forced else None)

    def _placed(self, values: Tensor) -> Tensor:
        return values.to(self._device, non_blocking=True)


class _Tensors(NamedTuple):
    images: StackedAttention
    forces: Forces
    store: Tensor  # these two are as `SelfAttentionCache` gives them
    padding: Tensor
    opening: Tensor  # (1,): the tokens that the prefill read


@dataclass(frozen=True)
class _Model:
    stack: TextStack
    head: WordHead
    adapter: Adapter | None
    records: bool

    def __call__(self, tensors: _Tensors, step: Tensor, tokens: Tensor, aim: Aim) -> Step:
        images, forces, store, padding, opening = tensors
        forced = ForcedAttention(images, forces, aim, self.records, self.adapter)
        states = self.stack.decode_at(opening + step - 2, tokens, store, padding, forced)
        return Step(self.head(states), forced.applied())


def in_groups(images: Sequence[object]) -> list[list[int]]:
    """Rows by number, in equal groups that each read one image. Spare places repeat a row.

    The groups' size and number are powers of two.
    """
    runs = [list(rows) for _, rows in groupby(range(len(images)), images.__getitem__)]

    def count(size: int) -> int:
        return bucket(sum(math.ceil(len(run) / size) for run in runs))

    sizes = (2**power for power in range(len(images).bit_length() + 1))
    size = min(sizes, key=lambda size: count(size) * (size + _GROUP_COST))
    groups = [run[at : at + size] for run in runs for at in range(0, len(run), size)]
    groups += [groups[-1][-1:]] * (count(size) - len(groups))
    return [group + group[-1:] * (size - len(group)) for group in groups]
