"""Small argparse helpers."""

import argparse
import math
import os
from collections.abc import Callable, Collection, Iterable
from typing import Any

from lookhere.errors import InvalidInput

Flags = argparse.ArgumentParser | argparse._ArgumentGroup


def add_setting(flags: Flags, flag: str, help: str, default: Any = None, **options: Any) -> None:
    """A flag whose default comes from the environment: `--vqa-model` from LOOKHERE_VQA_MODEL."""
    variable = _variable(flag)
    shown = "" if default is None else f"; default {default}"
    flags.add_argument(
        flag,
        default=os.environ.get(variable) or default,
        help=f"{help} [{variable}{shown}]",
        **options,
    )


def add_switch(flags: Flags, flag: str, help: str) -> None:
    """An on/off flag, which its variable turns on with any value but 0, false, no or off."""
    variable = _variable(flag)
    is_on = os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")
    flags.add_argument(flag, action="store_true", default=is_on, help=f"{help} [{variable}]")


def refuse_if_typed(arguments: argparse.Namespace, flags: Iterable[str], why: str) -> None:
    """Variables are not refused, since several commands may share them."""
    for flag in flags:
        if flag in arguments.typed:
            raise InvalidInput(flag, f"cannot apply: {why}")


def _variable(flag: str) -> str:
    return f"LOOKHERE_{flag[2:].upper().replace('-', '_')}"


def one_of(names: Collection[str]) -> Callable[[str], str]:
    """Unlike argparse's `choices`, this also checks a default that came from the environment."""

    def parse(text: str) -> str:
        if text not in names:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(names)}")
        return text

    return parse


def whole(low: int, high: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and low <= int(text) <= high):
            wanted = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {wanted}")
        return int(text)

    return parse


def real(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
        return value

    return parse


def numbers(names: str) -> Callable[[str], list[float]]:
    """Parses as many comma-separated numbers as `names`, such as "X,Y", has parts."""

    def parse(text: str) -> list[float]:
        try:
            values = [float(part) for part in text.strip(" []()").split(",")]
        except ValueError:
            values = []
        if len(values) != names.count(",") + 1:
            raise argparse.ArgumentTypeError(f"{text!r} is not {names}, in pixels")
        return values

    return parse
