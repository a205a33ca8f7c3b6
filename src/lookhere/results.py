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
from lookhere.options import DEFAULT_DECODING, DEFAULT_STEERING, Decoding, Steering
from lookhere.regions import AttentionMap, Box, Grid, Mask, Size

LEVELS = ("word", "phrase", "question")
DEFAULT_LEVEL = "question"
SURE = 0.6  # a name or an answer with less confidence is shown as unsure

Result = TypeVar("Result")


@dataclass(frozen=True)
class ModelInfo:
    """A captioner fills in `policies` and `default_policy`; an answerer, `levels`.

    `answers` is for an answerer that picks from a fixed list. `steering` and `decoding` are a
    captioner's defaults. Its `abilities` are among "names", "zoom", "score", "in-order",
    "distinct", "instruct", "segment", "describe", "second-look", "find" and "ground"; an answerer
    may have "regions" and "premises".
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
    namer: "ModelInfo | None" = None  # the model of a captioner's second look
    layers: int = 0  # of a captioner, among which `Steering.layers` picks; 0 if it cannot
    heads: int = 0  # in each of them

    def __post_init__(self) -> None:
        object.__setattr__(self, "steering", self.steering.over(DEFAULT_STEERING))
        object.__setattr__(self, "decoding", self.decoding.over(DEFAULT_DECODING))

    def require(self, needs: Mapping[str, str]) -> None:
        """Refuse an option whose ability is lacking; `needs` is as `Target.needs`."""
        for option, ability in needs.items():
            if ability not in self.abilities:
                problem = f"{self.name} does not list {ability!r} as an ability"
                if ability in ("segment", "describe") and "segment" not in self.abilities:
                    problem += "; serve it with --describe"
                elif ability == "ground":
                    problem += "; it needs a service with a --finder"
                elif ability == "find":
                    problem += "; serve it without --finder none"
                raise InvalidInput(option, problem)

    def check_steering(self, steering: Steering) -> None:
        """Refuse layers or heads that this captioner does not have, or merging if it cannot."""
        self.require(steering.needs)
        for name, picked, count in (
            ("layers", steering.layer_indices, self.layers),
            ("heads", steering.head_indices, self.heads),
        ):
            if picked and picked[-1] >= count:
                has = f"only {name} 0 to {count - 1}" if count else f"no {name} to choose from"
                raise InvalidInput(f"steering.{name}", f"{self.name} has {has}")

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
    namer_revision: str = ""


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
    """`text[start:end]` of a caption names its target's region number `region`.

    Under `ground`, whatever else is said of that region has a span too, and each has its `bbox`.
    """

    region: int
    start: int
    end: int
    name: str
    bbox: Box | None = None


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
    label: str = ""  # empty if none fits
    label_scores: tuple[Alternative, ...] = ()  # best first, summing to 1
    zoomed: bool = False
    note: str = ""  # what was asked for and could not be done
    unique: bool | None = None  # under `distinct`: it picks out that one thing in the whole photo


@dataclass(frozen=True)
class Answer:
    """`attention` (over the image) and `word_weights` (over `question_words`) are by level.

    `premises` are the things that a `checked` question takes for granted, each with the chance
    that it is there.
    """

    text: str
    confidence: float
    attention: Mapping[str, AttentionMap]
    alternatives: tuple[Alternative, ...] = ()
    question_words: tuple[str, ...] = ()
    word_weights: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    premises: tuple[Alternative, ...] = ()


@dataclass(frozen=True)
class Found:
    """A thing that fits the text `query`. `score` is the chance that `box` is on such a thing."""

    query: str
    box: Box
    score: float
    mask: Mask | None = None  # if it was asked for, and the thing has an outline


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
