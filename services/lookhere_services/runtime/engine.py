"""What the runtime needs of a model: prepare, encode once, then run many items."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from lookhere.errors import InvalidInput, attempt
from lookhere.images import ImageKey, ImageSource, image_payload, image_size
from lookhere.regions import Size
from lookhere.results import ModelInfo, Receipt, Reply
from lookhere_services.hardware import Hardware
from lookhere_services.runtime.features import Features

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Request(Generic[Item]):
    """Items that are already errors keep their place in the reply, under the name `field`."""

    image: ImageSource
    items: Sequence[Item | InvalidInput]
    field: str


@dataclass(frozen=True)
class Work(Generic[Item]):
    """One image, and the targets or questions to run on it."""

    features: Features
    items: Sequence[Item]


@dataclass(frozen=True)
class BatchSizes:
    encode_images: int = 1
    run_images: int = 1
    run_rows: int = 256

    @classmethod
    def fitting(cls, hardware: Hardware) -> "BatchSizes":
        if not hardware.is_gpu:
            # One image already saturates the cores in the encoder; decoding needs more rows.
            # In fp32 two images' rows are enough for that, and more only take memory.
            images = 2 if hardware.precision == "fp32" else 4
            return cls(encode_images=1, run_images=images, run_rows=128)
        # An image's keys and values with 32 rows' caches come to about 100 MB in bf16.
        free, _ = torch.cuda.mem_get_info(hardware.device)
        images = min(max(free // 2**28, 1), 32)
        return cls(encode_images=images, run_images=images, run_rows=32 * images)


class Engine(ABC, Generic[Item, Result]):
    """`prepare` may be called from any thread; `encode` and `run` from one at a time."""

    fingerprint: str
    batch_sizes: BatchSizes

    @abstractmethod
    def info(self) -> ModelInfo: ...

    @abstractmethod
    def prepare(self, data: bytes) -> Tensor:
        """Decode an image file into the encoder's input."""

    @abstractmethod
    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        """Each image's features, on the CPU."""

    @abstractmethod
    def run(self, batch: Sequence[Work[Item]]) -> list[list[Result | InvalidInput]]:
        """A result for each item. An error's field is relative to its item."""

    def rows(self, item: Item) -> int:
        """How many rows an item adds to a batch."""
        return 1

    def chunks(self, items: Sequence[Item | InvalidInput]) -> list[list[Item]]:
        """Split the valid items so that each part fits in a batch."""
        parts: list[list[Item]] = []
        room = 0
        for item in items:
            if isinstance(item, InvalidInput):
                continue
            if self.rows(item) > room:
                parts.append([])
                room = self.batch_sizes.run_rows
            parts[-1].append(item)
            room -= self.rows(item)
        return parts

    def reply(self, request: Request[Item]) -> Reply[Result]:
        """One whole request, with no server, queue or cache."""
        [reply] = self.replies([request])
        if isinstance(reply, InvalidInput):
            raise reply
        return reply

    def replies(
        self, requests: Sequence[Request[Item] | InvalidInput]
    ) -> list[Reply[Result] | InvalidInput]:
        """Several requests as one batch, each failing alone."""
        opened = [attempt(self._open, r) if isinstance(r, Request) else r for r in requests]
        good = [each for each in opened if not isinstance(each, InvalidInput)]
        encoded = self.encode([pixels for *_, pixels in good]) if good else []
        works = [
            Work(Features(values, size), part)
            for (request, _, size, _), values in zip(good, encoded, strict=True)
            for part in self.chunks(request.items)
        ]
        rows = sum(self.rows(item) for work in works for item in work.items)
        batches = [works] if 0 < rows <= self.batch_sizes.run_rows else [[work] for work in works]
        outputs = (each for batch in batches for results in self.run(batch) for each in results)
        filled = fill_in([request.items for request, *_ in good], outputs)
        answered = (
            Reply(located(results, request.field), Receipt(key, size))
            for (request, key, size, _), results in zip(good, filled, strict=True)
        )
        return fill_in([opened], answered)[0]

    def _open(self, request: Request[Item]) -> tuple[Request[Item], ImageKey, Size, Tensor]:
        data = image_payload(request.image)
        if isinstance(data, ImageKey):
            raise InvalidInput("image", "a key needs a service's cache; pass the file")
        return request, ImageKey.of(data), image_size(data), self.prepare(data)


def located(results: Sequence[Result | InvalidInput], field: str) -> list[Result | InvalidInput]:
    """Give each item's error its place in the request, such as `targets[2].policy`."""
    return [
        result.within(f"{field}[{index}]") if isinstance(result, InvalidInput) else result
        for index, result in enumerate(results)
    ]


def fill_in(
    checked: Iterable[Iterable[object]], results: Iterable[Result | InvalidInput]
) -> list[list[Result | InvalidInput]]:
    """Leave each error where it is, and put the next result in place of everything else."""
    pending = iter(results)
    return [
        [item if isinstance(item, InvalidInput) else next(pending) for item in items]
        for items in checked
    ]
