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
from lookhere_services.decoding.rows import Aim
from lookhere_services.models.blip.adapter import Adapter
from lookhere_services.models.blip.memory import ImageMemory, SharedAttention, StackedAttention

# A map with less than this outside the sinks is used as it is.
_LEAST_MASS = 1e-9


class Forces(NamedTuple):
    """What holds for a row throughout. But for `heads`, (rows, 1 or maps, 1 or image tokens)."""

    open: Tensor  # 0 on the sinks
    maps: Tensor
    damping: Tensor
    allowed: Tensor | None
    heads: Tensor | None  # as `head_table` gives them

    @classmethod
    def of(
        cls,
        images: Sequence[ImageMemory],
        maps: Tensor,
        damping: Sequence[float],
        allowed: Tensor | None = None,
        heads: Tensor | None = None,
    ) -> "Forces":
        """`images` and `damping` have an entry a row; `maps` is (rows, maps, cells), and `allowed`
        (rows, cells).
        """
        is_open = (~torch.stack([image.sinks for image in images])).float()[:, None]
        maps = F.pad(maps.to(is_open), (1, 0))
        off_sinks = maps * is_open
        maps = torch.where(off_sinks.sum(-1, keepdim=True) > _LEAST_MASS, off_sinks, maps)
        if allowed is not None:
            allowed = F.pad(allowed.to(is_open), (1, 0), value=1)[:, None]
        if heads is not None:
            heads = heads.to(is_open.device, non_blocking=True)
        dampings = is_open.new_tensor(damping)[:, None, None]
        return cls(is_open, maps / maps.sum(-1, keepdim=True), dampings, allowed, heads)

    def at(self, rows: Tensor) -> "Forces":
        allowed = None if self.allowed is None else self.allowed[rows]
        heads = None if self.heads is None else self.heads[rows]
        return Forces(self.open[rows], self.maps[rows], self.damping[rows], allowed, heads)


class ForcedAttention:
    """Cross-attention for one reading of a batch of rows, each under its own map and strength."""

    def __init__(
        self,
        shared: SharedAttention | StackedAttention,
        forces: Forces,
        aim: Aim,
        records: bool = False,
        adapter: Adapter | None = None,
    ) -> None:
        self._shared, self._records, self._adapter = shared, records, adapter
        self._open, self._allowed, self._heads = forces.open, forces.allowed, forces.heads
        self._applied: Tensor | None = None
        cursors, strengths = (e.to(self._open.device, non_blocking=True)[..., None] for e in aim)
        maps = forces.maps.take_along_dim(cursors, dim=1)
        # The policy is linear, so it splits into a factor on the model's own attention
        # and a share of the gate, which all layers and heads have in common.
        gain = 1 - forces.damping * strengths
        kept = 1 - self._open + gain * blend(self._open, 0, strengths)
        self._maps, forced = maps, gain * blend(0, maps, strengths)
        if adapter:  # each head shapes the map in its own way
            maps, forced = adapter.logits(maps), forced.sum(-1, keepdim=True)
        self._forcing = _Forcing(strengths, maps, kept, forced)

    def __call__(self, layer: int, queries: Tensor) -> Tensor:
        strengths, maps, kept, forced = (part[:, -queries.shape[1] :] for part in self._forcing)
        scores = self._shared.scores(layer, queries)  # (heads, rows, tokens, image tokens)
        weights = unforced = scores.softmax(-1)
        gate = torch.linalg.vecdot(weights, self._open)[..., None]
        if self._allowed is not None:
            # While a row is forced, its own share of the gate also stays off what it avoids.
            allowed = torch.where(strengths > 0, self._allowed, 1) * self._open
            own = F.normalize(weights * allowed, p=1, dim=-1, eps=1e-30)
            weights = weights * (1 - self._open) + gate * own
        if self._adapter:
            gain, leaning = self._adapter.lean(layer, maps, scores)
            gate, forced = gate * forced * gain, leaning
        # In place, unless a backward pass or an unforced head still needs the softmax.
        is_needed = weights.requires_grad or self._heads is not None
        applied = weights * kept if is_needed else weights.mul_(kept)
        applied = applied.addcmul_(gate, forced)
        if self._heads is not None:
            applied = torch.where(self._heads[:, layer].T[..., None, None], applied, unforced)
        if self._records:
            seen = applied.sum(0)
            self._applied = seen if self._applied is None else self._applied + seen
        context = self._shared.context(layer, applied).to(queries.dtype)
        return self._adapter.read(layer, context) if self._adapter else context

    def applied(self) -> Tensor | None:
        """The attention off the sinks, if recorded: (rows, tokens, cells), summing to 1."""
        if self._applied is None:
            return None
        shown = self._open + self._maps > 0
        return F.normalize((self._applied * shown)[..., 1:], p=1, dim=-1)


class _Forcing(NamedTuple):
    """Each is (rows, tokens, 1 or image tokens)."""

    strengths: Tensor
    maps: Tensor  # for an adapter, their logits
    kept: Tensor
    forced: Tensor  # for an adapter, its sum
