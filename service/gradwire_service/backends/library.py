"""The kernels that belong to no family, and what their implementations share."""

from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from gradwire._core import InvalidArgumentError

from .array import Array


class Library(Protocol):
    def matmul(self, x: Array, y: Array, out: Array) -> None:
        """Batched as in NumPy. Either of x and y may be a transposed view."""

    def take(self, x: Array, indices: Array, out: Array) -> None:
        """out[:, k, :] = x[:, indices[k], :], on the elements' bits."""

    def add_at(self, x: Array, indices: Array, out: Array) -> None:
        """out[:, indices[k], :] += x[:, k, :], in float64, into an `out` of zeros."""


def host_view(array: Array) -> Any:
    """A NumPy view of an array whose address is the host's."""
    interface = {"version": 3, "data": (array.address, False), "typestr": array.dtype.str}
    layout = {"shape": array.shape, "strides": array.byte_strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface | layout, owner=array.memory))


def outside_axis(index: int, size: int) -> InvalidArgumentError:
    detail = f"indices contains {index}, which is outside an axis of size {size}"
    return InvalidArgumentError(detail, "indices")
