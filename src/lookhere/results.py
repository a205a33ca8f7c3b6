"""What backends return."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from lookhere.errors import InvalidInput
from lookhere.images import ImageKey
from lookhere.limits import LIMITS, Limits
from lookhere.regions import AttentionMap, Box, Grid, Size

LEVELS = ("word", "phrase", "question")
DEFAULT_LEVEL = "question"

Result = TypeVar("Result")


@dataclass(frozen=True)
class ModelInfo:
    """A captioner fills in `policies` and `default_policy`; an answerer, `levels`.

    `answers` is for an answerer that picks from a fixed list.
    """

    name: str
    revision: str
    grid: Grid
    precision: str = "fp32"
    device: str = "cpu"
    policies: tuple[str, ...] = ()
    default_policy: str = ""
    levels: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    limits: Limits = LIMITS


@dataclass(frozen=True)
class Receipt:
    """`features` is "computed", "memory" or "redis". Only a service fills in `model_revision`."""

    image_key: ImageKey
    image_size: Size
    features: str = "computed"
    queue_seconds: float = 0
    compute_seconds: float = 0
    model_revision: str = ""


@dataclass(frozen=True)
class WordAttention:
    word: str
    attention: AttentionMap


@dataclass(frozen=True)
class Caption:
    """`log_probability` is the model's own, under forcing, summed over the generated tokens.

    `words` and `end_attention` (the end token's) are filled only on request.
    """

    text: str
    log_probability: float
    cut_off: bool = False
    words: tuple[WordAttention, ...] = ()
    end_attention: AttentionMap | None = None
    alternatives: tuple["Caption", ...] = ()


@dataclass(frozen=True)
class Alternative:
    text: str
    confidence: float


@dataclass(frozen=True)
class Answer:
    """`attention` (over the image) and `word_weights` (over `question_words`) are by level."""

    text: str
    confidence: float
    attention: Mapping[str, AttentionMap]
    alternatives: tuple[Alternative, ...] = ()
    question_words: tuple[str, ...] = ()
    word_weights: Mapping[str, tuple[float, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply(Generic[Result]):
    """One entry in `results` for each target or question, in order: a value, or its error.

    `reply[i]` and iteration give the values, and raise the error of one that failed.
    """

    results: Sequence[Result | InvalidInput]
    receipt: Receipt

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: int) -> Result:
        result = self.results[index]
        if isinstance(result, InvalidInput):
            raise result
        return result

    def __iter__(self) -> Iterator[Result]:
        return (self[index] for index in range(len(self)))


@dataclass(frozen=True)
class FocusedAnswer:
    """An answer, a caption steered by its attention, and a box around where it looked."""

    answer: str
    confidence: float
    alternatives: tuple[Alternative, ...]
    caption: str
    box: Box
    attention: AttentionMap
