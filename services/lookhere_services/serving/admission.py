"""A bound on the requests inside a service: their number, their size and their time to arrive."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext

from lookhere.errors import LimitExceeded, Overloaded
from lookhere_services.serving.telemetry import QUEUE_DEPTH

_MAX_BYTES = 384 * 2**20
_UPLOAD_SECONDS = 120


class Admission:
    """For use from one event loop. `is_measured` is off where the calls pass another, too."""

    def __init__(self, places: int, is_measured: bool = True) -> None:
        self._places = places
        self._is_measured = is_measured
        self._requests = 0
        self._bytes = 0

    @contextmanager
    def place(self, size: int, bulk: bool = False) -> Iterator[None]:
        """Hold a place for a request of `size` bytes. Bulk work may not take the last quarter."""
        share = 0.75 if bulk else 1
        if self._requests >= share * self._places:
            raise self._full()
        with self.room(share) as take:
            take(size)
            self._requests += 1
            try:
                with QUEUE_DEPTH.track_inprogress() if self._is_measured else nullcontext():
                    yield
            finally:
                self._requests -= 1

    @contextmanager
    def room(self, share: float = 1) -> Iterator[Callable[[int], None]]:
        """Yields what takes room for so many more bytes. A slow upload holds only what has come."""
        taken = 0

        def take(size: int) -> None:
            nonlocal taken
            if self._bytes > taken and self._bytes + size > share * _MAX_BYTES:
                raise self._full()
            taken += size
            self._bytes += size

        try:
            yield take
        finally:
            self._bytes -= taken

    def _full(self) -> Overloaded:
        return Overloaded(f"the queue is full ({self._requests} requests); try again shortly")


@asynccontextmanager
async def upload_deadline() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            yield
    except TimeoutError:
        raise LimitExceeded("request", f"did not arrive within {_UPLOAD_SECONDS} s") from None
