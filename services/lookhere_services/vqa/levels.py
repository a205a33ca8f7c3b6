"""Word, phrase and question attention for BLIP, which has no such hierarchy of its own.

They are derived from depth: the question encoder's early, middle and late thirds.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lookhere.results import LEVELS
from lookhere_services.blip.memories import ImageMemory
from lookhere_services.blip.shared_attention import SharedAttention


class LevelRecorder:
    """Cross-attention that also tallies how much of each patch each question token takes in."""

    def __init__(
        self, memories: Sequence[ImageMemory], images: Sequence[int], is_word: Tensor
    ) -> None:
        self._attention = SharedAttention([memory.layers for memory in memories], images)
        self._memories = memories
        self._images = torch.tensor(images, device=is_word.device)
        self._is_word = is_word
        tokens = len(memories[0].sinks)
        self._flow = torch.zeros(len(LEVELS), *is_word.shape, tokens, device=is_word.device)

    def __call__(self, layer: int, queries: Tensor) -> Tensor:
        weights = self._attention.scores(layer, queries).softmax(-1)
        # Attention to a patch with a small value changes little, so weigh it by that norm.
        norms = torch.stack([m.layers[layer][1].float().norm(dim=-1) for m in self._memories], 1)
        level = layer * len(LEVELS) // len(self._memories[0].layers)
        self._flow[level] += (weights * norms[:, self._images, None]).sum(0)
        return self._attention.context(layer, weights)

    def maps(self) -> Tensor:
        """(questions, levels, cells), without sinks, each summing to 1."""
        sinks = torch.stack([memory.sinks for memory in self._memories])[self._images]
        flow = (self._flow * self._is_word[..., None]).sum(2).masked_fill(sinks, 0)[..., 1:]
        flow = flow + torch.finfo(flow.dtype).tiny
        return (flow / flow.sum(-1, keepdim=True)).transpose(0, 1)
