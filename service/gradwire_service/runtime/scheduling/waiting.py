"""How a call waits for anything: until a deadline, and only while it is wanted."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from gradwire._core import OverloadedError

# Waits until a call is no longer wanted, and then raises.
Gone: TypeAlias = Callable[[], Awaitable[object]]


async def until(
    event: asyncio.Future[Any], seconds: float | None = None, gone: Gone | None = None
) -> None:
    """Returns once `event` is done or the time is up, unless `gone` raises first."""
    if event.done():
        return
    watch = [asyncio.ensure_future(gone())] if gone else []
    try:
        await asyncio.wait([event, *watch], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        ended = [task for task in watch if not task.cancel()]
    for task in ended:
        task.result()


def found_no(what: str, seconds: float) -> Exception:
    limit = f"{seconds:g} s (GRADWIRE_QUEUE_SECONDS)"
    return OverloadedError(f"the server found no {what} for the call in {limit}")
