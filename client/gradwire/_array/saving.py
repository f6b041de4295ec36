"""Saving arrays under names on a server, and loading them."""

from contextlib import suppress
from typing import Any

from .._calls import routes, saved
from .._core import StoreFullError, TooLargeError, bytes_of
from .._http.call import Work
from . import pieces
from .array import Array
from .evaluation import check_concrete, evaluate, read, reading
from .values import Value


def _save_host_array(client: Any, name: str, x: Any, caller: str | None) -> Work[None]:
    tensor = routes.to_tensor(x)
    try:
        yield saved.save(name, tensor, caller)
        return
    except TooLargeError:
        if bytes_of(tensor.spec) <= pieces.LEAST_BYTES:
            raise
    yield saved.save(name, (yield from pieces.upload_in_pieces(client, tensor)), caller)


def _save_value(client: Any, name: str, value: Value) -> Work[None]:
    with suppress(StoreFullError):  # it may still fit in place of the name's old value
        yield from evaluate(client, [value])
    if value.kept and value.data is None:
        yield saved.save(name, value.kept)
    else:
        data = (yield from reading(client, value)) if value.data is None else value.host_array()
        yield from _save_host_array(client, name, data, None)


def save(client: Any, name: str, x: Any, caller: str | None = None) -> Work[None]:
    """`caller` is for an admin who saves a NumPy array as another caller's."""
    saved.check_name(name)
    if not isinstance(x, Array):
        return _save_host_array(client, name, x, caller)
    check_concrete([value := x._value])
    if value.device is not None and value.device.url != client.url:
        return _save_host_array(client, name, read(value), None)
    return _save_value(client, name, value)


def refer_to(client: Any, name: str) -> Work[Array]:
    """An array that takes no room on the server, and lasts only until its name is changed."""
    return Array._of_kept((yield saved.version(client, name)))


def load(client: Any, name: str) -> Work[Array]:
    saved.check_name(name)
    with suppress(StoreFullError):
        return Array._of_kept((yield routes.put(client, {"name": name})))
    return (yield from refer_to(client, name))
