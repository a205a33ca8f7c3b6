"""A least-recently-used store, bounded by the total size of its values."""

from collections import OrderedDict
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Lru(Generic[Value]):
    """For use from one thread."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        self._entries: OrderedDict[str, tuple[Value, int]] = OrderedDict()

    def get(self, key: str) -> Value | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: str, value: Value, size: int) -> None:
        if key in self._entries:
            self.used -= self._entries.pop(key)[1]
        if size > self.capacity:
            return
        self._entries[key] = value, size
        self.used += size
        while self.used > self.capacity:
            self.used -= self._entries.popitem(last=False)[1][1]
