"""Equal shares of the machine for callers that compete, however many calls each has running.

Callers run in the order of how little they have had, until the cores are full. The calls of the
others are paused where they could be cancelled. A caller that has been away gets no credit for it,
but for going first. Only the event loop calls in here.
"""

import asyncio
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...backends.cancellation import Cancellation

_TURN_SECONDS = 0.02


@dataclass(eq=False)
class _Caller:
    pool: int  # which helper threads its kernels use, since those that are paused keep theirs
    calls: dict[Cancellation, int] = field(default_factory=dict)  # with the cores that each can use
    cores: int = 0  # that it is running on


class Turns:
    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._callers: dict[str, _Caller] = {}  # that have a call
        self._had: dict[str, float] = {}  # seconds of the whole machine
        self._seconds = defaultdict[str, float](float)
        self._counted = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def paused(self) -> int:
        """How many calls are."""
        return sum(len(each.calls) for each in self._callers.values() if not each.cores)

    def seconds(self) -> Mapping[str, float]:
        """For how long each caller has had something computing."""
        self._count()
        return self._seconds

    def add_seconds(self, caller: str, seconds: float) -> None:
        """For a call that is too short to take turns."""
        self._seconds[caller] += seconds

    def neediest(self, names: Iterable[str]) -> str:
        """The caller who would run first."""
        return min(names, key=lambda name: self._had[name] if name in self._callers else 0)

    def split(self, payer: str, calls: Counter[str], seconds: float) -> None:
        """For time in the payer's turn that went to these callers' calls, which were merged."""
        for name in calls.keys() - {payer}:
            self.add_seconds(name, seconds)
            part = seconds * calls[name] / calls.total()
            self._had[payer] = self._had.get(payer, 0) - part
            self._had[name] = self._had.get(name, 0) + part

    def _count(self) -> None:
        now = time.monotonic()
        seconds, self._counted = now - self._counted, now
        busy = max(sum(each.cores for each in self._callers.values()), self._cores)
        for name, caller in self._callers.items():
            if caller.cores:
                self._had[name] += seconds * caller.cores / busy
                self.add_seconds(name, seconds)

    def _share_out(self) -> None:
        self._count()
        free = self._cores
        for name in sorted(self._callers, key=self._had.__getitem__):
            caller = self._callers[name]
            caller.cores = min(sum(caller.calls.values()), self._cores) if free > 0 else 0
            free -= caller.cores
            for call in caller.calls:
                call.resume() if caller.cores else call.pause()
        if self._timer:
            self._timer.cancel()
        loop, competing = asyncio.get_running_loop(), len(self._callers) > 1
        self._timer = loop.call_later(_TURN_SECONDS, self._share_out) if competing else None

    def _arrive(self, name: str) -> _Caller:
        if self._callers:
            least = min(self._had[each] for each in self._callers)
            self._had[name] = max(self._had.get(name, 0), least - _TURN_SECONDS)
        else:  # nobody has had to wait, so nobody is owed anything
            self._had = {name: _TURN_SECONDS}
        taken = {each.pool for each in self._callers.values()}
        return _Caller(next(pool for pool in itertools.count() if pool not in taken))

    @contextmanager
    def taking(self, name: str, cores: int, call: Cancellation) -> Iterator[None]:
        """Meanwhile `call` is paused whenever it is not its caller's turn."""
        self._count()
        caller = self._callers[name] = self._callers.get(name) or self._arrive(name)
        caller.calls[call], call.pool = cores, caller.pool
        self._share_out()
        try:
            yield
        finally:
            self._count()
            del caller.calls[call]
            call.resume()
            if not caller.calls:
                del self._callers[name]
            self._share_out()
