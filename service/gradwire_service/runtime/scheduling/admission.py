"""Admission of calls by the memory that they need.

A call reserves twice: its body before that is read, and then all that computing it takes, in one
step. Bodies that have yet to make the second step hold at most half of the budget, and kept
tensors move out for a call that waits, so there is room for work to drain. A call that needs more
is refused if it and those already waiting could only wait for each other. Each wait has a deadline.

Where there are several callers, each one's first call may take any room that is free. Its further
calls wait while it would hold over half of what the others leave, and others pass them meanwhile.

Otherwise large calls go in order of arrival. One that waits is passed only by calls that had
arrived when it began to, since their bodies may be what it waits for. So its turn comes.

Only the event loop calls in here, but for `Ticket.check_body`.
"""

import asyncio
import bisect
import functools
import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradwire._core import OverloadedError, TooLargeError

from ...buffers import BufferPool
from .waiting import Gone, found_no, until

# A call this small skips the queue, and may use a sliver of the budget that larger ones may not.
SMALL_BYTES = 1 << 18
LARGE_CALLS = 3  # of one caller, that compute at once
# Of all callers. Past the first number, a caller may start only one.
_MANY_LARGE_CALLS, MOST_LARGE_CALLS = 12, 48
_SLIVER = 32


class Share(NamedTuple):
    host: int = 0
    waiting: int = 0  # the part of `host` that is a body whose call has not been admitted
    device: int = 0
    turns: int = 0  # large calls that are computing

    def plus(self, other: "Share") -> "Share":
        # Each call adds six times, and the class's own constructor would be most of the cost.
        return tuple.__new__(Share, map(operator.add, self, other))

    def __neg__(self) -> "Share":
        return Share(-self.host, -self.waiting, -self.device, -self.turns)


@dataclass(eq=False)
class _Waiter:
    ticket: "Ticket"
    change: Share
    limits: Share
    since: int  # tickets with lower numbers had arrived when it began to wait
    granted: asyncio.Future[None]


class Admission:
    def __init__(
        self,
        host: int,
        device: int,
        queue_length: int,
        queue_seconds: float,
        pool: BufferPool,
        is_shared: Callable[[], bool] = lambda: False,
    ) -> None:
        """`is_shared` says whether there are several callers."""
        self.host, self.device, self._is_shared = host, device, is_shared
        self.used = Share()
        self._small = Share(host, host // 2 + host // _SLIVER, device, MOST_LARGE_CALLS)
        self._large = Share(
            host - host // _SLIVER, host // 2, device - device // _SLIVER, MOST_LARGE_CALLS
        )
        self._large_tickets: dict[str, set[Ticket]] = defaultdict(set)  # by caller
        self.on_shortage: Callable[[], object] = lambda: None  # a call waits for memory
        self._queue_length, self._queue_seconds = queue_length, queue_seconds
        self._pool = pool
        self._waiters: list[_Waiter] = []  # in order of their tickets
        self.numbers = itertools.count()
        self.kept = Ticket(self)  # of the kept tensors
        self.weights = Ticket(self)  # of the operator's ops. Unlike those, they never move out

    @property
    def queued(self) -> int:
        return len(self._waiters)

    def _limits(self, ticket: "Ticket", change: Share) -> Share:
        held = ticket.held
        size = max(held.host + change.host, held.device + change.device)
        return self._small if size <= SMALL_BYTES else self._large

    @staticmethod
    def _fits(used: Share, change: Share, limits: Share) -> bool:
        host, waiting, device, turns = change
        return not (
            (host > 0 and used.host + host > limits.host)
            or (waiting > 0 and used.waiting + waiting > limits.waiting)
            or (device > 0 and used.device + device > limits.device)
            or (turns > 0 and used.turns + turns > limits.turns)
        )

    def _check_could_fit(self, total: Share, limits: Share) -> None:
        limits = limits.plus(-self.weights.held)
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

    def _lacks_memory(self, waiter: _Waiter) -> bool:
        memory = Share(waiter.change.host, device=waiter.change.device)
        return not self._fits(self.used, memory, waiter.limits)

    @property
    def lacks_memory(self) -> bool:
        return any(map(self._lacks_memory, self._waiters))

    def room_for_kept(self) -> Share:
        """Half of what the weights leave. While calls wait, no more than those leave either."""
        weights = self.weights.held
        host, device = (self.host - weights.host) // 2, (self.device - weights.device) // 2
        for waiter in filter(self._lacks_memory, self._waiters):
            left = waiter.limits.plus(-waiter.change).plus(-weights)
            host = min(host, self.host // 4, left.host - self.used.waiting)
            device = min(device, left.device)
        return Share(host, device=device)

    def _waits_for_kept(self, waiter: _Waiter) -> bool:
        """Whether kept tensors alone are in its way. Holding others back would not help it."""
        alone = self.kept.held.plus(self.weights.held).plus(waiter.ticket.held)
        return not self._fits(alone, waiter.change, waiter.limits)

    def _held_by(self, owner: str) -> Share:
        held = (ticket.held for ticket in self._large_tickets[owner])
        return functools.reduce(Share.plus, held, Share())

    def _is_within_share(self, ticket: "Ticket", change: Share, own: Share) -> bool:
        """`own` is what all the large calls of its caller hold."""
        others = own.plus(-ticket.held)
        most_turns = LARGE_CALLS if self.used.turns < _MANY_LARGE_CALLS else 1
        if change.turns and others.turns >= most_turns:
            return False
        is_first = not others.host if change.waiting > 0 else others.host == others.waiting
        if is_first or not self._is_shared():
            return True
        left, after = self._large.plus(-self.used).plus(own), own.plus(change)
        if change.waiting > 0:
            return 2 * after.waiting <= left.waiting
        # Bodies are left out, or a queue of them could keep their own calls from running.
        working, room = after.host - after.waiting, left.host - after.waiting
        return 2 * working <= room and 2 * after.device <= left.device

    def _within_shares(self) -> list[_Waiter]:
        """The waiters, but for those that wait for their own caller's earlier calls."""
        held_by, found = functools.cache(self._held_by), []
        stopped: set[tuple[str, bool]] = set()  # callers' bodies, and their work
        for waiter in self._waiters:
            ticket, change = waiter.ticket, waiter.change
            line = ticket.owner, change.waiting > 0
            if ticket not in self._large_tickets[ticket.owner] or (
                line not in stopped and self._is_within_share(ticket, change, held_by(ticket.owner))
            ):
                found.append(waiter)
            else:
                stopped.add(line)
        return found

    def _next(self, waiters: Sequence[_Waiter], used: Share) -> _Waiter | None:
        """The first that fits, and that may pass those before it."""
        bodies_stopped, since = False, math.inf
        for waiter in waiters:
            change, limits = waiter.change, waiter.limits
            if self._fits(used, change, limits):
                stopped = waiter.ticket.number > since or (bodies_stopped and change.waiting > 0)
                if limits is self._small or not stopped:
                    return waiter
            elif limits is self._large and not self._waits_for_kept(waiter):
                bodies_stopped = True
                # A body that waits only for other bodies loses nothing by their calls' work.
                if not self._fits(used, change._replace(waiting=0), limits):
                    since = min(since, waiter.since)
        return None

    def _would_deadlock(self) -> bool:
        """Whether some waiters could not run even if all else ended, and they went one by one."""
        waiters, used = list(self._waiters), self.weights.held  # since kept tensors would move out
        for each in waiters:
            used = used.plus(each.ticket.held)
        while waiter := self._next(waiters, used):
            waiters.remove(waiter)
            used = used.plus(-waiter.ticket.held)
        return bool(waiters)

    def _record(self, ticket: "Ticket", change: Share) -> None:
        ticket.held, self.used = ticket.held.plus(change), self.used.plus(change)
        self._pool.limit_idle(self.host - self.used.host)

    def settle(self, ticket: "Ticket", change: Share) -> None:
        """Make a change that needs no room, and let in whoever now fits."""
        self._record(ticket, change)
        while self._waiters and (waiter := self._next(self._within_shares(), self.used)):
            self._waiters.remove(waiter)
            self._record(waiter.ticket, waiter.change)
            waiter.granted.set_result(None)

    def close(self, ticket: "Ticket") -> None:
        self._large_tickets[ticket.owner].discard(ticket)
        if any(ticket.held):
            self.settle(ticket, -ticket.held)

    def check_now(self, ticket: "Ticket", change: Share) -> None:
        limits = self._limits(ticket, change)
        if not self._fits(self.used, change, limits):
            self._check_could_fit(ticket.held.plus(change), limits)
            raise OverloadedError("the server's memory budget is in use")

    def take_now(self, ticket: "Ticket", change: Share) -> None:
        self.check_now(ticket, change)
        self._record(ticket, change)

    def _refusal(self, newcomer: _Waiter) -> str | None:
        if newcomer.change.waiting > 0 and self.queued > self._queue_length:
            places = Counter(each.ticket.owner for each in self._waiters)
            if places[newcomer.ticket.owner] > self._queue_length // len(places):
                return f"{self.queued - 1} calls are already waiting (GRADWIRE_MAX_QUEUE)"
        if newcomer.ticket.held.host and self._would_deadlock():
            return "the memory that the call needs is held by calls that are waiting"
        return None

    async def take(self, ticket: "Ticket", change: Share, gone: Gone | None) -> None:
        """Wait for room, until the deadline or until `gone` raises."""
        limits = self._limits(ticket, change)
        may_go = limits is self._small or not self._waiters
        if limits is self._large or change.turns:
            (tickets := self._large_tickets[ticket.owner]).add(ticket)
            if may_go and len(tickets) > 1:
                may_go = self._is_within_share(ticket, change, self._held_by(ticket.owner))
        if may_go and self._fits(self.used, change, limits):
            self.settle(ticket, change)
            return
        self._check_could_fit(ticket.held.plus(change), limits)
        granted = asyncio.get_running_loop().create_future()
        waiter = _Waiter(ticket, change, limits, next(self.numbers), granted)
        bisect.insort(self._waiters, waiter, key=lambda each: each.ticket.number)
        self.settle(ticket, Share())
        if granted.done():
            return
        if refusal := self._refusal(waiter):
            self._waiters.remove(waiter)
            raise OverloadedError(refusal)
        if self._lacks_memory(waiter):
            self.on_shortage()
        try:
            await until(granted, self._queue_seconds, gone)
        finally:
            if not granted.done():
                self._waiters.remove(waiter)
                self.settle(ticket, Share())
        if not granted.done():
            raise found_no("room", self._queue_seconds)


class Ticket:
    """What one request holds, until it is closed."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self.number = next(admission.numbers)
        self.held, self.owner = Share(), ""

    async def admit_body(self, size: int) -> None:
        await self._admission.take(self, Share(size, size), None)

    def check_body(self, size: int) -> None:
        """Raise if `grow_body` would. Any thread may ask."""
        self._admission.check_now(self, Share(size, size))

    def grow_body(self, size: int) -> None:
        """For what a body turns out to need as it is read or decoded. This never waits."""
        self._admission.take_now(self, Share(size, size))

    def take_now(self, size: int) -> None:
        """For host memory that is no body's. This raises rather than wait."""
        self._admission.take_now(self, Share(size))

    def take_over(self, other: "Ticket", size: int) -> None:
        """Host memory that `other` has reserved for this call's reply."""
        self._admission.settle(self, Share(size, -self.held.waiting))
        other.give_back(Share(size))

    def give_back(self, share: Share) -> None:
        self._admission.settle(self, -share)

    async def admit_work(self, host: int, device: int, large: bool, gone: Gone | None) -> Share:
        """Gives what it has taken. After `give_back` of that, the call counts as waiting again."""
        change = Share(host, -self.held.waiting, device, large)
        await self._admission.take(self, change, gone)
        return change

    def end_work(self, freed: int) -> None:
        """Give back the turn, the device and `freed` bytes. The rest stays for the reply."""
        if freed or self.held.device or self.held.turns:
            self._admission.settle(self, Share(-freed, 0, -self.held.device, -self.held.turns))

    def close(self) -> None:
        self._admission.close(self)
