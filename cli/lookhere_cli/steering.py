"""The flags that say how a caption is steered and decoded."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lookhere.errors import InvalidInput
from lookhere.policies import Policy

if TYPE_CHECKING:
    from lookhere import Target

# Flag: type, placeholder and help. A flag left out takes the model's default.
_STEERING: dict[str, tuple[type, str, str]] = {
    "region_map": (str, "KIND", "how a region becomes a map: object, area or thesis"),
    "sharpen": (float, "POWER", "raise attention maps to this power"),
    "carry": (float, "WEIGHT", "favour words that the map first made likely"),
    "damping": (float, "SHARE", "weaken the model's view of the image while forced"),
}
_DECODING: dict[str, tuple[type, str, str]] = {
    "max_tokens": (int, "N", "the longest caption, in word pieces"),
    "min_tokens": (int, "N", "the shortest"),
    "beams": (int, "N", "beam search; 1 is greedy"),
    "candidates": (int, "N", "captions to return for each target"),
    "prefix": (str, "TEXT", "start each caption with these words"),
    "instruction": (str, "TEXT", "what to say about each region, for a model that takes one"),
    "repeat_penalty": (float, "NATS", "on saying a content word again"),
    "list_penalty": (float, "NATS", 'on "and" and commas'),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group(
        "steering and decoding", "A flag left out takes the model's default: see docs/concepts.md."
    )
    flags.add_argument(
        "--policy",
        help="named, tapered-4, unlimited, limited-6, additive-3 or self-attending; "
        "any number may stand in a name",
    )
    for name, (kind, metavar, meaning) in (_STEERING | _DECODING).items():
        flags.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=meaning)
    parser.set_defaults(zoom=False, distinct=False, segment=False, labels=None, labels_file=None)


def add_naming_arguments(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("naming")
    flags.add_argument("--zoom", action="store_true", help="see small regions in a window")
    flags.add_argument(
        "--distinct", action="store_true", help="tell apart regions that get the same name"
    )
    flags.add_argument(
        "--segment", action="store_true", help="first turn points and boxes into objects' masks"
    )
    labels = flags.add_mutually_exclusive_group()
    labels.add_argument("--labels", metavar="A,B,C", help="also say which of these fits best")
    labels.add_argument("--labels-file", type=Path, metavar="FILE", help="the same, one a line")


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
        zoom=arguments.zoom,
        distinct=arguments.distinct,
        segment=arguments.segment,
        labels=_labels(arguments),
    )


def _labels(arguments: argparse.Namespace) -> list[str]:
    if arguments.labels_file:
        from lookhere.datasets.text_file import read_text

        entries = read_text(arguments.labels_file)[0].splitlines()
    elif arguments.labels is not None:
        entries = arguments.labels.split(",")
    else:
        return []
    if not (labels := [entry.strip() for entry in entries if entry.strip()]):
        raise InvalidInput("labels", "there is none; give at least one name")
    return labels
