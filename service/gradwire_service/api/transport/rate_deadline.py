"""The deadline of a transfer, so that a caller who stalls or trickles gives its memory back."""

import asyncio
from typing import Any, Self

from gradwire._core import RequestTimeoutError

from ...settings import Settings


class RateDeadline:
    """Time runs out `stall_seconds` after a transfer stops, or falls that far behind the rate."""

    def __init__(self, settings: Settings) -> None:
        self._grace, self._rate = settings.stall_seconds, settings.min_bytes_per_second
        self._now = asyncio.get_running_loop().time
        self._timeout = asyncio.timeout(self._grace)

    def moved(self, size: int) -> None:
        if not self._timeout.expired():
            earned = (self._timeout.when() or 0) + size / self._rate
            self._timeout.reschedule(min(earned, self._now() + self._grace))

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
