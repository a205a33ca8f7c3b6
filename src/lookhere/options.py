"""Every option of a caption, declared once.

An option's check, its flag, its wire form and its entry in a manifest all follow from its line
here and its field in caption.proto. None means unset: the model's default applies.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from lookhere.checks import check_number, check_text, check_whole
from lookhere.errors import InvalidInput
from lookhere.indices import format_indices, parse_indices
from lookhere.limits import LIMITS, check_limit
from lookhere.policies import Policy

LONGEST_TEXT = 512  # tokens, of any model; each states its own in `limits.max_tokens`


@dataclass(frozen=True)
class Option:
    """What an option takes and means. `kind` is bool, int, float, str, or tuple for texts."""

    kind: type
    help: str
    metavar: str = ""
    bounds: tuple[float, float] = (0, 0)  # of a number
    choices: tuple[str, ...] = ()
    # For a text with a syntax: from the option's name and a value, to its one spelling.
    spelled: Callable[[str, Any], str] | None = None
    ability: str = ""  # what a captioner must list in `ModelInfo.abilities` to take it

    def checked(self, name: str, value: Any) -> Any:
        if self.kind is bool:
            return bool(value)
        if self.kind is int:
            return check_whole(name, value, int(self.bounds[0]), int(self.bounds[1]))
        if self.kind is float:
            return check_number(name, value, *self.bounds)
        if self.kind is tuple:
            return tuple(dict.fromkeys(checked_texts(name, value)))
        if self.spelled:
            return self.spelled(name, value)
        if self.choices and value not in self.choices:
            raise InvalidInput(name, f"{value!r} is not one of {', '.join(self.choices)}")
        check_limit(name, len(check_text(name, value)), LIMITS.max_text_characters, "characters")
        return value


def _option(kind: type, help: str, metavar: str = "", default: Any = None, **rules: Any) -> Any:
    return field(default=default, metadata={"option": Option(kind, help, metavar, **rules)})


def _switch(help: str, ability: str = "") -> Any:
    return _option(bool, help, default=False, ability=ability)


def _indices(help: str) -> Any:
    def spelled(name: str, value: Any) -> str:
        return format_indices(parse_indices(name, value))

    return _option(str, help, "LIST", default="", spelled=spelled)


@dataclass(frozen=True)
class OptionGroup:
    _path = ""  # before an option's name in an error

    def __post_init__(self) -> None:
        for name, option in self.declared().items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, option.checked(self._path + name, value))

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(cls) if each.metadata}

    def stated(self) -> dict[str, Any]:
        """The options that are set."""
        values = {}
        for each in fields(self):
            if each.metadata and getattr(self, each.name) != each.default:
                values[each.name] = getattr(self, each.name)
        return values

    def over(self, defaults: Self) -> Self:
        """`defaults`, with the options that are set here in their place."""
        return replace(defaults, **self.stated())

    @property
    def needs(self) -> dict[str, str]:
        """For each option in use that not every captioner has, its name in `abilities`."""
        needs = {}
        for name, value in self.stated().items():
            if value and (ability := self.declared()[name].ability):
                needs[self._path + name] = ability
        return needs


@dataclass(frozen=True)
class Steering(OptionGroup):
    """How regions become a map, and how far it reaches into the caption."""

    _path = "steering."

    # "area": a cell weighs the share of it that is covered. "object": the same, leaning to the
    # cells of a box or point that look like its inside and unlike the rest, where the model can
    # tell. "thesis": the study's softmax of a 14 x 14 mask.
    region_map: str | None = _option(
        str, "how a region becomes a map", "KIND", choices=("object", "area", "thesis")
    )
    sharpen: float | None = _option(
        float, "raise attention maps to this power", "POWER", bounds=(0.1, 10)
    )
    carry: float | None = _option(
        float, "favour words that the map first made likely", "WEIGHT", bounds=(0, 10)
    )
    damping: float | None = _option(
        float, "weaken the model's view of the image while forced", "SHARE", bounds=(0, 0.9)
    )
    # Elsewhere the model attends as it would. Both count from 0, and "" is all.
    layers: str | Sequence[int] = _indices("force only these layers, such as 4-11")
    heads: str | Sequence[int] = _indices("force only these heads of each, such as 0,3")
    merge_tokens: bool = _switch("encode faster, with alike parts merged", "merge-tokens")

    @property
    def layer_indices(self) -> tuple[int, ...]:
        return parse_indices("steering.layers", self.layers or "")

    @property
    def head_indices(self) -> tuple[int, ...]:
        return parse_indices("steering.heads", self.heads or "")

    @property
    def allows_naming(self) -> bool:
        """Another map, or fewer layers or heads, is asked for in order to see what it does to
        the caption. A name that was chosen beforehand would hide that.
        """
        return self.region_map == "object" and not (self.layers or self.heads)


@dataclass(frozen=True)
class Decoding(OptionGroup):
    """How words are picked. Penalties come off a token's log-probability, for the choice only."""

    _path = "decoding."

    max_tokens: int | None = _option(
        int, "the longest caption, in word pieces", "N", bounds=(1, LONGEST_TEXT)
    )
    min_tokens: int | None = _option(
        int, "the shortest caption, in word pieces", "N", bounds=(1, LONGEST_TEXT)
    )
    beams: int | None = _option(int, "beam search; 1 is greedy", "N", bounds=(1, LIMITS.max_beams))
    candidates: int | None = _option(
        int, "captions to return for each target", "N", bounds=(1, LIMITS.max_beams)
    )
    prefix: str = _option(str, "start each caption with these words", "TEXT", default="")
    repeat_penalty: float | None = _option(
        float, "on saying a content word again", "NATS", bounds=(0, 1000)
    )
    list_penalty: float | None = _option(
        float, 'on "and" and commas, which make a caption a list', "NATS", bounds=(0, 1000)
    )
    instruction: str = _option(
        str, "what to say about each region", "TEXT", default="", ability="instruct"
    )

    @property
    def width(self) -> int:
        """The rows that decoding takes."""
        return max(self.beams or 1, self.candidates or 1)


# What a model uses where it states nothing else.
DEFAULT_STEERING = Steering(region_map="object", sharpen=3, carry=1.5, damping=0.3)
DEFAULT_DECODING = Decoding(
    max_tokens=20, min_tokens=1, beams=1, candidates=1, repeat_penalty=20, list_penalty=2.5
)
THESIS_STEERING = Steering(region_map="thesis", sharpen=1, carry=0, damping=0)
THESIS_DECODING = Decoding(max_tokens=16, repeat_penalty=0, list_penalty=0).over(DEFAULT_DECODING)


@dataclass(frozen=True, kw_only=True)
class TargetOptions(OptionGroup):
    """All of a `Target` but its regions."""

    policy: str | None = _option(
        str,
        "named, tapered-4, unlimited, limited-6, additive-3, self-attending or schedule-1,1,0.5",
        "POLICY",
        spelled=lambda _, policy: str(Policy.parse(str(policy))),
    )
    steering: Steering = field(default_factory=Steering)
    decoding: Decoding = field(default_factory=Decoding)
    return_attention: bool = _switch("also return where the model looked for each word")
    zoom: bool = _switch("see small regions in a window of their own", "zoom")
    labels: tuple[str, ...] = _option(
        tuple, "also say which of these fits best", "A,B,C", default=(), ability="score"
    )
    in_order: bool = _switch("one caption that visits the regions in turn", "in-order")
    distinct: bool = _switch("tell each thing from the others of its name", "distinct")
    ground: bool = _switch("give each thing that a caption mentions its box", "ground")
    segment: bool = _switch("first turn points and boxes into objects' masks", "segment")
    name: str = _option(str, "call the thing so, in place of naming it", "NOUN", default="")
    skip_second_look: bool = _switch(
        "name and caption with the captioner alone, as --namer none does"
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "policy", self.policy or None)
        object.__setattr__(self, "steering", self.steering or Steering())
        object.__setattr__(self, "decoding", self.decoding or Decoding())
        super().__post_init__()

    @property
    def parsed_policy(self) -> Policy | None:
        return Policy.parse(self.policy) if self.policy else None

    def uses_finder(self, describes: bool = False) -> bool:
        """Only `ground` cannot do without one."""
        return self.ground or ((describes or self.distinct) and not self.skip_second_look)

    @property
    def needs(self) -> dict[str, str]:
        return super().needs | self.decoding.needs

    def over(self, defaults: Self) -> Self:
        return replace(
            super().over(defaults),
            steering=self.steering.over(defaults.steering),
            decoding=self.decoding.over(defaults.decoding),
        )


def checked_texts(field: str, given: Iterable[str]) -> tuple[str, ...]:
    """Texts to score. A bare string is one text, not a list of letters."""
    texts = (given,) if isinstance(given, str) else tuple(given)
    check_limit(field, len(texts), LIMITS.max_texts, "texts")
    for index, text in enumerate(texts):
        if not check_text(f"{field}[{index}]", text).strip():
            raise InvalidInput(f"{field}[{index}]", "is empty")
        check_limit(f"{field}[{index}]", len(text), LIMITS.max_text_characters, "characters")
    return texts
