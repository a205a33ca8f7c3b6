"""The image half of an engine, which is the same for BLIP's captioner and its VQA model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lookhere.results import ModelInfo
from lookhere_services.blip.checkpoint import Checkpoint
from lookhere_services.blip.vision import VisionEncoder
from lookhere_services.hardware import Hardware
from lookhere_services.runtime.engine import BatchSizes, Engine, Item, Result


class BlipEngine(Engine[Item, Result]):
    def __init__(self, name: str, architecture: str, hardware: Hardware) -> None:
        self.hardware = hardware
        self.checkpoint = Checkpoint(name, architecture, hardware)
        self.vision = VisionEncoder(self.checkpoint)
        self.grid = (self.vision.side, self.vision.side)
        self.fingerprint = f"{self.checkpoint.digest[:32]}:{hardware.precision}"
        self.batch_sizes = BatchSizes.fitting(hardware)

    def describe(self, **abilities: Any) -> ModelInfo:
        return ModelInfo(
            self.checkpoint.name,
            self.checkpoint.revision,
            self.grid,
            self.hardware.precision,
            str(self.hardware.device),
            **abilities,
        )

    def prepare(self, data: bytes) -> Tensor:
        return self.vision.prepare(data)

    @torch.inference_mode()
    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        # Copied out one by one: a cached view would keep its whole batch in memory.
        return [values.to("cpu", copy=True) for values in self.vision(torch.stack(list(prepared)))]
