"""What serving needs of a model: encode an image once, check each item, then run many."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import torch
from torch import Tensor

from lookhere.descriptions import Outline
from lookhere.errors import InvalidInput
from lookhere.queries import Query
from lookhere.regions import Box, Grid, Point, Size
from lookhere.results import Answer, ModelInfo
from lookhere.targets import Target
from lookhere_services.hardware import Hardware

Item = TypeVar("Item", contravariant=True)
Checked = TypeVar("Checked")
Result = TypeVar("Result", covariant=True)

# Set around each batch by whoever runs it.
ON_PAUSE: ContextVar[Callable[[], None]] = ContextVar("on_pause", default=lambda: None)


def pause() -> None:
    """Call this between the steps or layers of long work.

    A more urgent batch may run meanwhile, on the same model and thread. It raises if nobody
    waits for this work any longer.
    """
    ON_PAUSE.get()()


@dataclass(frozen=True, eq=False)
class Features:
    """An encoded image. `key` is set if what is derived from it may be kept for a follow-up."""

    values: Tensor  # on the model's device, or on the CPU if they were in Redis
    size: Size
    key: str | None = None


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
            images = 2 if hardware.dtype == torch.float32 else 4
            return cls(encode_images=1, run_images=images, run_rows=128)
        # An image's keys and values with 32 rows' caches come to about 100 MB in bf16.
        free, _ = torch.cuda.mem_get_info(hardware.device)
        images = min(max(free // 2**28, 1), 32)
        return cls(encode_images=images, run_images=images, run_rows=32 * images)


@dataclass(frozen=True)
class Identity:
    """`fingerprint` stands for all that shapes the features, and keys the cache."""

    info: ModelInfo
    fingerprint: str
    batch_sizes: BatchSizes
    features_are_the_file: bool = False  # then they never leave this process

    @classmethod
    def of(cls, info: ModelInfo, digest: str, hardware: Hardware) -> "Identity":
        """`digest` covers the weights and the preprocessing. Call it once all is loaded."""
        return cls(info, f"{digest[:32]}:{hardware.precision}", BatchSizes.fitting(hardware))


def basic_info(
    name: str, digest: str, grid: Grid, hardware: Hardware, commit: str | None = None
) -> ModelInfo:
    revision = commit or f"sha256:{digest[:16]}"
    return ModelInfo(name, revision, grid, hardware.precision, str(hardware.device))


@dataclass(frozen=True)
class Scoring:
    """An item for a captioner with the ability "score". It gives a `TextScore` for each text."""

    target: Target
    texts: tuple[str, ...]
    names: bool  # the texts are names, not the starts of captions


class Encoder(Protocol):
    def prepare(self, data: bytes) -> Tensor:
        """Decode an image file into the encoder's input. It may be called from any thread."""
        ...

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        """Each image's features."""
        ...


class Model(Protocol[Item, Checked, Result]):
    """Called from one thread at a time, with gradients off."""

    @property
    def identity(self) -> Identity: ...

    @property
    def encoder(self) -> Encoder: ...

    def checker(self, image: Features) -> Callable[[Item], Checked]:
        """Readies the items of one image. It raises `InvalidInput`, which fails that item alone."""
        ...

    def run(self, batch: Sequence[Checked]) -> Sequence[Result | InvalidInput]:
        """A result for each item. Those of one image are adjacent."""
        ...


class CaptionModel(Model[Any, Any, Any], Protocol):
    """Turns a `Target` into a `Caption`, and if it has that ability, a `Scoring` into scores."""

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]: ...


AnswerModel: TypeAlias = Model[Query, Any, Answer]
SegmentModel: TypeAlias = Model[Box | Point, Any, Sequence[Outline]]  # as `Segmenter.outline`
