"""Room that callers share. Of several, none may take over half of what the others leave."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gradwire._core import StoreFullError


class Quota:
    """Only the event loop calls in here."""

    def __init__(self, limit: int, what: str, setting: str, is_shared: Callable[[], bool]) -> None:
        self.limit, self._what, self._setting, self._is_shared = limit, what, setting, is_shared
        self.used = Counter[str]()  # bytes, by caller

    @contextmanager
    def promising(self, caller: str, size: int) -> Iterator[None]:
        """Hold room while something is made. Raises if there is none."""
        own = self.used[caller]
        room, source = max(self.limit - self.used.total() + own, 0), self._setting
        if self._is_shared():
            room, source = room // 2, f"half of what the other callers leave of {source}"
        if size > 0 and own + size > room:
            raise StoreFullError(
                f"{self._what} would take {own + size} bytes; the limit is {room} ({source}). "
                "Delete some, or let them expire"
            )
        self.used[caller] += max(size, 0)
        try:
            yield
        finally:
            self.used[caller] -= max(size, 0)
