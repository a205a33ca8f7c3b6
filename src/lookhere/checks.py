"""Range checks shared by the frozen input types."""

import math
from numbers import Integral, Real

from lookhere.errors import InvalidInput


def check_number(
    field: str, value: object, low: float = -math.inf, high: float = math.inf
) -> float:
    try:
        number = float(value) if isinstance(value, Real) else math.nan
    except OverflowError:
        number = math.inf
    if isinstance(value, bool) or not math.isfinite(number):
        raise InvalidInput(field, f"{value!r} is not a finite number")
    if not low <= number <= high:
        raise InvalidInput(field, f"{number:g} is outside the range {low:g} to {high:g}")
    return number


def check_whole(field: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidInput(field, f"{value!r} is not a whole number")
    return int(check_number(field, value, low, high))


def check_text(field: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidInput(field, f"{value!r} is not text")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidInput(field, "is not valid Unicode; check its encoding") from None
    return value
