"""Which client computes an array."""

import functools
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from .._client.async_client import AsyncClient
from .._client.sync_client import Client
from .._core.errors import InvalidArgumentError, brief

D = TypeVar("D", Client, AsyncClient)

DEFAULT: ContextVar[Any] = ContextVar("gradwire.default_device", default=None)
# The clients of arrays that have been pickled, by their URL and session.
_pickled: weakref.WeakValueDictionary[tuple[str, str], Any] = weakref.WeakValueDictionary()


def checked(device: Any) -> Any:
    if device is not None and not isinstance(device, Client | AsyncClient):
        detail = f"device is {brief(device)}; expected a gradwire.Client or an AsyncClient"
        raise InvalidArgumentError(detail, "device")
    return device


@contextmanager
def default_device(device: D) -> Iterator[D]:
    """Within the block, arrays that meet no other device are computed by this client.

    Example:
        with gradwire.default_device(remote):
            print(xp.sum(xp.ones(3)))
    """
    token = DEFAULT.set(checked(device))
    try:
        yield device
    finally:
        DEFAULT.reset(token)


def common_device(devices: Iterable[Any]) -> Any:
    found = None
    for device in devices:
        if found is None:
            found = device
        elif device is not None and device is not found and device.url != found.url:
            detail = f"one array is on {found.url} and another on {device.url}"
            raise InvalidArgumentError(f"{detail}; move one with .to_device()", "device")
    return found


@functools.cache
def _shared_client(url: str | None, api_key: str | None, session: str | None = None) -> Client:
    return Client(url, api_key=api_key, session=session)


def fallback_device(remembered: Any) -> Any:
    """For an array with no device, which was made while `remembered` was the default."""
    if found := DEFAULT.get() or remembered:
        return found
    return _shared_client(os.environ.get("GRADWIRE_URL"), os.environ.get("GRADWIRE_API_KEY"))


def address_of(device: Any) -> tuple[str, str]:
    """What a pickle says of a client. It has no API key."""
    _pickled[device.url, device.session] = device
    return device.url, device.session


def device_at(url: str, session: str) -> Any:
    """The same client, if this process or its parent has it. Else one with GRADWIRE_API_KEY."""
    known = _pickled.get((url, session))
    return known or _shared_client(url, os.environ.get("GRADWIRE_API_KEY"), session)
