"""A bound on the requests inside a service, by their number and their size."""

from collections.abc import Iterator
from contextlib import contextmanager

from lookhere.errors import Overloaded
from lookhere_services.serving.telemetry import QUEUE_DEPTH

_MAX_BYTES = 384 * 2**20


class Admission:
    """For use from one event loop."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._requests = 0
        self._bytes = 0

    @contextmanager
    def place(self, size: int, bulk: bool = False) -> Iterator[None]:
        """Hold a place for a request of `size` bytes. Bulk work may not take the last quarter."""
        share = 0.75 if bulk else 1
        if self._requests >= share * self._places or self._bytes + size > share * _MAX_BYTES:
            raise Overloaded(f"the queue is full ({self._requests} requests); try again shortly")
        self._requests += 1
        self._bytes += size
        try:
            with QUEUE_DEPTH.track_inprogress():
                yield
        finally:
            self._requests -= 1
            self._bytes -= size
