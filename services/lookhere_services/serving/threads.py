"""Work off the event loop that is never lost track of, whatever it raises or whoever leaves."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, TypeVar

Result = TypeVar("Result")


async def off_loop(action: Callable[..., Result], *arguments: Any) -> Result:
    """As `asyncio.to_thread`, but a cancelled call keeps what it holds until its thread is done."""
    future = asyncio.get_running_loop().run_in_executor(None, wrap_fatal_errors, action, *arguments)
    try:
        return await asyncio.shield(future)
    finally:
        await wait_uncancelled(future)


async def wait_uncancelled(future: asyncio.Future[Any]) -> None:
    """Wait for it however often this is cancelled, and drop its outcome."""
    while not future.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])
    if not future.cancelled():
        future.exception()


def wrap_fatal_errors(action: Callable[..., Result], *arguments: Any) -> Result:
    """Make an ordinary error of one that would hang an event loop's future, or end the loop."""
    try:
        return action(*arguments)
    except BaseException as error:
        on_main = threading.current_thread() is threading.main_thread()
        is_ordinary = isinstance(error, Exception) and not isinstance(
            error, StopIteration | CancelledError
        )
        if is_ordinary or (on_main and isinstance(error, KeyboardInterrupt)):
            raise
        raise RuntimeError(f"the model raised {type(error).__name__}") from error
