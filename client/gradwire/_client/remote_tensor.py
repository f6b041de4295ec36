"""Handles to tensors that are kept on the server."""

import copy
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .._core.errors import InvalidArgumentError, TracingError
from .._core.tensors import TensorSpec
from .tracing import TRACING, SymbolicTensor


class RemoteTensor(SymbolicTensor):
    """A tensor in the server's memory. Ops, operators and indexing on it give another.

    The server frees it when the handle that `put` or an op gave is collected, when its client is
    closed, or when the process that made it exits.
    """

    def __init__(self, client: Any, id: str, spec: TensorSpec) -> None:
        self.client, self.id = client, id
        self.dtype, self.shape, self.ndim = spec.dtype, spec.shape, len(spec.shape)
        self.lod = [list(level) for level in spec.lod]
        self._lease: object = None  # if set, the tensor is freed once this is collected

    def numpy(self) -> Any:
        """Fetch the values as an array. With an AsyncClient, await this."""
        return self.client._fetch(self)

    def delete(self) -> Any:
        """Free the tensor now. With an AsyncClient, await this."""
        return self.client._delete(self)

    def _snapshot(self) -> "RemoteTensor":
        return copy.copy(self)  # an in-place method may point this handle at another tensor

    def _raise_no_values(self) -> NoReturn:
        raise TracingError(
            "a RemoteTensor's values are on the server, so you cannot compare it or apply a NumPy "
            "ufunc to it, nor in a traced function branch on it or hand it to NumPy. Use "
            "gradwire.ops, or download the values with .numpy()"
        )

    def _require_values(self) -> None:
        if TRACING.get():
            self._raise_no_values()

    def __eq__(self, other: object) -> bool:
        """Two handles are compared by identity, so that a list of them can be searched."""
        return self is other if isinstance(other, RemoteTensor) else super().__eq__(other)

    __hash__ = SymbolicTensor.__hash__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        self._require_values()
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
