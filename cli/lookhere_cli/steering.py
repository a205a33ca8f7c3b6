"""The flags that say how a caption is steered and decoded."""

import argparse
from typing import TYPE_CHECKING, Any

from lookhere.policies import DEFAULT_POLICY, Policy

if TYPE_CHECKING:
    from lookhere import Target

# Flag: type, placeholder and help. A flag left out takes the library's default.
_STEERING: dict[str, tuple[type, str, str]] = {
    "region_map": (str, "KIND", "how a region becomes a map: object (default), area or thesis"),
    "sharpen": (float, "POWER", "raise attention maps to this power (default 3)"),
    "carry": (float, "WEIGHT", "favour words that the map first made likely (default 1.5)"),
    "damping": (float, "SHARE", "weaken BLIP's view of the image while forced (default 0.3)"),
}
_DECODING: dict[str, tuple[type, str, str]] = {
    "max_tokens": (int, "N", "the longest caption, in word pieces (default 20)"),
    "min_tokens": (int, "N", "the shortest (default 1)"),
    "beams": (int, "N", "beam search (default 1: greedy)"),
    "candidates": (int, "N", "captions to return for each target (default 1)"),
    "prefix": (str, "TEXT", "start each caption with these words"),
    "repeat_penalty": (float, "NATS", "on saying a content word again (default 20)"),
    "list_penalty": (float, "NATS", 'on "and" and commas (default 2.5)'),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("steering and decoding")
    flags.add_argument(
        "--policy",
        help=f"{DEFAULT_POLICY} (default), unlimited, limited-6, additive-3 or self-attending; "
        "any number may stand in a name",
    )
    for name, (kind, metavar, meaning) in (_STEERING | _DECODING).items():
        flags.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=meaning)


def add_level(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--level",
        choices=("word", "phrase", "question"),
        default="question",
        help="the answer's attention that steers the caption (default question)",
    )


def template(arguments: argparse.Namespace) -> "Target":
    """A target with the flags' policy and options, and no region yet."""
    from lookhere import Decoding, Steering, Target

    def given(flags: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name in flags if (value := getattr(arguments, name)) is not None}

    return Target(
        policy=None if arguments.policy is None else Policy.parse(arguments.policy),
        steering=Steering(**given(_STEERING)),
        decoding=Decoding(**given(_DECODING)),
    )
