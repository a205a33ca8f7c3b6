"""The image half of an engine, which is the same for both of the study's models."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from torch import Tensor, nn

from lookhere_services.hardware import Hardware
from lookhere_services.runtime.engine import Item, Result
from lookhere_services.runtime.model_engine import ModelEngine
from lookhere_services.study.checkpoint import StudyCheckpoint, unpacked
from lookhere_services.study.encoder import ImageEncoder

Network = TypeVar("Network", bound=nn.Module)


class StudyEngine(ModelEngine[Item, Result]):
    """The encoder computes in the chosen precision; the small network after it, in fp32."""

    def load(
        self, folder: Path, architecture: str, build: Callable[..., Network], hardware: Hardware
    ) -> Network:
        checkpoint = StudyCheckpoint(folder, architecture)
        self.description = checkpoint.description
        spec = self.description.encoder
        try:
            self._encoder = ImageEncoder(spec, unpacked(checkpoint.tensors, "encoder"), hardware)
            network = build(**self.description.sizes)
            network.load_state_dict(unpacked(checkpoint.tensors, "network"))
        except (RuntimeError, TypeError) as error:
            raise checkpoint.damaged(error) from error
        self.identify(str(folder), checkpoint.digest, (spec.grid[0], spec.grid[1]), hardware)
        return network.to(hardware.device).eval()

    def prepare(self, data: bytes) -> Tensor:
        return self._encoder.prepare(data)

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        return [values.clone() for values in self._encoder(prepared)]
