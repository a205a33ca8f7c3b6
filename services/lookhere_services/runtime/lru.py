"""A least-recently-used store, bounded by the total size of its values and by their age."""

import math
import time
from collections import OrderedDict
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Lru(Generic[Value]):
    """For use from one thread."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        self._entries: OrderedDict[str, tuple[Value, int, float]] = OrderedDict()

    def get(self, key: str) -> Value | None:
        if key not in self._entries:
            return None
        value, _, expiry = self._entries[key]
        if time.monotonic() >= expiry:
            self._drop(key)
            return None
        self._entries.move_to_end(key)
        return value

    def put(self, key: str, value: Value, size: int, seconds: float = math.inf) -> None:
        if key in self._entries:
            self._drop(key)
        if size > self.capacity:
            return
        self._entries[key] = value, size, time.monotonic() + seconds
        self.used += size
        while self.used > self.capacity:
            self._drop(next(iter(self._entries)))

    def _drop(self, key: str) -> None:
        self.used -= self._entries.pop(key)[1]
