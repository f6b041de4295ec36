"""Whether the server is fit to serve, as it starts, fails or stops."""

import logging
import math
import threading
import time

from gradwire._core import UnavailableError

from ..settings import Settings

# After a failure, how long probes and callers are still told of it.
_LAST_WORDS_SECONDS = 2

logger = logging.getLogger("gradwire")


class Health:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.in_flight = 0
        self.starting: str | None = "starting"  # what start-up is doing, until it has ended
        self.takes_calls = threading.Event()
        self.failure: str | None = None
        self.is_stopping = False
        self._serves_until = math.inf

    @property
    def not_ready(self) -> str | None:
        stopping = "the server is stopping" if self.is_stopping else None
        return self.failure or stopping or self.starting

    def check_healthy(self) -> None:
        if self.failure:
            raise UnavailableError(self.failure)

    def check_ready(self) -> None:
        if reason := self.not_ready:
            raise UnavailableError(reason)

    def check_serving(self) -> None:
        drained = self.is_stopping and time.monotonic() >= self._serves_until
        if drained or not self.takes_calls.is_set():
            self.check_ready()

    def stop(self, drain: bool = False) -> None:
        """Report not ready, and take no new calls. A drain first gives gateways time to notice."""
        seconds = self._settings.drain_seconds if drain else 0
        self._serves_until = min(self._serves_until, time.monotonic() + seconds)
        self.is_stopping = True

    def fail(self, reason: str) -> None:
        """Only a restart can help."""
        if self.failure is None:
            logger.exception(reason)
            self.failure = reason
            self.stop()

    @property
    def has_stopped(self) -> bool:
        if (waited := time.monotonic() - self._serves_until) < 0:
            return False
        if self.failure:
            return waited > _LAST_WORDS_SECONDS
        return not self.in_flight or waited > self._settings.shutdown_seconds
