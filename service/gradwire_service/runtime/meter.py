"""The count of what parsing a call builds, which can be far more than its body."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from gradwire._wire import count_offsets

from ..backends.cancellation import NEVER, Cancellation
from ..ops.graph import Node
from .store import OFFSET_BYTES, Kept

_NODE_BYTES = 1024  # with its part of the plan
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
        self.cancellation = cancellation
        self._most_nodes, self._check_room = most_nodes, check_room
        self._checked_size, self._counted_number = 0, -1

    def _grow(self, size: int) -> None:
        self.size += size
        if self.size > self._checked_size + _UNCHECKED_BYTES:
            self._checked_size = self.size
            self.cancellation.check()
            self._check_room(self.size)

    def add_data(self, source: Node, given: Any) -> None:
        """Count what was made in reading `source` from the value `given`."""
        if not isinstance(source.value, Kept):
            in_body = isinstance(given, dict) and type(given.get("data")) is memoryview
            copied = 0 if in_body or source.value is None else source.value.nbytes
            self._grow(copied + OFFSET_BYTES * count_offsets(source.spec))

    def add_nodes(self, newest: Iterable[Node]) -> None:
        """Count the nodes made since the last count, which are these and their ancestors."""
        counted = self._counted_number
        found = {node for node in newest if node.number > counted}
        pending = list(found)
        while pending:
            for each in pending.pop().inputs.values():
                if each.number > counted and each not in found:
                    found.add(each)
                    pending.append(each)
        self._counted_number = Node.next_number()
        self.nodes += len(found)
        self.expect(0)
        self._grow(_NODE_BYTES * len(found))

    def expect(self, nodes: int) -> None:
        """Give up now, if about as many more nodes would be too many."""
        if self.nodes + nodes > self._most_nodes:
            raise TooManyNodes
