"""What stands in for a text model's attention, through transformers' attention interface.

There is no cross-attention to force: the image is a run of tokens in the prompt. The share of a
head's attention that falls on them plays the part of the study's gate. Each head keeps that share,
and the policy blends the map into it. Masking the other cells instead lets the share collapse.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor


class Attention(Protocol):
    def __call__(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Each is (rows, its heads, new tokens, head width). The queries are already scaled."""
        ...


def delegate(
    module: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: None,
    *,
    scaling: float,
    lookhere: Attention,
    **options: Any,
) -> tuple[Tensor, None]:
    """The function that transformers calls. A batch's state comes as an argument of its pass."""
    context = lookhere(module.layer_idx, queries * scaling, keys, values)
    return context.transpose(1, 2), None


class PrefixRecorder:
    """Plain causal attention over one prompt, which keeps each layer's keys and values."""

    def __init__(self) -> None:
        self.layers: list[Tensor] = []

    def __call__(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        self.layers.append(torch.cat([keys, values]))
        return F.scaled_dot_product_attention(
            queries, keys, values, is_causal=True, scale=1, enable_gqa=True
        )


# Given a layer and its weights on the prefix, (key heads, rows, heads of each, tokens, prefix),
# it gives those to apply.
Steer = Callable[[int, Tensor], Tensor]


class SharedPrefix:
    """Rows that each attend to an image's prefix, which is never copied, and to their own text."""

    def __init__(self, prefixes: Sequence[Tensor], device: torch.device) -> None:
        on_device = {id(each): each for each in prefixes}
        on_device = {key: each.to(device) for key, each in on_device.items()}
        self.prefixes = [on_device[id(each)] for each in prefixes]
        self._own: dict[int, Tensor] = {}  # by layer: (2, key heads, rows, tokens, head width)
        self._is_word = torch.zeros(len(prefixes), 0, dtype=torch.bool, device=device)

    def reading(self, is_word: Tensor, steer: Steer) -> tuple[Tensor, Attention]:
        """For the next tokens (rows, tokens): their places in their rows, and their attention."""
        new = is_word.shape[1]
        self._is_word = seen = torch.cat([self._is_word, is_word], dim=1)
        causal = seen.new_ones(new, seen.shape[1]).tril(seen.shape[1] - new)
        hidden = ~(causal & seen[:, None, None])
        runs = [list(rows) for _, rows in groupby(self.prefixes, id)]
        counts = list(map(len, runs))

        def with_prefixes(x: Tensor, factors: list[Tensor]) -> Tensor:
            """All rows of an image are one product."""
            parts = zip(x.split(counts, dim=1), factors, strict=True)
            products = [part.flatten(1, -2) @ factor for part, factor in parts]
            return torch.cat(products, dim=1).view(*x.shape[:-1], -1)

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            own = torch.stack([keys, values]).transpose(1, 2)
            if layer in self._own:
                own = torch.cat([self._own[layer], own], dim=3)
            self._own[layer] = own
            pairs = [run[0][layer] for run in runs]
            # (key heads, rows, heads of each, tokens, head width)
            grouped = queries.unflatten(1, (keys.shape[1], -1)).transpose(0, 1).contiguous()
            on_prefix = with_prefixes(grouped, [pair[0].mT for pair in pairs])
            on_own = (grouped.flatten(2, 3) @ own[0].mT).unflatten(2, (-1, new))
            scores = torch.cat([on_prefix, on_own.masked_fill_(hidden, -torch.inf)], dim=-1)
            weights, length = scores.float().softmax(-1), on_prefix.shape[-1]
            steered = steer(layer, weights[..., :length]).to(queries.dtype)
            context = with_prefixes(steered, [pair[1] for pair in pairs])
            on_own = weights[..., length:].to(queries.dtype)
            context += (on_own.flatten(2, 3) @ own[1]).view_as(context)
            return context.transpose(0, 1).flatten(1, 2)

        return (seen.cumsum(1)[:, -new:] - 1).clamp(min=0), attend

    def keep(self, rows: Sequence[int], index: Tensor) -> None:
        self.prefixes = [self.prefixes[row] for row in rows]
        self._is_word = self._is_word[index]
        for layer, own in self._own.items():
            self._own[layer] = own.index_select(2, index)
