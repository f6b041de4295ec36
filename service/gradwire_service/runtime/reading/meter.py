"""The count of what parsing a call builds, which can be far more than its body."""

import sys
from collections.abc import Callable

from ...backends.cancellation import NEVER, Cancellation
from .versions import Version

_NODE_BYTES = 2048  # with its part of the plan
_UNCHECKED_BYTES = 1 << 16


class TooManyNodes(Exception):
    """The graph would hold up the thread that is building it. Start again on a slower one."""


class Meter:
    """As `size` grows, this raises if the call is cancelled, or if `check_room(size)` does."""

    def __init__(
        self,
        most_nodes: int = sys.maxsize,
        cancellation: Cancellation = NEVER,
        check_room: Callable[[int], None] = lambda size: None,
    ) -> None:
        self.size = self.nodes = 0
        self.versions: set[Version] = set()  # of the operator's ops that it has expanded
        self.cancellation = cancellation
        self._most_nodes, self._check_room = most_nodes, check_room
        self._checked_size = 0

    def add_bytes(self, size: int) -> None:
        self.size += size
        if self.size > self._checked_size + _UNCHECKED_BYTES:
            self._checked_size = self.size
            self.cancellation.check()
            self._check_room(self.size)

    def add_nodes(self, count: int) -> None:
        self.expect(count)
        self.nodes += count
        self.add_bytes(_NODE_BYTES * count)

    def expect_slow_work(self) -> None:
        """Give up now, unless this thread is there for slow work."""
        if self._most_nodes < sys.maxsize:
            raise TooManyNodes

    def expect(self, nodes: int) -> None:
        """Give up now, if about as many more nodes would be too many."""
        if self.nodes + nodes > self._most_nodes:
            raise TooManyNodes
