"""The deadline of a transfer, so that a caller who stalls or trickles gives its memory back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from gradwire._core import RequestTimeoutError

from ...settings import Settings

_SLACK_SECONDS = 0.01


class RateDeadline:
    """Time runs out `stall_seconds` after a transfer stops, or falls that far behind the rate."""

    def __init__(self, settings: Settings) -> None:
        self._grace, self._rate = settings.stall_seconds, settings.min_bytes_per_second
        self._now = asyncio.get_running_loop().time
        self.due, self._total = self._now() + self._grace, 0
        self._timeout: asyncio.Timeout | None = None

    def reached(self, total: int) -> None:
        """So many bytes have been moved in all."""
        earned, self._total = (total - self._total) / self._rate, total
        self.due, timeout = min(self.due + earned, self._now() + self._grace), self._timeout
        # Setting the timer again takes longer than a small piece does.
        if timeout and self.due - (timeout.when() or 0) > _SLACK_SECONDS and not timeout.expired():
            timeout.reschedule(self.due)

    @asynccontextmanager
    async def enforced(self) -> AsyncIterator[Self]:
        try:
            async with asyncio.timeout_at(self.due) as self._timeout:
                yield self
        except TimeoutError:
            raise RequestTimeoutError(
                f"the transfer stopped for {self._grace:g} s (GRADWIRE_STALL_SECONDS) or stayed "
                f"under {self._rate:d} bytes a second (GRADWIRE_MIN_BYTES_PER_SECOND)"
            ) from None
