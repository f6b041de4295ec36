"""The deadline of a transfer, so that a caller who stalls or trickles gives its memory back."""

import asyncio
from typing import Any, Self

from gradwire._core import RequestTimeoutError

from ...settings import Settings

_SLACK_SECONDS = 0.01


class RateDeadline:
    """Time runs out `stall_seconds` after a transfer stops, or falls that far behind the rate."""

    def __init__(self, settings: Settings) -> None:
        self._grace, self._rate = settings.stall_seconds, settings.min_bytes_per_second
        self._now = asyncio.get_running_loop().time
        self._due = self._now() + self._grace
        self._timeout = asyncio.timeout_at(self._due)

    def moved(self, size: int) -> None:
        self._due = min(self._due + size / self._rate, self._now() + self._grace)
        # Setting the timer again takes longer than a small piece does.
        if self._due - (self._timeout.when() or 0) > _SLACK_SECONDS and not self._timeout.expired():
            self._timeout.reschedule(self._due)

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        try:
            await self._timeout.__aexit__(*exception)
        except TimeoutError:
            raise RequestTimeoutError(
                f"the transfer stopped for {self._grace:g} s (GRADWIRE_STALL_SECONDS) or stayed "
                f"under {self._rate:d} bytes a second (GRADWIRE_MIN_BYTES_PER_SECOND)"
            ) from None
