"""Waiting calls of an operator's op, with one signature, run as one vmap.

If that fails, each runs by itself, so no call gets another's error.
"""

import asyncio
import functools
import logging
import time
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from starlette.requests import ClientDisconnect

from gradwire._core import CallError, Graph, OverloadedError, TimeLimitError, TooLargeError

from ...backends import DeviceLost
from ...backends.cancellation import Cancellation
from ...runtime.engine import Outcome, is_large
from ...runtime.execution import Results
from ...runtime.reading import merged
from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram, Program, cached_program
from ...runtime.scheduling.lines import PATIENCE_SECONDS, Line, Pace, Seat
from ...runtime.scheduling.waiting import found_no, until
from ...runtime.store.cache import Kept
from ..service import Service
from ..telemetry.record import Phase
from ..transport import problems
from .context import RequestContext
from .running import Runner

_MOST_CALLS, _MOST_BYTES = 128, 16 << 20  # of a group, and of what it is sent and sends back
_COPIES_PER_PARSE = 16  # bytes that are copied in the time that one takes to parse

logger = logging.getLogger("gradwire")


class _Call(NamedTuple):
    context: RequestContext
    program: BoundProgram
    reply_bytes: int


class _Merger:
    """The merged programs and the groups of one line. It holds no call's tensors."""

    def __init__(self, service: Service, form: merged.Form, pace: Pace, key: Hashable) -> None:
        self.service, self.form, self.pace, self._key = service, form, pace, key
        self._ready: dict[int, Program] = {}

    def _compile(self, size: int, cancellation: Cancellation) -> None:
        program = self.form.compile(size, Meter(cancellation=cancellation))
        program.plan.prepare(self.service.engine.backend, cancellation.check)
        program.cache_as((self.form.key, size))

    async def _compile_aside(self, size: int) -> None:
        try:
            await self.service.engine.compile_aside(functools.partial(self._compile, size))
        except Exception as error:
            logger.warning("cannot merge %d calls, so fewer will be: %s", size, error)
        if not cached_program((self.form.key, size)):
            self.pace.refuse(size)
        self.pace.is_compiling = False

    def size_for(self, waiting: int) -> int:
        """No call waits for a group's program to compile. A smaller group does meanwhile."""
        size = self.pace.size_for(waiting)
        while size > 1:
            if program := cached_program((self.form.key, size)):
                self._ready[size] = program
                break
            if not self.pace.is_compiling:
                self.pace.is_compiling = True
                self.service.engine.lines.start(self._compile_aside(size))
            size //= 2
        return size

    def start(self, seats: list[Seat], size: int) -> object:
        group = _Group(self, seats)
        self.service.engine.lines.start(group.serve(self._ready.pop(size), size, self._key))
        return group


class _Group(Runner):
    """The calls of one merged run. It takes the turn of the caller who is owed most."""

    def __init__(self, merger: _Merger, seats: list[Seat]) -> None:
        super().__init__(merger.service)
        self._form, self._pace, self._seats = merger.form, merger.pace, seats
        self.owner = self.ticket.owner = self.service.engine.turns.neediest(x.owner for x in seats)

    async def gone(self) -> None:
        await asyncio.wait([each.served for each in self._seats])
        raise ClientDisconnect

    async def _outcomes(self, program: Program, size: int) -> list[Outcome]:
        calls: list[_Call] = [each.call for each in self._seats]
        programs, engine = [each.program for each in calls], self.service.engine
        self.ticket.take_now(sent := size * self._form.sent_bytes)
        stack = functools.partial(self._form.stacked, program, programs, size)
        bound = await self.convert(stack, sent // _COPIES_PER_PARSE)
        outcome = await self.run(bound, sum(each.reply_bytes for each in calls))
        self._pace.note(size, seconds := outcome.compute_seconds)
        engine.turns.split(self.owner, Counter(x.owner for x in self._seats), seconds)

        def apart() -> list[Outcome]:
            rows = (merged.row_of(outcome.results.fetched, x, k) for k, x in enumerate(programs))
            return [outcome._replace(results=Results(each, {})) for each in rows]

        return await self.convert(apart, bound.fetched_bytes // _COPIES_PER_PARSE)

    async def serve(self, program: Program, size: int, line: Hashable) -> None:
        outcomes: list[Outcome | None] = [None] * len(self._seats)
        try:
            outcomes[:] = await self._outcomes(program, size)
        except (CallError, ClientDisconnect, DeviceLost, MemoryError) as error:
            problems.drop_locals(error)
            if isinstance(error, TooLargeError | TimeLimitError):
                self._pace.refuse(size)
        except Exception:
            logger.exception("merged calls failed, and will run singly")
        finally:
            for seat, outcome in zip(self._seats, outcomes, strict=True):
                if not seat.served.done():
                    if outcome:
                        seat.call.context.ticket.take_over(self.ticket, seat.call.reply_bytes)
                        self.service.metrics.merged.inc()
                    seat.served.set_result(outcome)
            self.ticket.close()
            self.service.engine.lines.leave(line, self)


async def _wait(context: RequestContext, line: Line, seat: Seat) -> None:
    """Until it is served, or it is its turn to run by itself."""
    settings = context.settings
    is_full = len(line) > settings.max_queue and is_large(seat.call.program)
    if is_full and len(line.waiting[seat.owner]) > settings.max_queue // len(line.waiting):
        raise OverloadedError(f"{len(line) - 1} calls are already waiting (GRADWIRE_MAX_QUEUE)")
    # Most waits end sooner than this, and are spared the cost of watching for the caller to leave.
    await until(seat.served, min(PATIENCE_SECONDS, settings.queue_seconds))
    if not seat.served.done():
        seat.is_patient = False
        line.advance()
        await until(seat.served, settings.queue_seconds - PATIENCE_SECONDS, context.gone)
        if seat.is_waiting:
            raise found_no("turn", settings.queue_seconds)
        await until(seat.served, None, context.gone)  # its group is running


def _pace(service: Service, call: BoundProgram, graph: Graph, kept: Hashable) -> Pace:
    if kept not in (paces := service.engine.lines.paces.setdefault(graph, {})):
        sent = merged.Form(call, graph).sent_bytes if merged.can_merge(graph) else 0
        most = _MOST_BYTES // (sent + call.fetched_bytes) if sent else 1
        paces[kept] = Pace(min(most, _MOST_CALLS))
    return paces[kept]


async def _alone(context: RequestContext, program: BoundProgram, encoded_bytes: int) -> Outcome:
    outcome = await context.run(program, encoded_bytes)
    context.end_work()
    return outcome


async def run_in_line(context: RequestContext, call: BoundProgram, encoded_bytes: int) -> Outcome:
    """Run a program that keeps nothing, with the waiting calls that are like it if it can."""
    service, graph, arrived = context.service, call.program.graph, time.perf_counter()
    if not graph or service.engine.is_tiny(call):
        return await _alone(context, call, encoded_bytes)
    kept = {buffer: x for buffer, x in call.values.items() if type(x) is Kept}
    if not (pace := _pace(service, call, graph, tuple(kept))).merges:
        return await _alone(context, call, encoded_bytes)
    lines, cache, key = service.engine.lines, service.store.cache, (graph, *kept.items())
    if (line := lines.busy.get(key)) is None:
        merger = _Merger(service, merged.Form(call, graph), pace, key)
        places = service.engine.places_for(call.plan)
        line = lines.busy[key] = Line(places, merger.size_for, merger.start)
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
        lines.leave(key, seat)
