"""Threads that callers take in turn. Work stops when its caller leaves, or its time is up."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from gradwire._core import OverloadedError, TimeLimitError

from ...backends.cancellation import Cancellation, Cancelled

T = TypeVar("T")

# Most work ends sooner than this, and is spared the cost of being watched.
_UNWATCHED_SECONDS = 0.05
_LEAST_WAIT = 0.01


class Requester(Protocol):
    @property
    def owner(self) -> str:
        """The caller's name."""

    async def gone(self) -> None:
        """Wait until the call is no longer wanted, and then raise."""


class _Job(Generic[T]):
    def __init__(self, work: Callable[[Cancellation], T], cancellation: Cancellation) -> None:
        self.work: Callable[[Cancellation], T] | None = work
        self.cancellation = cancellation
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
    """A job waits at most `queue_seconds` for a thread, and may then run for `run_seconds`."""

    def __init__(self, count: int, name: str, queue_seconds: float, run_seconds: float) -> None:
        self._threads = ThreadPoolExecutor(count, name)
        self._queue_seconds, self._run_seconds = queue_seconds, run_seconds
        # By caller, in the order of their turns.
        self._waiting: dict[str, deque[tuple[_Job[Any], Future[Any]]]] = {}
        self._lock = threading.Lock()

    def _run_next(self) -> None:
        """The pool runs this once for each job."""
        with self._lock:
            jobs = self._waiting.pop(owner := next(iter(self._waiting)))
            job, future = jobs.popleft()
            if jobs:
                self._waiting[owner] = jobs
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job.run())
            except BaseException as error:
                future.set_exception(error)
                del job, future  # or the error's traceback would be in a cycle with them

    async def run(
        self,
        work: Callable[[Cancellation], T],
        requester: Requester | None = None,
        cancellation: Cancellation | None = None,
    ) -> T:
        """With no `requester`, the work is the server's own, and has no deadlines."""
        job, loop = _Job(work, cancellation or Cancellation()), asyncio.get_running_loop()
        future, owner = Future[T](), requester.owner if requester else ""
        with self._lock:
            self._waiting.setdefault(owner, deque()).append((job, future))
        try:
            self._threads.submit(self._run_next)
        except RuntimeError as error:  # there is no room for another thread's stack
            job.end()
            raise MemoryError from error

        def watch() -> None:
            if requester:
                job.watcher = loop.create_task(self._watch(job, future, requester))

        timer = loop.call_later(min(_UNWATCHED_SECONDS, self._run_seconds), watch)
        try:
            return await asyncio.wrap_future(future)
        except (Cancelled, asyncio.CancelledError) as error:
            raise job.stopped_by or error from None
        finally:
            timer.cancel()
            job.end()

    async def _watch(self, job: _Job[T], future: Future[T], requester: Requester) -> None:
        try:
            while (seconds := self._seconds_left(job)) > 0:
                with suppress(TimeoutError):
                    # A paused job's time stands still, however little of it is left.
                    async with asyncio.timeout(min(max(seconds, _LEAST_WAIT), self._run_seconds)):
                        await requester.gone()
            job.stopped_by = self._lateness(job)
        except Exception as error:
            job.stopped_by = error.with_traceback(None)  # which would be a cycle with the job
        job.cancellation.cancel()
        future.cancel()  # if it has no thread yet

    def _seconds_left(self, job: _Job[T]) -> float:
        if job.started is None:
            return job.submitted + self._queue_seconds - time.monotonic()
        return job.started + job.cancellation.paused_seconds + self._run_seconds - time.monotonic()

    def _lateness(self, job: _Job[T]) -> Exception:
        if job.started is None:
            seconds = f"{self._queue_seconds:g} s (GRADWIRE_QUEUE_SECONDS)"
            return OverloadedError(f"the server found no thread for the call in {seconds}")
        return TimeLimitError(
            f"the program ran past {self._run_seconds:g} s (GRADWIRE_RUN_SECONDS)"
        )

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
