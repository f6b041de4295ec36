"""Handles to tensors that are kept on the server, and their release."""

import secrets
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgumentError
from ._symbolic import Symbolic
from ._tensors import TensorSpec

_IDS_PER_REQUEST = 100


class RemoteTensor(Symbolic):
    """A tensor in the server's memory. Ops, operators and indexing on it give another.

    The server frees it when the handle that `put` or an op gave is collected, when its client is
    closed, or when it has gone unused for too long.
    """

    def __init__(self, client: Any, id: str, spec: TensorSpec) -> None:
        self.client, self.id = client, id
        self.dtype, self.shape, self.ndim = spec.dtype, spec.shape, len(spec.shape)
        self.lod = [list(level) for level in spec.lod]
        self._lease: object = None

    def numpy(self) -> Any:
        """Fetch the values as an array. With an AsyncClient, await this."""
        return self.client._fetch(self)

    def delete(self) -> Any:
        """Free the tensor now. With an AsyncClient, await this."""
        return self.client._delete(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.numpy()
        if not isinstance(array, np.ndarray):
            array.close()
            raise InvalidArgumentError(
                "an AsyncClient's tensor is read with `await tensor.numpy()`"
            )
        return np.asarray(array, dtype)

    def __float__(self) -> float:
        return float(self.__array__().item())

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __repr__(self) -> str:
        return f"RemoteTensor(dtype={self.dtype}, shape={self.shape})"


class _Lease:
    """While this lives, so does its tensor."""


class Keeper:
    """The tensors that one client has made. `wake` is called when one is dropped."""

    def __init__(self, session: str | None, wake: Callable[[], object]) -> None:
        self.session = session or secrets.token_urlsafe(12)
        if not (self.session.isascii() and self.session.isprintable()):
            raise InvalidArgumentError("session must be printable ASCII", "session")
        self._wake = wake
        self._owned: dict[str, weakref.finalize[[str], _Lease]] = {}
        self.dropped: deque[str] = deque()

    def own(self, tensor: RemoteTensor) -> RemoteTensor:
        tensor._lease = lease = _Lease()
        self._owned[tensor.id] = weakref.finalize(lease, self._drop, tensor.id)
        return tensor

    def _drop(self, id: str) -> None:
        # A finaliser may interrupt a request that holds the pool's lock, so it only queues.
        self._owned.pop(id, None)
        self.dropped.append(id)
        self._wake()

    def drop_all(self) -> None:
        for finaliser in list(self._owned.copy().values()):
            finaliser()

    def batches(self) -> Iterator[str]:
        """The dropped ids, joined as the route takes them. One caller at a time."""
        while count := min(len(self.dropped), _IDS_PER_REQUEST):
            yield ",".join([self.dropped.popleft() for _ in range(count)])
