"""The server's background work goes on after a fault."""

import asyncio
import errno
from unittest.mock import AsyncMock, Mock

import pytest

from gradwire_service.api import upkeep


def test_tensors_still_expire_after_the_disk_has_failed_once():
    service = Mock()
    service.saved.refresh = AsyncMock(side_effect=[OSError(errno.ESTALE, "Stale handle"), None])
    service.store.expire = AsyncMock(side_effect=asyncio.CancelledError)
    service.store.upkeep_seconds = 0
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(upkeep._tend_store(service))
    service.store.expire.assert_awaited_once()
