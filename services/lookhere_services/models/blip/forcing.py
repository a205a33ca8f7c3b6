"""Forcing BLIP's cross-attention without breaking it, for serving and for training alike.

The decoder parks attention on sinks, near-empty image tokens, when it needs no picture; take
that away and every caption stutters. So in each layer and head the sinks keep their share, and
the policy blends the map only into the rest, the gate. All heads reading the same few cells is a
louder signal than the decoder was trained on, so the gate is also damped as the strength rises.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere.policies import blend
from lookhere_services.decoding.rows import Aim, Row, Step, allowed_table, map_table
from lookhere_services.models.blip.adapter import Adapter
from lookhere_services.models.blip.memory import ImageMemory, SharedAttention
from lookhere_services.models.blip.text import TextStack, WordHead

# A map with less than this outside the sinks is used as it is.
_LEAST_MASS = 1e-9


class ForcedAttention:
    """Cross-attention for a batch of rows, each under its own map and strength.

    `images` and `damping` have an entry a row; `maps` is (rows, maps, cells), and `allowed`
    (rows, cells). Call `aim` before each reading.
    """

    def __init__(
        self,
        images: Sequence[ImageMemory],
        maps: Tensor,
        damping: Sequence[float],
        allowed: Tensor | None = None,
        records: bool = False,
        adapter: Adapter | None = None,
    ) -> None:
        self._images, self._records, self._adapter = images, records, adapter
        self._shared = SharedAttention(images)
        # (rows, 1, image tokens)
        self._open = (~torch.stack([image.sinks for image in images])).float()[:, None]
        maps = F.pad(maps.to(self._open), (1, 0))
        off_sinks = maps * self._open
        maps = torch.where(off_sinks.sum(-1, keepdim=True) > _LEAST_MASS, off_sinks, maps)
        self._maps = maps / maps.sum(-1, keepdim=True)
        self._damping = self._open.new_tensor(damping)[:, None, None]
        self._allowed = None
        if allowed is not None:
            self._allowed = F.pad(allowed.to(self._open), (1, 0), value=1)[:, None]
        self._forcing: _Forcing | None = None
        self._applied: Tensor | None = None

    def aim(self, aim: Aim) -> None:
        self._applied = self._forcing = None
        if not self._records and not aim.strengths.any():
            return
        strengths = aim.strengths.to(self._open)[..., None]
        maps = self._maps.take_along_dim(aim.maps.to(self._open.device)[..., None], dim=1)
        # The policy is linear, so it splits into a factor on the model's own attention
        # and a share of the gate, which all layers and heads have in common.
        gain = 1 - self._damping * strengths
        kept = 1 - self._open + gain * blend(self._open, 0, strengths)
        self._forcing = _Forcing(strengths, maps, kept, gain * blend(0, maps, strengths))

    def __call__(self, layer: int, queries: Tensor) -> Tensor:
        if self._forcing is None:
            return self._shared.attend(layer, queries)
        strengths, maps, kept, forced = (part[:, -queries.shape[1] :] for part in self._forcing)
        scores = self._shared.scores(layer, queries)  # (heads, rows, tokens, image tokens)
        weights = scores.softmax(-1)
        gate = torch.linalg.vecdot(weights, self._open)[..., None]
        if self._allowed is not None:
            # While a row is forced, its own share of the gate also stays off what it avoids.
            allowed = torch.where(strengths > 0, self._allowed, 1) * self._open
            own = F.normalize(weights * allowed, p=1, dim=-1, eps=1e-30)
            weights = weights * (1 - self._open) + gate * own
        if self._adapter:
            forced = forced.sum(-1, keepdim=True) * self._adapter.lean(layer, maps, scores)
        # In place where no backward pass needs the softmax.
        applied = weights * kept if weights.requires_grad else weights.mul_(kept)
        applied = applied.addcmul_(gate, forced)
        if self._records:
            seen = applied.sum(0)
            self._applied = seen if self._applied is None else self._applied + seen
        context = self._shared.context(layer, applied)
        return self._adapter.read(layer, context) if self._adapter else context

    def applied(self) -> Tensor | None:
        """The last reading's attention off the sinks, (rows, tokens, cells), summing to 1."""
        if self._applied is None or self._forcing is None:
            return None
        shown = self._open + self._forcing.maps > 0
        return F.normalize((self._applied * shown)[..., 1:], p=1, dim=-1)

    def keep(self, rows: Sequence[int], index: Tensor) -> None:
        self._images = [self._images[row] for row in rows]
        self._shared = SharedAttention(self._images)
        self._open, self._maps = self._open[index], self._maps[index]
        self._damping = self._damping[index]
        if self._allowed is not None:
            self._allowed = self._allowed[index]


class _Forcing(NamedTuple):
    """Each is (rows, tokens, 1 or image tokens)."""

    strengths: Tensor
    maps: Tensor
    kept: Tensor
    forced: Tensor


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
        self._stack, self._head, self._offsets = stack, head, offsets
        self._device = stack.words.device
        self._records = any(row.records_attention for row in rows)
        cells = len(rows[0].source.values) - 1
        self._attention = ForcedAttention(
            [row.source for row in rows],
            map_table(rows, cells),
            [row.damping for row in rows],
            allowed_table(rows, cells),
            self._records,
            adapter,
        )
        opening = max(len(row.prompt) + len(row.prefix) for row in rows)
        self._cache = stack.new_cache(len(rows), opening + max(row.max_tokens for row in rows))

    def prefill(self, tokens: Tensor, aim: Aim) -> Step:
        if (padding := (tokens < 0).sum(1, keepdim=True)).any():
            self._cache.padding = padding.to(self._device)
        return self._read(tokens.clamp(min=0), aim, self._offsets)

    def step(self, tokens: Tensor, aim: Aim) -> Step:
        return self._read(tokens, aim)

    def keep(self, rows: Sequence[int]) -> None:
        index = torch.tensor(rows, device=self._device)
        self._cache.keep(index)
        self._attention.keep(rows, index)

    def _read(self, tokens: Tensor, aim: Aim, offsets: Tensor | None = None) -> Step:
        self._attention.aim(aim)
        states = self._stack.decode(
            tokens.to(self._device), self._cache, self._attention, offsets, self._records
        )
        return Step(self._head(states), self._attention.applied())
