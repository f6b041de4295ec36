"""Which client computes an array."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, TypeVar

from .._core.errors import InvalidArgumentError, brief


class Device:
    """The base of both clients. Arrays use a client's `url`, `session`, `put` and `_send`."""

    # Makes the client for arrays that have none. The package sets it, since clients import arrays.
    _connect: ClassVar[Callable[..., Any]]
    _is_async = False


D = TypeVar("D", bound=Device)

DEFAULT: ContextVar[Any] = ContextVar("gradwire.default_device", default=None)


def checked(device: Any) -> Any:
    if device is not None and not isinstance(device, Device):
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
def _shared_client(url: str | None, api_key: str | None) -> Any:
    return Device._connect(url, api_key=api_key)


def fallback_device(remembered: Any) -> Any:
    """For an array with no device, which was made while `remembered` was the default."""
    if found := DEFAULT.get() or remembered:
        return found
    return _shared_client(os.environ.get("GRADWIRE_URL"), os.environ.get("GRADWIRE_API_KEY"))
