"""What backends return."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from lookhere.checks import check_whole
from lookhere.errors import InvalidInput
from lookhere.images import ImageKey
from lookhere.limits import LIMITS, Limits
from lookhere.regions import AttentionMap, Box, Grid, Size
from lookhere.targets import Decoding, Steering

LEVELS = ("word", "phrase", "question")
DEFAULT_LEVEL = "question"
SURE = 0.6  # a name with less confidence is shown as unsure

Result = TypeVar("Result")


@dataclass(frozen=True)
class ModelInfo:
    """A captioner fills in `policies` and `default_policy`; an answerer, `levels`.

    `answers` is for an answerer that picks from a fixed list. `steering` and `decoding` are a
    captioner's defaults. Its `abilities` are among "names", "zoom", "score", "in-order",
    "distinct", "instruct", "segment" and "describe"; an answerer may have "regions".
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
    steering: Steering = field(default_factory=Steering)
    decoding: Decoding = field(default_factory=Decoding)
    abilities: tuple[str, ...] = ()

    def require(self, needs: Mapping[str, str]) -> None:
        """Refuse an option whose ability is lacking; `needs` is as `Target.needs`."""
        for option, ability in needs.items():
            if ability not in self.abilities:
                problem = f"{self.name} does not list {ability!r} as an ability"
                if ability in ("segment", "describe") and "segment" not in self.abilities:
                    problem += "; serve it with --describe"
                raise InvalidInput(option, problem)

    def check_decoding(self, decoding: Decoding) -> None:
        """Refuse an instruction that this captioner would not read, or a length past its limit."""
        self.require(decoding.needs)
        for name in ("max_tokens", "min_tokens"):
            check_whole(f"decoding.{name}", getattr(decoding, name), 1, self.limits.max_tokens)


@dataclass(frozen=True)
class Receipt:
    """`features` is "computed", "memory" or "redis"."""

    image_key: ImageKey
    image_size: Size
    features: str = "computed"
    queue_seconds: float = 0
    compute_seconds: float = 0
    model_revision: str = ""
    model_precision: str = ""


@dataclass(frozen=True)
class WordAttention:
    word: str
    attention: AttentionMap


@dataclass(frozen=True)
class Alternative:
    text: str
    confidence: float


@dataclass(frozen=True)
class Span:
    """`text[start:end]` of a caption is about its target's region number `region`."""

    region: int
    start: int
    end: int
    name: str


@dataclass(frozen=True)
class TextScore:
    """`baseline` is the text's log-probability with no picture: how common it is."""

    text: str
    log_probability: float
    baseline: float


@dataclass(frozen=True)
class Caption:
    """`log_probability` is the model's own, under forcing, summed over the generated tokens.

    `words` and `end_attention` (the end token's) are filled only on request. The name is filled
    for one box, point or mask under the `named` policy, and the label for a target with labels.
    """

    text: str
    log_probability: float
    cut_off: bool = False
    words: tuple[WordAttention, ...] = ()
    end_attention: AttentionMap | None = None
    alternatives: tuple["Caption", ...] = ()
    name: str = ""
    name_confidence: float | None = None
    name_alternatives: tuple[Alternative, ...] = ()
    spans: tuple[Span, ...] = ()
    label: str = ""
    label_scores: tuple[Alternative, ...] = ()  # best first, summing to 1
    zoomed: bool = False
    note: str = ""  # what was asked for and could not be done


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

    def add_to(self, detections: Any) -> Any:
        """A copy of supervision's `Detections` with `name`, `name_confidence` and `caption`."""
        if len(detections) != len(self):
            raise InvalidInput(
                "detections", f"there are {len(detections)}, for {len(self)} results"
            )
        captions = [each if isinstance(each, Caption) else Caption("", 0) for each in self.results]
        added = copy.copy(detections)
        added.data = detections.data | {
            "name": np.array([each.name for each in captions], str),
            "name_confidence": np.array([each.name_confidence for each in captions], float),
            "caption": np.array([each.text for each in captions], str),
        }
        return added

    def remember(self, image: bytes, items: Sequence[Any]) -> None:
        """What it is a reply to, for a notebook to draw."""
        vars(self)["_asked"] = image, items

    def _repr_html_(self) -> str:
        from lookhere.inline import as_html

        image, items = vars(self).get("_asked", (None, ()))
        return as_html(self.results, self.receipt.image_size, image, items)


@dataclass(frozen=True)
class FocusedAnswer:
    """An answer, a caption steered by its attention, and a box around where it looked."""

    answer: str
    confidence: float
    alternatives: tuple[Alternative, ...]
    caption: str
    box: Box
    attention: AttentionMap
