"""Cross-attention of many rows over a few images, never copying an image's keys or values."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from lookhere_services.blip.layers import attention


class SharedAttention:
    """The rows of one image are the queries of one attention call.

    `memories[image][layer]` is (2, heads, image tokens, head width). `images[row]` says which
    image a row reads; rows of one image should be adjacent.
    """

    def __init__(self, memories: Sequence[Sequence[Tensor]], images: Sequence[int]) -> None:
        runs = [(memories[image], len(list(rows))) for image, rows in groupby(images)]
        self._memories = [memory for memory, _ in runs]
        self._counts = [count for _, count in runs]

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        """Unforced attention: (rows, tokens, heads, head width) to the same shape."""
        contexts = [
            attention(part[None], pair[:1], pair[1:])[0]
            for part, pair in self._by_image(layer, queries.permute(2, 0, 1, 3))
        ]
        return _joined(contexts, queries.shape[1]).permute(1, 2, 0, 3)

    def scores(self, layer: int, queries: Tensor) -> Tensor:
        """Float32 attention logits, (heads, rows, tokens, image tokens)."""
        scaled = queries.permute(2, 0, 1, 3) * queries.shape[-1] ** -0.5
        scores = [part @ pair[0].mT for part, pair in self._by_image(layer, scaled)]
        return _joined(scores, queries.shape[1]).float()

    def context(self, layer: int, weights: Tensor) -> Tensor:
        """Apply weights shaped like `scores`; gives (rows, tokens, heads, head width)."""
        weights = weights.to(self._memories[0][layer].dtype)
        contexts = [part @ pair[1] for part, pair in self._by_image(layer, weights)]
        return _joined(contexts, weights.shape[2]).permute(1, 2, 0, 3)

    def _by_image(self, layer: int, tensor: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for part, memory in zip(tensor.split(self._counts, dim=1), self._memories, strict=True):
            yield part.flatten(1, 2), memory[layer]


def _joined(parts: list[Tensor], tokens: int) -> Tensor:
    whole = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
    return whole.view(len(whole), -1, tokens, whole.shape[-1])
