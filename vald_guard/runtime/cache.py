"""A bounded cache that threads can share."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

from vald_guard.runtime.locks import Lock

T = TypeVar("T")


class Cache(Generic[T]):
    """Keeps the most recently used results, up to `size` entries or, with `size_of`, that total size."""

    def __init__(self, size: int, size_of: Callable[[T], int] | None = None) -> None:
        self._results: LRUCache[Hashable, T] = LRUCache(size, size_of)
        self._lock = Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            return self._results.get(key)

    def put(self, key: Hashable, result: T) -> T:
        with self._lock:
            if self._results.getsizeof(result) <= self._results.maxsize:
                self._results[key] = result
        return result

    def fetch(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The stored result, or a new one. Callers don't wait for each other, so a stall can't spread."""
        stored = self.get(key)
        return self.put(key, compute()) if stored is None else stored
