"""A user's backend as an engine, so that it is served like any other."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from lookhere.errors import InvalidInput, LookhereError
from lookhere.images import load_image
from lookhere.results import ModelInfo, Reply
from lookhere_services.runtime.engine import BatchSizes, Engine, Item, Result, Work


class HostedEngine(Engine[Item, Result]):
    """A backend has no separate encoder, so what is cached is the file; image keys still work."""

    def __init__(self, info: ModelInfo) -> None:
        self._info = info
        self.fingerprint = hashlib.sha256(repr(info).encode()).hexdigest()[:32]
        self.batch_sizes = BatchSizes()

    @abstractmethod
    def call(self, image: bytes, items: Sequence[Item]) -> Reply[Result]: ...

    def info(self) -> ModelInfo:
        return self._info

    def prepare(self, data: bytes) -> Tensor:
        load_image(data, enough=1)  # so that a broken file is refused in the usual words
        return torch.frombuffer(bytearray(data), dtype=torch.uint8)

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        return list(prepared)

    def run(self, batch: Sequence[Work[Item]]) -> list[list[Result | InvalidInput]]:
        return [self._run_one(work.features.values.numpy().tobytes(), work.items) for work in batch]

    def _run_one(self, image: bytes, items: Sequence[Item]) -> list[Result | InvalidInput]:
        try:
            results = list(self.call(image, items).results)
        except InvalidInput as error:
            if error.field == "image":
                raise
            # The backend raised for one item where it should have returned the error.
            if len(items) == 1:
                return [error]
            return [self._run_one(image, [item])[0] for item in items]
        if len(results) != len(items):
            raise LookhereError(f"{self._info.name} gave {len(results)} results for {len(items)}")
        return results
