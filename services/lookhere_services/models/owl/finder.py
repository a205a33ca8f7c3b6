"""OWL-ViT or OWLv2 as a `Finder`."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from lookhere_services.detecting import Detections
from lookhere_services.hardware import Hardware
from lookhere_services.matching import Embeddings
from lookhere_services.model import Features, Identity, basic_info, pause
from lookhere_services.models.owl.checkpoint import Checkpoint
from lookhere_services.models.owl.towers import ImageTower, TextTower

DEFAULT_FINDER = "google/owlvit-base-patch32"


class OwlFinder:
    def __init__(self, name: str, hardware: Hardware) -> None:
        checkpoint = Checkpoint(name, hardware)
        self.encoder, self._text = ImageTower(checkpoint), TextTower(checkpoint)
        self.digest, hardware = checkpoint.digest, checkpoint.hardware
        self._device = hardware.device
        self._texts_at_once = 256 if hardware.is_gpu else 32
        grid = self.encoder.cells, self.encoder.cells
        info = basic_info(name, self.digest, grid, hardware, checkpoint.commit)
        self.identity = Identity.of(info, self.digest, hardware)

    def checker(self, image: Features) -> Callable[[Embeddings], tuple[Features, Embeddings]]:
        return lambda texts: (image, texts)

    def run(self, batch: Sequence[tuple[Features, Embeddings]]) -> list[Detections]:
        return [self._detections(image, texts) for image, texts in batch]

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> Embeddings:
        parts = [np.zeros((0, len(self._text.projection)), np.float32)]
        for start in range(0, len(texts), self._texts_at_once):
            parts.append(self._text(texts[start : start + self._texts_at_once]).cpu().numpy())
        return np.concatenate(parts)

    def reads_all_of(self, text: str) -> bool:
        return not self._text.tokenizer.encode(text).overflowing

    def _detections(self, image: Features, texts: Embeddings) -> Detections:
        pause()
        values = image.values.to(self._device, torch.float32)
        embeddings, shift, scale, centres, sizes = values.split([texts.shape[1], 1, 1, 2, 2], 1)
        logits = (torch.tensor(texts, device=self._device) @ embeddings.T + shift.T) * scale.T
        shares = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).cpu().numpy()
        limits = np.array(image.size * 2, np.float32)  # of x, y, x, y
        corners = shares * (limits.max() if self.encoder.is_padded else limits)
        return Detections(corners.clip(0, limits), logits.cpu().numpy())
