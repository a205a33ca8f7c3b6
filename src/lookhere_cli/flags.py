"""Small argparse helpers."""

import argparse
import math
import os
from collections.abc import Callable
from typing import Any

Flags = argparse.ArgumentParser | argparse._ArgumentGroup


def add_setting(flags: Flags, flag: str, help: str, default: Any = None, **options: Any) -> None:
    """A flag whose default comes from the environment: `--vqa-model` from LOOKHERE_VQA_MODEL."""
    variable = f"LOOKHERE_{flag[2:].upper().replace('-', '_')}"
    shown = "" if default is None else f"; default {default}"
    flags.add_argument(
        flag,
        default=os.environ.get(variable) or default,
        help=f"{help} [{variable}{shown}]",
        **options,
    )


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
