"""Threads that callers take in turn. Work stops when its caller leaves, or its time is up."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from gradwire._core import TimeLimitError

from ...backends.cancellation import Cancellation
from .waiting import found_no, until

T = TypeVar("T")

# Most work ends sooner than this, and is spared the cost of being watched.
_UNWATCHED_SECONDS = 0.05
_LEAST_WAIT = 0.01


class Requester(Protocol):
    owner: str  # the caller's name

    async def gone(self) -> None:
        """Wait until the call is no longer wanted, and then raise."""


class _Job(Future[Any]):
    def __init__(self, work: Callable[[Cancellation], Any], cancellation: Cancellation) -> None:
        super().__init__()
        self.work, self.cancellation = work, cancellation
        self.submitted, self.started = time.monotonic(), 0.0

    def stop(self) -> None:
        self.cancellation.cancel()
        if self.cancel():  # it stays in the queue, where it must not keep its call's memory
            self.work = lambda _: None


class Workers:
    """A job waits at most `queue_seconds` for a thread, and may then run for `run_seconds`."""

    def __init__(self, count: int, name: str, queue_seconds: float, run_seconds: float) -> None:
        self._threads = ThreadPoolExecutor(count, name)
        self._queue_seconds, self._run_seconds = queue_seconds, run_seconds
        self._waiting: dict[str, deque[_Job]] = {}  # by caller, in the order of their turns
        self._lock = threading.Lock()

    def _run_next(self) -> None:
        """The pool runs this once for each job."""
        with self._lock:
            jobs = self._waiting.pop(owner := next(iter(self._waiting)))
            job = jobs.popleft()
            if jobs:
                self._waiting[owner] = jobs
        if job.set_running_or_notify_cancel():
            job.started = time.monotonic()
            try:
                job.set_result(job.work(job.cancellation))
            except BaseException as error:
                job.set_exception(error)
                del job  # or the error's traceback would be in a cycle with it

    async def run(
        self,
        work: Callable[[Cancellation], T],
        requester: Requester | None = None,
        cancellation: Cancellation | None = None,
    ) -> T:
        """With no `requester`, the work is the server's own, and has no deadlines."""
        job = _Job(work, cancellation or Cancellation())
        outcome: asyncio.Future[T] = asyncio.wrap_future(job)
        with self._lock:
            self._waiting.setdefault(requester.owner if requester else "", deque()).append(job)
        try:
            try:
                self._threads.submit(self._run_next)
            except RuntimeError as error:  # there is no room for another thread's stack
                raise MemoryError from error
            await until(outcome, min(_UNWATCHED_SECONDS, self._run_seconds))
            while requester and not outcome.done():
                await until(outcome, self._seconds_left(job), requester.gone)
            await until(outcome)
        except Exception:
            job.stop()
            await asyncio.gather(outcome, return_exceptions=True)  # it holds memory until it ends
            raise
        finally:
            job.stop()
            outcome.cancel()
        return outcome.result()

    def _seconds_left(self, job: _Job) -> float:
        """How long to wait before asking again. Raises if its time is up."""
        if not job.started:
            if (left := job.submitted + self._queue_seconds - time.monotonic()) <= 0:
                raise found_no("thread", self._queue_seconds)
            return min(left, self._run_seconds)
        left = job.started + job.cancellation.paused_seconds + self._run_seconds - time.monotonic()
        if left <= 0:
            limit = f"{self._run_seconds:g} s (GRADWIRE_RUN_SECONDS)"
            raise TimeLimitError(f"the program ran past {limit}")
        return max(left, _LEAST_WAIT)  # a paused job's time stands still, however little is left

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
