"""SigLIP as a `Matcher`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lookhere_services.hardware import Hardware
from lookhere_services.matching import Embeddings, Pooling
from lookhere_services.model import Features, Identity, basic_info
from lookhere_services.models.siglip.checkpoint import Checkpoint
from lookhere_services.models.siglip.towers import ImageTower, PoolingHead, TextTower

DEFAULT_MATCHER = "google/siglip2-base-patch16-224"


@dataclass(frozen=True, eq=False)
class _Steered:
    patches: Tensor
    weights: Tensor  # (count, cells)
    salience: float


class SiglipMatcher:
    def __init__(self, name: str, hardware: Hardware) -> None:
        self._checkpoint = checkpoint = Checkpoint(name, hardware)
        self.encoder = ImageTower(checkpoint)
        self._head = PoolingHead(checkpoint)
        self.digest = checkpoint.digest
        self.side = self.encoder.side
        self.scale = float(checkpoint.tensor("logit_scale", torch.float32).exp())
        grid, hardware = (self.encoder.cells, self.encoder.cells), checkpoint.hardware
        # A few texts fill a CPU, and more would only fall out of its cache.
        self._texts_at_once = 128 if hardware.is_gpu else 4
        info = basic_info(name, self.digest, grid, hardware, checkpoint.commit)
        self.identity = Identity.of(info, self.digest, hardware)

    def checker(self, image: Features) -> Callable[[Pooling], _Steered]:
        def checked(item: Pooling) -> _Steered:
            weights = torch.tensor(item.weights, dtype=torch.float32).flatten(1).clamp(min=0)
            weights[weights.sum(1) == 0] = 1
            return _Steered(image.values, weights, item.salience)

        return checked

    def run(self, batch: Sequence[_Steered]) -> list[Embeddings]:
        attended = [self._head.attend(item.patches, item.weights, item.salience) for item in batch]
        embeddings = self._head(torch.cat(attended)).cpu()
        return [part.numpy() for part in embeddings.split([len(part) for part in attended])]

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> Embeddings:
        parts = [np.zeros((0, self._head.value_bias.numel()), np.float32)]
        for start in range(0, len(texts), self._texts_at_once):
            parts.append(self._text(texts[start : start + self._texts_at_once]).cpu().numpy())
        return np.concatenate(parts)

    @cached_property
    def _text(self) -> TextTower:
        return TextTower(self._checkpoint)
