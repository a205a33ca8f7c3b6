"""What the built-in models have in common: weights on a device, and an identity from them."""

from typing import Any

from lookhere.regions import Grid
from lookhere.results import ModelInfo
from lookhere_services.hardware import Hardware
from lookhere_services.runtime.engine import BatchSizes, Engine, Item, Result


class ModelEngine(Engine[Item, Result]):
    def identify(
        self, name: str, digest: str, grid: Grid, hardware: Hardware, revision: str | None = None
    ) -> None:
        """`digest` covers the weights and the preprocessing."""
        self.hardware = hardware
        self.grid = grid
        self.fingerprint = f"{digest[:32]}:{hardware.precision}"
        self.batch_sizes = BatchSizes.fitting(hardware)
        self._name = name
        self._revision = revision or f"sha256:{digest[:16]}"

    def describe(self, **abilities: Any) -> ModelInfo:
        precision, device = self.hardware.precision, str(self.hardware.device)
        return ModelInfo(self._name, self._revision, self.grid, precision, device, **abilities)
