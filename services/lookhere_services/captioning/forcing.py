"""Forcing BLIP's cross-attention without breaking it.

The decoder parks attention on sinks, near-empty image tokens, when it needs no picture; take
that away and every caption stutters. So in each layer and head the sinks keep their share, and
the policy blends the map only into the rest, the gate. All heads reading the same few cells is a
louder signal than the decoder was trained on, so the gate is also damped as the strength rises.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere.policies import blend
from lookhere.regions import Cells
from lookhere_services.blip.memories import ImageMemory
from lookhere_services.blip.shared_attention import SharedAttention
from lookhere_services.captioning.steered import Row

# A map with less than this outside the sinks is used as it is.
_LEAST_MASS = 1e-9


class ForcedAttention:
    """Cross-attention for a batch of rows, each under its own map and strength."""

    def __init__(self, memories: Sequence[ImageMemory], rows: Sequence[Row]) -> None:
        self._layers = [memory.layers for memory in memories]
        self._images = [row.image for row in rows]
        self._shared = SharedAttention(self._layers, self._images)
        self._records = any(row.records_attention for row in rows)
        sinks = torch.stack([memory.sinks for memory in memories])[self._images]
        self._open = (~sinks).float()[:, None]  # (rows, 1, image tokens), like the two below
        maps = self._tokens([row.weights for row in rows], class_token=0)
        off_sinks = maps * self._open
        maps = torch.where(off_sinks.sum(-1, keepdim=True) > _LEAST_MASS, off_sinks, maps)
        self._maps = maps / maps.sum(-1, keepdim=True)
        self._damping = self._open.new_tensor([row.damping for row in rows])[:, None, None]
        self._allowed = None
        if any(row.allowed is not None for row in rows):
            self._allowed = self._tokens([row.allowed for row in rows], class_token=1)
        self._strengths: Tensor | None = None
        self._applied: Tensor | None = None

    def start_step(self, strengths: Sequence[float]) -> None:
        self._applied = None
        self._strengths = None
        if self._records or any(strengths):
            self._strengths = self._open.new_tensor(strengths)[:, None, None]
            # The policy is linear, so it splits into a factor on the model's own attention
            # and a share of the gate, which all layers and heads have in common.
            gain = 1 - self._damping * self._strengths
            self._kept = 1 - self._open + gain * blend(self._open, 0, self._strengths)
            self._forced = gain * blend(0, self._maps, self._strengths)

    def __call__(self, layer: int, queries: Tensor) -> Tensor:
        if self._strengths is None:
            return self._shared.attend(layer, queries)
        weights = self._shared.scores(layer, queries).softmax(-1)  # (heads, rows, tokens, image)
        gate = torch.linalg.vecdot(weights, self._open)[..., None]
        if self._allowed is not None:
            weights = self._kept_off(weights, gate)
        applied = weights.mul_(self._kept).addcmul_(gate, self._forced)
        if self._records:
            seen = applied[:, :, -1].sum(0)
            self._applied = seen if self._applied is None else self._applied + seen
        return self._shared.context(layer, applied)

    def applied(self) -> Tensor | None:
        """This step's attention on the cells that are not sinks, (rows, cells), summing to 1."""
        if self._applied is None:
            return None
        shown = (self._open + self._maps)[:, 0] > 0
        return F.normalize((self._applied * shown)[:, 1:], p=1, dim=1)

    def keep(self, rows: Sequence[int]) -> None:
        index = torch.tensor(rows, device=self._open.device)
        self._images = [self._images[row] for row in rows]
        self._shared = SharedAttention(self._layers, self._images)
        self._open, self._maps = self._open[index], self._maps[index]
        self._damping = self._damping[index]
        if self._allowed is not None:
            self._allowed = self._allowed[index]

    def _kept_off(self, weights: Tensor, gate: Tensor) -> Tensor:
        """While a row is forced, its own share of the gate also stays off what it avoids."""
        assert self._allowed is not None
        assert self._strengths is not None
        allowed = torch.where(self._strengths > 0, self._allowed, 1) * self._open
        own = F.normalize(weights * allowed, p=1, dim=-1, eps=1e-30)
        return weights * (1 - self._open) + gate * own

    def _tokens(self, grids: Sequence[Cells | None], class_token: float) -> Tensor:
        """Grids as (rows, 1, image tokens); a row with none gets ones."""
        table = np.ones((len(grids), self._open.shape[-1]), np.float32)
        table[:, 0] = class_token
        for row, cells in enumerate(grids):
            if cells is not None:
                table[row, 1:] = cells.ravel()
        return torch.from_numpy(table).to(self._open.device)[:, None]
