"""The threads that programs run on, and are parsed and compiled on."""

import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..backends import Backend
from ..backends.cache import NotCompiled
from ..backends.cancellation import NEVER, Cancellation
from ..compiler.plan import Plan
from .execution import Results, execute
from .reading.meter import TooManyNodes
from .reading.programs import BoundProgram
from .scheduling.admission import LARGE_CALLS, SMALL_BYTES
from .scheduling.workers import Gone, Workers

T = TypeVar("T")

# Up to here, a program takes too little time to be worth a thread.
_INLINE_STEPS, _INLINE_TENSORS, _INLINE_TRAFFIC = 200, 1000, 1 << 15
# Decoding or encoding less than this takes less time than handing it to a thread would.
INLINE_BYTES = 1 << 14
# The largest graphs that are built on the event loop, and on a thread that short work shares.
_INLINE_NODES, _SHARED_NODES = 1000, 5000
_COMPILERS = 4  # which take turns kernel by kernel, so a short program need not wait for a long one


class Outcome(NamedTuple):
    results: Results
    queue_seconds: float
    compute_seconds: float


class Engine:
    def __init__(self, backend: Backend, queue_seconds: float, run_seconds: float) -> None:
        self.backend, seconds = backend, (queue_seconds, run_seconds)
        # Large calls are admitted a few at a time, so the other workers are there for small ones.
        self._workers = Workers(LARGE_CALLS + 8, "gradwire-call", *seconds)
        # Parsers hold the GIL and briefly take many times their input, so each kind of work has
        # one thread. The kinds are apart so that quick work never waits for slow.
        self._small_bodies = Workers(1, "gradwire-small-body", *seconds)
        self._large_bodies = Workers(1, "gradwire-large-body", *seconds)
        self._large_graphs = Workers(1, "gradwire-large-graph", *seconds)
        # A call compiles before it is admitted, so that it takes no turn from compiled ones.
        self._compilers = Workers(_COMPILERS, "gradwire-compiler", *seconds)

    def _converter(self, size: int) -> Workers:
        return self._small_bodies if size <= SMALL_BYTES else self._large_bodies

    async def convert(self, work: Callable[[], T], size: int, gone: Gone) -> T:
        """Read or write `size` bytes, off the event loop unless they are few."""
        if size <= INLINE_BYTES:
            return work()
        return await self._converter(size).run(lambda _: work(), gone)

    async def parse(self, work: Callable[[int, Cancellation], T], size: int, gone: Gone) -> T:
        """As `convert`, for work that builds a graph and is told the most nodes it may have."""
        if size <= INLINE_BYTES:
            try:
                return work(_INLINE_NODES, NEVER)
            except TooManyNodes:
                pass
        try:
            return await self._converter(size).run(partial(work, _SHARED_NODES), gone)
        except TooManyNodes as error:
            traceback.clear_frames(error.__traceback__)  # or a cycle would keep what was built
        return await self._large_graphs.run(partial(work, sys.maxsize), gone)

    async def off_loop(self, function: Callable[..., T], *args: Any) -> T:
        return await self._workers.run(lambda _: function(*args))

    async def compile(self, plan: Plan, gone: Gone) -> None:
        def prepare(cancellation: Cancellation) -> None:
            plan.prepare(self.backend, cancellation.check)

        if plan.is_prepared(self.backend):
            return
        if len(plan.steps) <= _INLINE_STEPS and not plan.has_loops:
            with suppress(NotCompiled):
                prepare(NEVER)
                return
        await self._compilers.run(prepare, gone)

    async def run(self, program: BoundProgram, gone: Gone | None = None) -> Outcome:
        arrived = time.perf_counter()

        def timed(cancellation: Cancellation) -> Outcome:
            started = time.perf_counter()
            results = execute(self.backend, program, cancellation)
            return Outcome(results, started - arrived, time.perf_counter() - started)

        tiny = (
            program.plan.traffic_bytes <= _INLINE_TRAFFIC
            and len(program.plan.steps) <= _INLINE_STEPS
        )
        few = len(program.values) + len(program.fetch) + len(program.keep) <= _INLINE_TENSORS
        if self.backend.on_host and tiny and few:
            try:
                return timed(NEVER)
            except NotCompiled:
                pass
        return await self._workers.run(timed, gone)

    def close(self) -> None:
        parsers = self._small_bodies, self._large_bodies, self._large_graphs
        for threads in (self._workers, self._compilers, *parsers):
            threads.close()
