"""Sets of layers or heads, written as "0,3" or "4-11". They count from 0."""

import re
from collections.abc import Iterable

from lookhere.checks import check_whole
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit

_HIGHEST = 255  # more than any model has
_PART = re.compile(r"([0-9]{1,9})(?: *- *([0-9]{1,9}))?")


def parse_indices(field: str, given: str | Iterable[int]) -> tuple[int, ...]:
    """In order, and each once. A range includes both its ends. Only "" gives none."""
    if isinstance(given, str):
        return _from_text(field, given) if given else ()
    numbers = given if isinstance(given, Iterable) else [given]
    indices = {check_whole(field, number, 0, _HIGHEST) for number in numbers}
    if not indices:
        raise InvalidInput(field, "is empty; give at least one, or leave it out to mean all")
    return tuple(sorted(indices))


def format_indices(indices: Iterable[int]) -> str:
    """Of rising numbers."""
    runs: list[list[int]] = []
    for index in indices:
        if runs and runs[-1][-1] == index - 1:
            runs[-1].append(index)
        else:
            runs.append([index])
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _from_text(field: str, text: str) -> tuple[int, ...]:
    check_limit(field, len(text), LIMITS.max_text_characters, "characters")
    indices: set[int] = set()
    for part in text.split(","):
        if not (match := _PART.fullmatch(part.strip())):
            problem = f"{part[:20]!r} is no number or range; count from 0, as in 0,3 or 4-11"
            raise InvalidInput(field, problem)
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise InvalidInput(field, f"{part.strip()!r} runs backwards; write {last}-{first}")
        indices.update(range(first, check_whole(field, last, 0, _HIGHEST) + 1))
    return tuple(sorted(indices))
