"""A target's options as flags. Each follows from its line in `lookhere.options`."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lookhere.errors import InvalidInput
from lookhere.options import Decoding, Option, OptionGroup, Steering, TargetOptions
from lookhere_cli.flags import Flags

if TYPE_CHECKING:
    from lookhere import Target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group(
        "steering and decoding", "A flag left out takes the model's default: see docs/concepts.md."
    )
    add_option(flags, "policy", TargetOptions.declared()["policy"])
    for name, option in (Steering.declared() | Decoding.declared()).items():
        add_option(flags, name, option)


def add_naming_arguments(
    parser: argparse.ArgumentParser, without: Collection[str] = ("in_order",)
) -> None:
    """A target's other options. Commands ask for attention themselves, when they can show it."""
    flags = parser.add_argument_group("naming")
    for name, option in TargetOptions.declared().items():
        if name not in ("policy", "return_attention", *without):
            add_option(flags, name, option)


def add_option(flags: Flags, name: str, option: Option) -> None:
    flag = f"--{name.replace('_', '-')}"
    meaning = f"{option.help}: {', '.join(option.choices)}" if option.choices else option.help
    if option.kind is bool:
        flags.add_argument(flag, action="store_true", help=meaning)
    elif option.kind is tuple:
        either = flags.add_mutually_exclusive_group()
        either.add_argument(flag, metavar=option.metavar, help=meaning)
        either.add_argument(f"{flag}-file", type=Path, metavar="FILE", help="the same, one a line")
    else:
        flags.add_argument(flag, type=option.kind, metavar=option.metavar, help=meaning)


def flags(without: Collection[str] = ()) -> list[str]:
    """Those of every option of a caption."""
    found = []
    for group in (TargetOptions, Steering, Decoding):
        for name, option in group.declared().items():
            if name not in without:
                flag = f"--{name.replace('_', '-')}"
                found += [flag, f"{flag}-file"] if option.kind is tuple else [flag]
    return found


def add_level(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--level",
        choices=("word", "phrase", "question"),
        default="question",
        metavar="LEVEL",
        help="the attention that tells which thing is meant: word, phrase or question (default)",
    )


def template(arguments: argparse.Namespace) -> "Target":
    """A target with the flags' options, and no region yet."""
    from lookhere import Target

    options = _given(arguments, TargetOptions)
    if getattr(arguments, "namer", None) == "none":  # also for a service that has one
        options["skip_second_look"] = True
    return Target(
        steering=Steering(**_given(arguments, Steering)),
        decoding=Decoding(**_given(arguments, Decoding)),
        **options,
    )


def _given(arguments: argparse.Namespace, group: type[OptionGroup]) -> dict[str, Any]:
    values = {}
    for name, option in group.declared().items():
        value = texts(arguments, name) if option.kind is tuple else getattr(arguments, name, None)
        if value is not None:
            values[name] = value
    return values


def texts(arguments: argparse.Namespace, name: str) -> list[str] | None:
    if path := getattr(arguments, f"{name}_file", None):
        from lookhere.datasets.text_file import read_text

        entries = read_text(path)[0].splitlines()
    elif (listed := getattr(arguments, name, None)) is not None:
        entries = listed.split(",")
    else:
        return None
    if not (names := [entry.strip() for entry in entries if entry.strip()]):
        raise InvalidInput(name, "there is none; give at least one name")
    return names
