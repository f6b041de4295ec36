"""Admission of calls by the memory that they need.

A call reserves twice: its body before that is read, and then all that computing it takes, in one
step. Bodies that have yet to make the second step hold at most half of the budget, and kept
tensors a quarter, so there is room for work to drain. A call that needs more than that room is
refused if it and those already waiting could only wait for each other. Every wait has a deadline.

Only the event loop calls in here.
"""

import asyncio
import operator
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from gradwire._buffers import BufferPool
from gradwire._errors import OverloadedError, TooLargeError

# A call this small skips the queue, and may use a sliver of the budget that larger ones may not.
SMALL_BYTES = 1 << 18
# Large calls that compute at once. Each uses every core, and a GPU has one stream more than this.
LARGE_CALLS = 3
_SLIVER = 32


class Share(NamedTuple):
    host: int = 0
    waiting: int = 0  # the part of `host` that is a body whose call has not been admitted
    device: int = 0
    turns: int = 0  # of LARGE_CALLS

    def plus(self, other: "Share") -> "Share":
        # Each call adds six times, and the class's own constructor would be most of the cost.
        return tuple.__new__(Share, map(operator.add, self, other))

    def __neg__(self) -> "Share":
        return Share(-self.host, -self.waiting, -self.device, -self.turns)


@dataclass(eq=False)
class _Waiter:
    ticket: "Ticket"
    change: Share
    granted: asyncio.Future[None]


class Admission:
    def __init__(
        self, host: int, device: int, queue_length: int, queue_seconds: float, pool: BufferPool
    ) -> None:
        self.host, self.device = host, device
        self.used = Share()
        self._small = Share(host, host // 2 + host // _SLIVER, device, LARGE_CALLS)
        self._large = Share(
            host - host // _SLIVER, host // 2, device - device // _SLIVER, LARGE_CALLS
        )
        self._queue_length, self._queue_seconds = queue_length, queue_seconds
        self._pool = pool
        self._waiters: list[_Waiter] = []

    @property
    def queued(self) -> int:
        return len(self._waiters)

    def _limits(self, ticket: "Ticket", change: Share) -> Share:
        held = ticket.held
        size = max(held.host + change.host, held.device + change.device)
        return self._small if size <= SMALL_BYTES else self._large

    def _fits(self, change: Share, limits: Share) -> bool:
        host, waiting, device, turns = change
        used = self.used
        return not (
            (host > 0 and used.host + host > limits.host)
            or (waiting > 0 and used.waiting + waiting > limits.waiting)
            or (device > 0 and used.device + device > limits.device)
            or (turns > 0 and used.turns + turns > limits.turns)
        )

    def _check_could_fit(self, total: Share, limits: Share) -> None:
        for needed, limit, what, setting in (
            (total.waiting, limits.waiting, "memory for its body", "half of GRADWIRE_MEMORY"),
            (total.host, limits.host, "memory", "nearly all of GRADWIRE_MEMORY"),
            (total.device, limits.device, "GPU memory", "nearly all of GRADWIRE_DEVICE"),
        ):
            if needed > limit:
                raise TooLargeError(
                    f"the call needs {needed} bytes of {what}; the limit is {limit} "
                    f"({setting}_BUDGET_BYTES)"
                )

    def _keeps_its_place(self, ticket: "Ticket", change: Share) -> bool:
        """Large bodies are admitted in order. Anything else goes as soon as it fits."""
        return change.waiting > 0 and self._limits(ticket, change) is self._large

    def _would_deadlock(self, newcomer: _Waiter) -> bool:
        """Whether the calls that wait with their bodies could not all run, even one at a time."""
        holders = [each for each in (*self._waiters, newcomer) if each.ticket.held.host]
        held = sum(each.ticket.held.host for each in holders)
        for each in sorted(holders, key=lambda each: each.change.host):
            if held + each.change.host > self._limits(each.ticket, each.change).host:
                return True
            held -= each.ticket.held.host
        return False

    def _record(self, ticket: "Ticket", change: Share) -> None:
        ticket.held, self.used = ticket.held.plus(change), self.used.plus(change)
        self._pool.limit_idle(self.host - self.used.host)

    def settle(self, ticket: "Ticket", change: Share) -> None:
        """Make a change that needs no room, and let in whoever now fits."""
        self._record(ticket, change)
        if not self._waiters:
            return
        # Calls that hold their bodies go first, since they free memory.
        blocked = False
        for waiter in sorted(self._waiters, key=lambda each: each.change.waiting > 0):
            if blocked and self._keeps_its_place(waiter.ticket, waiter.change):
                continue
            if self._fits(waiter.change, self._limits(waiter.ticket, waiter.change)):
                self._waiters.remove(waiter)
                self._record(waiter.ticket, waiter.change)
                waiter.granted.set_result(None)
            else:
                blocked = True

    def take_now(self, ticket: "Ticket", change: Share) -> None:
        limits = self._limits(ticket, change)
        if not self._fits(change, limits):
            self._check_could_fit(ticket.held.plus(change), limits)
            raise OverloadedError("the server's memory budget is in use")
        self._record(ticket, change)

    async def take(
        self, ticket: "Ticket", change: Share, gone: Callable[[], Awaitable[object]] | None
    ) -> None:
        """Wait for room, until the deadline or until `gone` raises."""
        limits = self._limits(ticket, change)
        may_pass = not (self._waiters and self._keeps_its_place(ticket, change))
        if may_pass and self._fits(change, limits):
            return self.settle(ticket, change)
        self._check_could_fit(ticket.held.plus(change), limits)
        if change.waiting > 0 and self.queued >= self._queue_length:
            raise OverloadedError(f"{self.queued} calls are already waiting (GRADWIRE_MAX_QUEUE)")
        waiter = _Waiter(ticket, change, asyncio.get_running_loop().create_future())
        if self._would_deadlock(waiter):
            raise OverloadedError(
                "the memory that the call needs is held by calls that are waiting"
            )
        self._waiters.append(waiter)
        watch = [asyncio.ensure_future(gone())] if gone else []
        try:
            events: list[asyncio.Future[object]] = [waiter.granted, *watch]  # type: ignore[list-item]
            await asyncio.wait(events, timeout=self._queue_seconds, return_when="FIRST_COMPLETED")
        finally:
            for task in watch:
                task.cancel()
            if not waiter.granted.done():
                self._waiters.remove(waiter)
                self.settle(ticket, Share())
        for task in watch:
            if task.done():
                task.result()
        if not waiter.granted.done():
            seconds = f"{self._queue_seconds:g} s (GRADWIRE_QUEUE_SECONDS)"
            raise OverloadedError(f"the server found no room for the call in {seconds}")
        return None


class Ticket:
    """What one request holds, until it is closed."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self.held = Share()

    async def admit_body(self, size: int) -> None:
        await self._admission.take(self, Share(size, size), None)

    def grow_body(self, size: int) -> None:
        """For what a body turns out to need as it is read or decoded. This never waits."""
        self._admission.take_now(self, Share(size, size))

    async def admit_work(
        self, host: int, device: int, large: bool, gone: Callable[[], Awaitable[object]] | None
    ) -> None:
        await self._admission.take(self, Share(host, -self.held.waiting, device, large), gone)

    def end_work(self, freed: int) -> None:
        """Give back the turn, the device and `freed` bytes. The rest stays for the reply."""
        if freed or self.held.device or self.held.turns:
            self._admission.settle(self, Share(-freed, 0, -self.held.device, -self.held.turns))

    def close(self) -> None:
        if any(self.held):
            self._admission.settle(self, -self.held)
