"""The errors that lookhere raises on purpose. Each message is one line, fit to show a user."""

from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_LONGEST_PROBLEM = 600  # characters


class LookhereError(Exception):
    """Base class. `reason` is the machine-readable code that travels over gRPC."""

    reason = "INTERNAL"


class InvalidInput(LookhereError, ValueError):
    """A value that the caller must correct. `field` names it, such as `targets[2].policy`."""

    reason = "INVALID_INPUT"

    def __init__(self, field: str, problem: str) -> None:
        if len(problem) > _LONGEST_PROBLEM:  # it quotes an input, and must fit in gRPC's trailer
            problem = f"{problem[: _LONGEST_PROBLEM // 3]} ... {problem[-_LONGEST_PROBLEM // 2 :]}"
        super().__init__(field, problem)
        self.field = field
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.field}: {self.problem}"

    def within(self, parent: str) -> "InvalidInput":
        """The same error, with its field placed under `parent`."""
        return type(self)(f"{parent}.{self.field}", self.problem)


class LimitExceeded(InvalidInput):
    """An input is larger than a limit that the service states in its info."""

    reason = "LIMIT_EXCEEDED"


class ImageNotCached(LookhereError):
    """An image key is not, or no longer, in the cache. Send the bytes."""

    reason = "IMAGE_NOT_CACHED"


class Unauthenticated(LookhereError):
    """A service wants a bearer token, or another one."""

    reason = "UNAUTHENTICATED"


class Unavailable(LookhereError):
    """A service did not answer. The same call may succeed later."""

    reason = "UNAVAILABLE"


class Overloaded(Unavailable):
    """A service's queue is full."""

    reason = "OVERLOADED"


def attempt(action: Callable[..., Result], *arguments: Any) -> Result | InvalidInput:
    """The result, or the input's error as a value: this is how one item of many fails alone."""
    try:
        return action(*arguments)
    except InvalidInput as error:
        drop_tracebacks(error)
        return error


def drop_tracebacks(error: BaseException | None) -> None:
    """Any traceback in the chain would keep the callers' frames, and their tensors, alive."""
    while error:
        error = error.with_traceback(None).__context__
