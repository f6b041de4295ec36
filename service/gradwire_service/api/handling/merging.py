"""Waiting calls of an operator's op, with one signature, run as one vmap.

If that fails, each runs by itself, so no call gets another's error.
"""

import asyncio
import functools
import logging
import time
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

from starlette.requests import ClientDisconnect

from gradwire._core import CallError, Graph, OverloadedError, TimeLimitError, TooLargeError

from ...backends import DeviceLost
from ...backends.cancellation import Cancellation
from ...compiler.cache import CACHE
from ...runtime.engine import Outcome, is_large
from ...runtime.execution import Results
from ...runtime.reading import merged
from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram, Program
from ...runtime.scheduling.admission import Ticket
from ...runtime.scheduling.lines import PATIENCE_SECONDS, Line, Pace, Seat
from ...runtime.store.cache import Kept
from ..service import Service
from ..telemetry.record import Phase, RequestRecord
from .context import RequestContext
from .running import run_admitted

_MOST_CALLS, _MOST_BYTES = 128, 16 << 20  # of a group, and of what it is sent and sends back
_COPIES_PER_PARSE = 16  # bytes that are copied in the time that one takes to parse

logger = logging.getLogger("gradwire")


class _Call(NamedTuple):
    context: RequestContext
    program: BoundProgram
    reply_bytes: int


class _Group:
    """The calls of one merged run. It takes the turn of the caller who is owed most."""

    def __init__(self, service: Service, seats: list[Seat]) -> None:
        self.service, self._seats = service, seats
        self.record, self.ticket = RequestRecord(False), Ticket(service.admission)
        self.owner = self.ticket.owner = service.engine.turns.neediest(x.owner for x in seats)

    def is_alone(self) -> bool:
        return False

    async def gone(self) -> None:
        await asyncio.wait([each.served for each in self._seats])
        raise ClientDisconnect

    async def _outcomes(self, program: Program, graph: Graph, size: int) -> list[Outcome]:
        calls: list[_Call] = [each.call for each in self._seats]
        programs, engine = [each.program for each in calls], self.service.engine
        self.ticket.take_now(sent := size * merged.sent_bytes(programs[0], graph))
        stack = functools.partial(merged.stacked, program, graph, programs, size)
        bound = await engine.convert(stack, sent // _COPIES_PER_PARSE, self)
        outcome, _ = await run_admitted(self, bound, sum(each.reply_bytes for each in calls))
        engine.lines.paces[graph].note(size, outcome.compute_seconds)
        engine.turns.split(
            self.owner, Counter(x.owner for x in self._seats), outcome.compute_seconds
        )

        def apart() -> list[Outcome]:
            rows = (merged.row_of(outcome.results.fetched, x, k) for k, x in enumerate(programs))
            return [outcome._replace(results=Results(each, {})) for each in rows]

        return await engine.convert(apart, bound.fetched_bytes // _COPIES_PER_PARSE, self)

    async def serve(self, line: Line, program: Program, graph: Graph, size: int) -> None:
        outcomes: list[Outcome | None] = [None] * len(self._seats)
        try:
            outcomes[:] = await self._outcomes(program, graph, size)
        except (CallError, ClientDisconnect, DeviceLost, MemoryError) as error:
            if isinstance(error, TooLargeError | TimeLimitError):
                self.service.engine.lines.paces[graph].refuse(size)
        except Exception:
            logger.exception("merged calls failed, and will run singly")
        finally:
            for seat, outcome in zip(self._seats, outcomes, strict=True):
                if not seat.served.done():
                    if outcome:
                        seat.call.context.ticket.take_over(self.ticket, seat.call.reply_bytes)
                        self.service.engine.lines.merged += 1
                    seat.served.set_result(outcome)
            self.ticket.close()
            line.leave(self)


def _new_line(service: Service, call: BoundProgram, graph: Graph, pace: Pace) -> Line:
    engine, ready = service.engine, dict[int, Program]()

    def key(size: int) -> Hashable:
        kept = (buffer for buffer, x in call.values.items() if isinstance(x, Kept))
        return "merged", graph.digest, *call.fetch, size, *kept

    def compile(size: int, cancellation: Cancellation) -> None:
        meter = Meter(cancellation=cancellation)
        meter.versions |= call.program.versions  # so that it goes when they do
        program = merged.compile_merged(call, graph, size, meter)
        program.plan.prepare(engine.backend, cancellation.check)
        program.cache_as(key(size))

    async def compile_aside(size: int) -> None:
        try:
            await engine.compile_aside(functools.partial(compile, size))
        except Exception as error:
            logger.warning("cannot merge %d calls, so fewer will be: %s", size, error)
        if not CACHE.get(key(size)):
            pace.refuse(size)
        pace.is_compiling = False

    def size_for(waiting: int) -> int:
        """No call waits for a group's program to compile. A smaller group does meanwhile."""
        size = pace.size_for(waiting)
        while size > 1 and not (found := CACHE.get(key(size))):
            if not pace.is_compiling:
                pace.is_compiling = True
                engine.lines.start(compile_aside(size))
            size //= 2
        if size > 1:
            ready[size] = found
        return size

    def start(seats: list[Seat], size: int) -> object:
        group = _Group(service, seats)
        engine.lines.start(group.serve(line, ready.pop(size), graph, size))
        return group

    return (line := Line(engine.places_for(call.plan), size_for, start))


async def _wait(context: RequestContext, line: Line, seat: Seat) -> None:
    """Until it is served, or it is its turn to run by itself."""
    settings = context.settings
    is_full = len(line) > settings.max_queue and is_large(seat.call.program)
    if is_full and len(line.waiting[seat.owner]) > settings.max_queue // len(line.waiting):
        raise OverloadedError(f"{len(line) - 1} calls are already waiting (GRADWIRE_MAX_QUEUE)")
    # Most waits end sooner than this, and are spared the cost of watching for the caller to leave.
    await asyncio.wait([seat.served], timeout=min(PATIENCE_SECONDS, settings.queue_seconds))
    if seat.served.done():
        return
    seat.is_patient = False
    line.advance()
    events: list[asyncio.Future[Any]] = [seat.served, gone := asyncio.create_task(context.gone())]
    try:
        left = settings.queue_seconds - PATIENCE_SECONDS
        if not (await asyncio.wait(events, timeout=left, return_when="FIRST_COMPLETED"))[0]:
            if seat.is_waiting:
                seconds = f"{settings.queue_seconds:g} s (GRADWIRE_QUEUE_SECONDS)"
                raise OverloadedError(f"the server found no turn for the call in {seconds}")
            await asyncio.wait(events, return_when="FIRST_COMPLETED")  # its group is running
        if gone.done():
            gone.result()
    finally:
        gone.cancel()


def _pace(service: Service, call: BoundProgram, graph: Graph) -> Pace:
    if graph not in (paces := service.engine.lines.paces):
        sent = merged.sent_bytes(call, graph) if merged.can_merge(graph) else 0
        most = _MOST_BYTES // (sent + call.fetched_bytes) if sent else 1
        paces[graph] = Pace(min(most, _MOST_CALLS))
    return paces[graph]


async def _alone(context: RequestContext, program: BoundProgram, encoded_bytes: int) -> Outcome:
    outcome, scratch = await run_admitted(context, program, encoded_bytes)
    context.ticket.end_work(scratch)
    return outcome


async def run_in_line(context: RequestContext, call: BoundProgram, encoded_bytes: int) -> Outcome:
    """Run a program that keeps nothing, with the waiting calls that are like it if it can."""
    service, graph, arrived = context.service, call.program.graph, time.perf_counter()
    if (
        not graph
        or service.engine.is_tiny(call)
        or not (pace := _pace(service, call, graph)).merges
    ):
        return await _alone(context, call, encoded_bytes)
    lines, cache = service.engine.lines.busy, service.store.cache
    key = graph, *((k, x) for k, x in call.values.items() if isinstance(x, Kept))
    if (line := lines.get(key)) is None:
        line = lines[key] = _new_line(service, call, graph, pace)
        line.on_idle = functools.partial(lines.pop, key, None)
    seat = Seat(context.owner, _Call(context, call, call.fetched_bytes + encoded_bytes))
    cache.hold(call.kept_inputs)
    try:
        context.record.begin(Phase.QUEUE)
        line.join(seat)
        if not seat.served.done():
            await _wait(context, line, seat)
        outcome: Outcome | None = seat.served.result()
        waited = time.perf_counter() - arrived
        if outcome is None:
            context.record.queue_seconds += waited
            outcome = await _alone(context, call, encoded_bytes)
            pace.note(1, outcome.compute_seconds)
            return outcome
        context.record.begin(Phase.ENCODE)
        context.record.queue_seconds += waited - outcome.compute_seconds
        return outcome._replace(queue_seconds=0)
    finally:
        cache.let_go(call.kept_inputs)
        seat.served.cancel()
        line.leave(seat)
