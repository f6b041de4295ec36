"""The threads that programs run on, and what a program needs before it may."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..backends import Backend
from ..backends.cache import NotCompiled
from ..backends.cancellation import NEVER, Cancellation
from .admission import LARGE_CALLS, SMALL_BYTES
from .execution import Results, execute
from .plan import TINY_BYTES, Program
from .workers import Gone, Workers

T = TypeVar("T")

# Up to here, and to TINY_BYTES, a program takes too little time to be worth a thread.
_INLINE_STEPS = 200


class Outcome(NamedTuple):
    results: Results
    queue_seconds: float
    compute_seconds: float


class Needs(NamedTuple):
    """Bytes of host memory for two purposes, and of device memory for all."""

    replies: int
    scratch: int
    device: int
    large: bool


class Engine:
    def __init__(self, backend: Backend, queue_seconds: float, run_seconds: float) -> None:
        self.backend, seconds = backend, (queue_seconds, run_seconds)
        # Large calls are admitted a few at a time, so the other workers are there for small ones.
        self._workers = Workers(LARGE_CALLS + 8, "gradwire-call", *seconds)
        # Parsers hold the GIL and briefly take many times their input, so one runs at a time.
        self._converter = Workers(1, "gradwire-convert", *seconds)

    def needs(self, program: Program) -> Needs:
        replies = program.fetched_bytes
        large = max(program.traffic_bytes, replies) > SMALL_BYTES
        if self.backend.on_host:
            return Needs(replies, max(program.peak_bytes - replies, 0), 0, large)
        return Needs(replies, 0, program.input_bytes + program.peak_bytes, large)

    async def convert(self, function: Callable[[], T]) -> T:
        return await self._converter.run(lambda _: function())

    async def off_loop(self, function: Callable[..., T], *args: Any) -> T:
        return await self._workers.run(lambda _: function(*args))

    async def run(self, program: Program, gone: Gone | None = None) -> Outcome:
        arrived = time.perf_counter()

        def timed(cancellation: Cancellation) -> Outcome:
            started = time.perf_counter()
            results = execute(self.backend, program, cancellation)
            return Outcome(results, started - arrived, time.perf_counter() - started)

        tiny = program.traffic_bytes <= TINY_BYTES and len(program.steps) <= _INLINE_STEPS
        if self.backend.on_host and tiny:
            try:
                return timed(NEVER)
            except NotCompiled:
                pass
        return await self._workers.run(timed, gone)

    def close(self) -> None:
        for threads in (self._workers, self._converter):
            threads.close()
