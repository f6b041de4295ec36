"""Lines of calls that differ only in their data. Those that wait are run together, as a group.

A call waits only while earlier ones of its line fill the cores, never for a group to fill. Groups
take the waiting callers in turn, and are kept short. Only the event loop calls in here.
"""

import asyncio
import math
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from .admission import LARGE_CALLS

# After this long a call no longer waits for other callers, and fair turns share the cores.
PATIENCE_SECONDS = 0.25
_GROUP_SECONDS = 0.15  # that a group should take at most, or else the time of three single calls
_HOPED_GROWTH = 1.25  # of the time, when a size is first doubled
_FORGETTING = 0.99  # so that a size which was too slow on a busy machine is tried again


class Pace:
    """How long a program takes for each size of group. The sizes are powers of two."""

    def __init__(self, most: int) -> None:
        self._most, self._seconds = most, dict[int, float]()
        self.is_compiling = False  # the program for some size

    @property
    def merges(self) -> bool:
        return self._most > 1

    def note(self, size: int, seconds: float) -> None:
        self._seconds[size] = min(seconds, self._seconds.get(size, math.inf))

    def refuse(self, size: int) -> None:
        """Nothing so large is tried again."""
        self._most = min(self._most, size // 2)

    def size_for(self, waiting: int) -> int:
        """It exceeds their number only where the spare places cost little."""
        known, size = self._seconds, 1
        seconds = known.get(1, math.inf)
        limit = max(_GROUP_SECONDS, 3 * known.get(1, 0))
        while size < waiting and 2 * size <= self._most:
            doubled = known.get(2 * size, _HOPED_GROWTH * seconds)
            if doubled > limit and 2 * size in known:
                known[2 * size] *= _FORGETTING
            if doubled > limit or (2 * size > waiting and doubled > 1.5 * seconds):
                break
            size, seconds = 2 * size, doubled
        return size


@dataclass(eq=False)
class Seat:
    owner: str
    call: Any
    is_waiting: bool = True
    is_patient: bool = True
    # Gets the call's outcome, or None if the call is to run by itself.
    served: asyncio.Future[Any] = field(default_factory=asyncio.Future)


class Line:
    def __init__(
        self,
        places: int,
        size_for: Callable[[int], int],
        start: Callable[[list[Seat], int], object],
    ) -> None:
        """`places` groups fill the cores. `start` makes a group of several seats, in a size."""
        self._places, self._size_for, self._start = places, size_for, start
        self.waiting: dict[str, deque[Seat]] = {}  # by caller, in the order of their turns
        self._running: dict[object, set[str]] = {}  # the callers of each group or lone seat

    def __len__(self) -> int:
        return sum(map(len, self.waiting.values()))

    def join(self, seat: Seat) -> None:
        self.waiting.setdefault(seat.owner, deque()).append(seat)
        if len(self._running) < self._places:
            self.advance()

    def leave(self, leaver: object) -> None:
        """For each group and each seat, whatever became of it."""
        if isinstance(leaver, Seat) and leaver.is_waiting:
            (own := self.waiting[leaver.owner]).remove(leaver)
            if not own:
                del self.waiting[leaver.owner]
        if self._running.pop(leaver, None):
            self.advance()

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self._running)

    def _ready_callers(self) -> list[str]:
        if len(self._running) < self._places:
            return list(self.waiting)
        groups = Counter(name for names in self._running.values() for name in names)
        impatient = (name for name, seats in self.waiting.items() if not seats[0].is_patient)
        return [name for name in impatient if groups[name] < LARGE_CALLS]

    def _take(self, callers: deque[str], most: int) -> list[Seat]:
        taken: list[Seat] = []
        while callers and len(taken) < most:
            own = self.waiting.pop(name := callers.popleft())
            taken.append(own.popleft())
            taken[-1].is_waiting = False
            if own:
                self.waiting[name] = own
                callers.append(name)
        return taken

    def advance(self) -> None:
        """Start whatever may start."""
        while callers := self._ready_callers():
            size = self._size_for(sum(len(self.waiting[name]) for name in callers))
            seats = self._take(deque(callers), size)
            group = seats[0] if len(seats) == 1 else self._start(seats, size)
            self._running[group] = {seat.owner for seat in seats}
            if len(seats) == 1:
                seats[0].served.set_result(None)


class Lines:
    """All those of a server."""

    def __init__(self) -> None:
        self.busy: dict[Hashable, Line] = {}
        # By the graph, and then by which of its inputs are kept.
        self.paces = WeakKeyDictionary[Any, dict[Hashable, Pace]]()
        self._tasks: set[asyncio.Task[None]] = set()  # of which the loop holds none

    @property
    def queued(self) -> int:
        return sum(map(len, self.busy.values()))

    def leave(self, key: Hashable, leaver: object) -> None:
        """A line lasts while anything waits or runs in it."""
        if (line := self.busy.get(key)) is not None:
            line.leave(leaver)
            if line.is_idle:
                del self.busy[key]

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
