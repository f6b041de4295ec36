"""Handles to tensors that are kept on the server."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgumentError
from ._symbolic import Symbolic
from ._tensors import TensorSpec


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
