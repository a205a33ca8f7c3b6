"""An image as a text stack reads it, and attention to it that never copies its keys or values."""

import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from cachetools import LRUCache
from torch import Tensor

from lookhere.regions import Cells
from lookhere_services.model import Features
from lookhere_services.models.blip.text import TextStack
from lookhere_services.models.blip.vision import find_sinks
from lookhere_services.models.layers import attention

# Keys and values are twenty times the size of the features, so only hot images keep theirs.
_HOT_IMAGES = 2
_LEAST_SIMILARITY = 0.2  # cosine, after taking away the image's mean
_POWER = 3
_FLOOR = 1e-4  # leaves the plain region when nothing in it stands out


class ImageMemory:
    """Each part is computed when it is first needed. Token 0 is the class token."""

    def __init__(self, features: Features, stack: TextStack) -> None:
        self.size = features.size
        self.values = features.values.to(stack.words.device)  # (tokens, width)
        self._stack = stack

    @cached_property
    def layers(self) -> list[Tensor]:
        """Each (2, heads, tokens, head width)."""
        return self._stack.project(self.values, self._stack.attention_dtype)

    @cached_property
    def sinks(self) -> Tensor:
        return find_sinks(self.values)

    def find_object(self, coverage: Cells) -> Tensor:
        """A box holds background too. A cell belongs to the object if the cells that look like
        it are mostly inside the box; grass inside looks like the grass outside.
        """
        covered = self.placed(coverage)
        shares = (self._likeness @ covered.float().flatten()).double().view(coverage.shape)
        return covered * (shares + _FLOOR) ** _POWER

    def find_object_on_host(self, coverage: Cells) -> Cells:
        """For maps that are mixed or cut, and then checked. It waits for the device."""
        cells: Cells = self.find_object(coverage).cpu().numpy()
        return cells

    def placed(self, cells: Cells) -> Tensor:
        return torch.tensor(cells).to(self.values.device, non_blocking=True)

    @cached_property
    def _likeness(self) -> Tensor:
        """(cells, cells): for each cell, shares of the cells that look like it."""
        real = (~self.sinks)[1:, None].float()
        cells = F.normalize(self.values[1:].float(), dim=1)
        cells = F.normalize(cells - (cells * real).sum(0) / real.sum().clamp(min=1), dim=1) * real
        return F.normalize((cells @ cells.T - _LEAST_SIMILARITY).relu_(), p=1, dim=1)


class Memories:
    """The hot images. One that may not be stored stays only while its request's `Features` do."""

    def __init__(self, stack: TextStack) -> None:
        self._stack = stack
        # Each memory is in a list of its own, which any thread may empty. The cache is not
        # safe to change from the thread that happens to drop the features.
        self._hot: LRUCache[object, list[ImageMemory]] = LRUCache(_HOT_IMAGES)

    def of(self, features: Features) -> ImageMemory:
        if held := self._hot.get(features.key or weakref.ref(features)):
            return held[0]
        for dropped in [key for key in self._hot if isinstance(key, weakref.ref) and not key()]:
            del self._hot[dropped]
        slot = [ImageMemory(features, self._stack)]
        self._hot[features.key or weakref.ref(features, lambda _: slot.clear())] = slot
        return slot[0]


class SharedAttention:
    """Cross-attention in which adjacent rows of one image are the queries of one call."""

    def __init__(self, images: Sequence[ImageMemory]) -> None:
        runs = [(image.layers, len(list(rows))) for image, rows in groupby(images)]
        self._layers = [layers for layers, _ in runs]
        self._counts = [count for _, count in runs]

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        """Unforced attention: (rows, tokens, heads, head width) to the same shape."""
        contexts = [
            attention(part[None].to(pair.dtype), pair[:1], pair[1:])[0]
            for part, pair in self._by_image(layer, queries.permute(2, 0, 1, 3))
        ]
        return _joined(contexts, queries.shape[1]).permute(1, 2, 0, 3)

    def scores(self, layer: int, queries: Tensor) -> Tensor:
        """Float32 attention logits, (heads, rows, tokens, image tokens)."""
        scaled = queries.permute(2, 0, 1, 3) * queries.shape[-1] ** -0.5
        scores = [part.to(pair.dtype) @ pair[0].mT for part, pair in self._by_image(layer, scaled)]
        return _joined(scores, queries.shape[1]).float()

    def context(self, layer: int, weights: Tensor) -> Tensor:
        """Apply weights shaped like `scores`; gives (rows, tokens, heads, head width)."""
        weights = weights.to(self._layers[0][layer].dtype)
        contexts = [part @ pair[1] for part, pair in self._by_image(layer, weights)]
        return _joined(contexts, weights.shape[2]).permute(1, 2, 0, 3)

    def value_norms(self, layer: int) -> Tensor:
        """(heads, rows, image tokens)."""
        norms = [layers[layer][1].float().norm(dim=-1)[:, None] for layers in self._layers]
        return torch.cat([n.expand(-1, c, -1) for n, c in zip(norms, self._counts, strict=True)], 1)

    def _by_image(self, layer: int, tensor: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for part, layers in zip(tensor.split(self._counts, dim=1), self._layers, strict=True):
            yield part.flatten(1, 2), layers[layer]


class StackedAttention(NamedTuple):
    """`SharedAttention` for equal groups of rows, with shapes that do not tell which images."""

    layers: Tensor  # (layers, 2, heads, groups, tokens, head width)

    @classmethod
    def of(cls, images: Sequence[ImageMemory]) -> "StackedAttention":
        by_layer = zip(*(image.layers for image in images), strict=True)
        return cls(torch.stack([torch.stack(pairs, dim=2) for pairs in by_layer]))

    def scores(self, layer: int, queries: Tensor) -> Tensor:
        scaled = queries.permute(2, 0, 1, 3) * queries.shape[-1] ** -0.5
        return self._product(scaled, self.layers[layer, 0].mT).float()

    def context(self, layer: int, weights: Tensor) -> Tensor:
        return self._product(weights, self.layers[layer, 1]).permute(1, 2, 0, 3)

    def _product(self, rows: Tensor, groups: Tensor) -> Tensor:
        product = rows.reshape(*groups.shape[:2], -1, rows.shape[-1]).to(groups.dtype) @ groups
        return product.view(*rows.shape[:-1], -1)


def _joined(parts: list[Tensor], tokens: int) -> Tensor:
    whole = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
    return whole.view(len(whole), -1, tokens, whole.shape[-1])
