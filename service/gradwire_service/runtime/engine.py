"""The threads that programs run on, and are parsed and compiled on."""

import math
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from gradwire._core import OverloadedError

from ..backends import Backend
from ..backends.cache import NotCompiled
from ..backends.cancellation import NEVER, Cancellation
from ..backends.cpu.threads import GRAIN
from ..compiler.plan import Plan
from .execution import Results, execute
from .reading.meter import TooManyNodes
from .reading.programs import BoundProgram
from .scheduling.admission import MOST_LARGE_CALLS, SMALL_BYTES
from .scheduling.lines import Lines
from .scheduling.turns import Turns
from .scheduling.workers import Requester, Workers

T = TypeVar("T")

# Up to here, a program takes too little time to be worth a thread.
_INLINE_STEPS, _INLINE_TENSORS, _INLINE_TRAFFIC = 200, 1000, 1 << 15
# A thread adds about 0.15 ms to a call. A plan with a while_loop or a branch counts as moving far
# more than these bytes, which is as well: one run of it says nothing of the next.
_BRIEF_SECONDS, _BRIEF_TRAFFIC = 0.01, 1 << 29
# Decoding or encoding less than this takes less time than handing it to a thread would.
INLINE_BYTES = 1 << 14
# The largest graphs that are built on the event loop, and on a thread that short work shares.
_INLINE_NODES, _SHARED_NODES = 1000, 5000
_SMALL_CALLS = 8
# A call that moves more bytes than this many reads of its weights is long anyway.
_WEIGHT_PASSES = 8
_COMPILERS = 4  # which take turns kernel by kernel, so a short program need not wait for a long one


class Outcome(NamedTuple):
    results: Results
    queue_seconds: float
    compute_seconds: float


def _cores_of(plan: Plan) -> int:
    """The most that it could keep busy."""
    return plan.widest // GRAIN + 1


def _takes_turns(program: BoundProgram) -> bool:
    return max(program.plan.traffic_bytes, program.fetched_bytes) > SMALL_BYTES


def is_large(program: BoundProgram) -> bool:
    """Whether it needs one of its caller's few places for large calls."""
    if not (_takes_turns(program) and program.weights):
        return _takes_turns(program)
    reads_weights = program.plan.traffic_bytes <= _WEIGHT_PASSES * program.weights_bytes
    return not (reads_weights and program.is_small_but_for_weights)


class Engine:
    def __init__(
        self, backend: Backend, cores: int, queue_seconds: float, run_seconds: float
    ) -> None:
        self.backend, seconds = backend, (queue_seconds, run_seconds)
        self._cores = cores if backend.on_host else 1  # a card counts as one
        self.turns, self.lines = Turns(self._cores), Lines()
        self._workers = Workers(_SMALL_CALLS, "gradwire-call", *seconds)
        self._large_calls = Workers(MOST_LARGE_CALLS, "gradwire-large-call", *seconds)
        # Parsers hold the GIL and briefly take many times their input, so each kind of work has
        # one thread. The kinds are apart so that quick work never waits for slow.
        self._small_bodies = Workers(1, "gradwire-small-body", *seconds)
        self._large_bodies = Workers(1, "gradwire-large-body", *seconds)
        self._large_graphs = Workers(1, "gradwire-large-graph", *seconds)
        # A call compiles before it is admitted, so that it takes no turn from compiled ones.
        self._compilers = Workers(_COMPILERS, "gradwire-compiler", *seconds)

    def _converter(self, size: int) -> Workers:
        return self._small_bodies if size <= SMALL_BYTES else self._large_bodies

    async def convert(self, work: Callable[[], T], size: int, requester: Requester) -> T:
        """Read or write `size` bytes, off the event loop unless they are few."""
        if size <= INLINE_BYTES:
            return work()
        return await self._converter(size).run(lambda _: work(), requester)

    async def parse(
        self, work: Callable[[int, Cancellation], T], size: int, requester: Requester
    ) -> T:
        """As `convert`, for work that builds a graph and is told the most nodes it may have."""
        if size <= INLINE_BYTES:
            try:
                return work(_INLINE_NODES, NEVER)
            except TooManyNodes:
                pass
        try:
            return await self._converter(size).run(partial(work, _SHARED_NODES), requester)
        except TooManyNodes as error:
            traceback.clear_frames(error.__traceback__)  # or a cycle would keep what was built
        return await self._large_graphs.run(partial(work, sys.maxsize), requester)

    async def off_loop(self, function: Callable[..., T], *args: Any) -> T:
        return await self._workers.run(lambda _: function(*args))

    async def compile(self, plan: Plan, requester: Requester) -> None:
        def prepare(cancellation: Cancellation) -> None:
            plan.prepare(self.backend, cancellation.check)

        if len(plan.steps) <= _INLINE_STEPS and not plan.has_loops:
            with suppress(NotCompiled):
                prepare(NEVER)
                return
        await self._compilers.run(prepare, requester)

    async def compile_aside(self, work: Callable[[Cancellation], None]) -> None:
        """For what no call is waiting for."""
        await self._compilers.run(work)

    def places_for(self, plan: Plan) -> int:
        """How many calls of it fill the cores."""
        return max(self._cores // _cores_of(plan), 1)

    def is_tiny(self, program: BoundProgram) -> bool:
        """Whether it runs on the event loop."""
        plan, tensors = program.plan, len(program.values) + len(program.fetch) + len(program.keep)
        is_short = plan.traffic_bytes <= _INLINE_TRAFFIC and len(plan.steps) <= _INLINE_STEPS
        is_small = tensors <= _INLINE_TENSORS and program.fetched_bytes <= SMALL_BYTES
        return self.backend.on_host and is_short and is_small

    def _is_brief(self, program: BoundProgram) -> bool:
        is_bounded = self.backend.on_host and program.plan.traffic_bytes <= _BRIEF_TRAFFIC
        return is_bounded and program.program.last_seconds <= _BRIEF_SECONDS

    async def run(
        self, program: BoundProgram, requester: Requester, is_alone: bool = False
    ) -> Outcome:
        """A call that `is_alone` on the server takes the event loop, if its last run was brief."""
        arrived = time.perf_counter()

        def timed(cancellation: Cancellation) -> Outcome:
            started = time.perf_counter()
            results = execute(self.backend, program, cancellation)
            paused = cancellation.paused_seconds
            program.program.last_seconds = seconds = time.perf_counter() - started - paused
            return Outcome(results, started - arrived + paused, seconds)

        outcome, is_tiny = None, self.is_tiny(program)
        if is_tiny or (is_alone and self._is_brief(program)):
            try:
                outcome = timed(NEVER)
            except NotCompiled:  # a factorisation loads some of its kernels as it goes
                program.program.last_seconds = math.inf
                if not is_tiny and program.arguments.donated():  # which may be written over by now
                    raise OverloadedError("a kernel must be loaded again") from None
        if outcome is None and _takes_turns(program):
            call = Cancellation()
            with self.turns.taking(requester.owner, _cores_of(program.plan), call):
                return await self._large_calls.run(timed, requester, call)
        outcome = outcome or await self._workers.run(timed, requester)
        self.turns.add_seconds(requester.owner, outcome.compute_seconds)
        return outcome

    def close(self) -> None:
        parsers = self._small_bodies, self._large_bodies, self._large_graphs
        for threads in (self._workers, self._large_calls, self._compilers, *parsers):
            threads.close()
