"""Threads whose work stops when its caller leaves, or its time is up."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeAlias, TypeVar

from gradwire._core import OverloadedError, TimeLimitError

from ...backends.cancellation import Cancellation, Cancelled

T = TypeVar("T")
# Waits until the caller has left, and then raises.
Gone: TypeAlias = Callable[[], Awaitable[object]]

# Most work ends sooner than this, and is spared the cost of being watched.
_UNWATCHED_SECONDS = 0.05


class _Job(Generic[T]):
    def __init__(self, work: Callable[[Cancellation], T]) -> None:
        self.work: Callable[[Cancellation], T] | None = work
        self.cancellation = Cancellation()
        self.submitted = time.monotonic()
        self.started: float | None = None
        self.watcher: asyncio.Task[None] | None = None
        self.stopped_by: BaseException | None = None

    def run(self) -> T:
        self.started, work = time.monotonic(), self.work
        if work is None:
            raise Cancelled
        return work(self.cancellation)

    def end(self) -> None:
        """A job that is still in the pool's queue must not keep its call's memory there."""
        self.work = None
        self.cancellation.cancel()
        if self.watcher:
            self.watcher.cancel()
            self.watcher = None  # or the two would be a cycle that holds the result


class Workers:
    """A job waits at most `queue_seconds` for a thread, and is cancelled `run_seconds` later."""

    def __init__(self, count: int, name: str, queue_seconds: float, run_seconds: float) -> None:
        self._threads = ThreadPoolExecutor(count, name)
        self._queue_seconds, self._run_seconds = queue_seconds, run_seconds

    async def run(self, work: Callable[[Cancellation], T], gone: Gone | None = None) -> T:
        """With no `gone`, the work is the server's own, and has no deadlines."""
        job, loop = _Job(work), asyncio.get_running_loop()
        try:
            future = self._threads.submit(job.run)
        except RuntimeError as error:  # there is no room for another thread's stack
            job.end()
            raise MemoryError from error

        def watch() -> None:
            if gone:
                job.watcher = loop.create_task(self._watch(job, future, gone))

        timer = loop.call_later(min(_UNWATCHED_SECONDS, self._run_seconds), watch)
        try:
            return await asyncio.wrap_future(future)
        except (Cancelled, asyncio.CancelledError) as error:
            raise job.stopped_by or error from None
        finally:
            timer.cancel()
            job.end()

    async def _watch(self, job: _Job[T], future: Future[T], gone: Gone) -> None:
        try:
            while (seconds := self._seconds_left(job)) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(seconds, self._run_seconds)):
                        await gone()
            job.stopped_by = self._lateness(job)
        except Exception as error:
            job.stopped_by = error.with_traceback(None)  # which would be a cycle with the job
        job.cancellation.cancel()
        future.cancel()  # if it has no thread yet

    def _seconds_left(self, job: _Job[T]) -> float:
        if job.started is None:
            return job.submitted + self._queue_seconds - time.monotonic()
        return job.started + self._run_seconds - time.monotonic()

    def _lateness(self, job: _Job[T]) -> Exception:
        if job.started is None:
            seconds = f"{self._queue_seconds:g} s (GRADWIRE_QUEUE_SECONDS)"
            return OverloadedError(f"the server found no thread for the call in {seconds}")
        return TimeLimitError(
            f"the program ran past {self._run_seconds:g} s (GRADWIRE_RUN_SECONDS)"
        )

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
