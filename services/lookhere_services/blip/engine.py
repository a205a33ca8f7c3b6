"""The image half of an engine, which is the same for BLIP's captioner and its VQA model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lookhere_services.blip.checkpoint import Checkpoint
from lookhere_services.blip.vision import VisionEncoder
from lookhere_services.hardware import Hardware
from lookhere_services.runtime.engine import Item, Result
from lookhere_services.runtime.model_engine import ModelEngine


class BlipEngine(ModelEngine[Item, Result]):
    def __init__(self, name: str, architecture: str, hardware: Hardware) -> None:
        self.checkpoint = Checkpoint(name, architecture, hardware)
        self.vision = VisionEncoder(self.checkpoint)
        grid = (self.vision.side, self.vision.side)
        self.identify(name, self.checkpoint.digest, grid, hardware, self.checkpoint.revision)

    def prepare(self, data: bytes) -> Tensor:
        return self.vision.prepare(data)

    @torch.inference_mode()
    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        # Copied out one by one: a cached view would keep its whole batch in memory.
        return [values.to("cpu", copy=True) for values in self.vision(torch.stack(list(prepared)))]
