"""What serving needs of a model: encode an image once, check each item, then run many."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

import torch
from torch import Tensor

from lookhere.descriptions import Outline
from lookhere.errors import InvalidInput
from lookhere.queries import Query
from lookhere.regions import AttentionMap, Box, Grid, Point, Size
from lookhere.results import Alternative, Answer, ModelInfo
from lookhere.targets import Target
from lookhere_services.english import with_article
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
    if (folder := Path(name).expanduser()).is_dir():  # callers need not learn the server's paths
        name = folder.resolve().name
    return ModelInfo(name, revision, grid, hardware.precision, str(hardware.device))


@dataclass(frozen=True)
class Scoring:
    """An item for a captioner with the ability "score". It gives a `TextScore` for each text."""

    target: Target
    texts: tuple[str, ...]
    names: bool  # the texts are names, not the starts of captions


@dataclass(frozen=True)
class Naming:
    """An item for a captioner with the ability "names". It gives the `Name` of the one region."""

    target: Target


@dataclass(frozen=True, eq=False)
class Name:
    text: str
    confidence: float | None = None  # None if the caller gave the name
    alternatives: tuple[Alternative, ...] = ()
    attribute: str = ""  # its colour or material, if one is plain
    log_probability: float = 0
    weights: Tensor | None = None  # where the thing was seen, on the captioner's grid
    evidence: tuple[float, ...] = ()  # what the namer made the confidence from
    said: str = ""  # a vaguer noun that the caption uses, if the name is unsure
    quantifier: str = ""  # "some" or "a pair of", if it is known to take no "a"

    @property
    def noun(self) -> str:
        return self.said or self.text

    @property
    def phrase(self) -> str:
        """As a caption opens: "a red bicycle"."""
        words = f"{self.attribute} {self.noun}".strip()
        return f"{self.quantifier} {words}" if self.quantifier else with_article(words, self.noun)


@dataclass(frozen=True, eq=False)
class Writing:
    """An item for any captioner: a `Caption` that opens with the name of each region.

    With no names it is forcing alone, ended early where the model grows unsure.
    """

    target: Target
    names: tuple[Name, ...]
    size: Size  # of the image


@dataclass(frozen=True, eq=False)
class Proposing(Writing):
    """An item for any captioner: `Proposals` of what to say after one name."""

    is_person: bool = False
    wants_details: bool = True  # of the thing itself, and not only its setting


@dataclass(frozen=True)
class Word:
    text: str
    log_probability: float
    attention: AttentionMap | None = None  # if the target asks for it


@dataclass(frozen=True)
class Proposals:
    attributes: Mapping[str, float]  # the probability of each colour or material before the name
    continuations: tuple[tuple[Word, ...], ...]  # ways to go on after the name


CaptionerItem: TypeAlias = Target | Scoring | Naming | Writing


def run_by_kind(
    batch: Sequence[Any], runners: Mapping[type, Callable[[list[Any]], Sequence[Any]]]
) -> list[Any]:
    """Run the items of each type together, and give the results in the batch's order."""
    results: list[Any] = [None] * len(batch)
    for kind, run in runners.items():
        if places := [at for at, item in enumerate(batch) if isinstance(item, kind)]:
            for at, result in zip(places, run([batch[at] for at in places]), strict=True):
                results[at] = result
    return results


class Encoder(Protocol):
    def prepare(self, data: bytes) -> Tensor:
        """Decode an image file into the encoder's input. It may be called from any thread."""
        ...

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        """Each image's features."""
        ...


class MergingEncoder(Encoder, Protocol):
    """That of a model with the ability "merge-tokens"."""

    def encode(self, prepared: Sequence[Tensor], merged: bool = False) -> list[Tensor]:
        """With `merged` it is faster and rougher. The features have the same shape."""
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


class CaptionModel(Model[CaptionerItem, Any, Any], Protocol):
    """A `Target` is captioned under forcing alone."""

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]: ...


AnswerModel: TypeAlias = Model[Query, Any, Answer]
SegmentModel: TypeAlias = Model[Box | Point, Any, Sequence[Outline]]  # as `Segmenter.outline`
