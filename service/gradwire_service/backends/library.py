"""The kernels that NumPy and CuPy already have, written once for both."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradwire._errors import InvalidArgumentError

from .array import Array


def host_view(array: Array) -> Any:
    """A NumPy view of an array whose address is the host's."""
    interface = {"version": 3, "data": (array.address, False), "typestr": array.dtype.str}
    layout = {"shape": array.shape, "strides": array.byte_strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface | layout, owner=array.memory))


@dataclass(frozen=True)
class Library:
    module: Any  # numpy or cupy
    wrap: Callable[[Array], Any]

    def matmul(self, x: Array, y: Array, out: Array) -> None:
        with np.errstate(all="ignore"):
            self.module.matmul(self.wrap(x), self.wrap(y), out=self.wrap(out))

    def _checked(self, indices: Array, size: int) -> Any:
        flat = self.wrap(indices.reshape((indices.size,)))
        for end in (int(flat.min()), int(flat.max())):
            if not -size <= end < size:
                detail = f"indices contains {end}, which is outside an axis of size {size}"
                raise InvalidArgumentError(detail, "indices")
        return flat.astype(np.int64, copy=False)

    def take(self, x: Array, indices: Array, out: Array) -> None:
        """out[:, k, :] = x[:, indices[k], :], on the elements' bits."""
        chosen = self._checked(indices, x.shape[1])
        bits = x.dtype if x.dtype.itemsize > 8 else np.dtype(f"u{x.dtype.itemsize}")
        source, target = (self.wrap(each._replace(dtype=bits)) for each in (x, out))
        self.module.take(source, chosen, axis=1, out=target)

    def add_at(self, x: Array, indices: Array, out: Array) -> None:
        """out[:, indices[k], :] += x[:, k, :], in float64."""
        chosen = self._checked(indices, out.shape[1])
        source, target = self.wrap(x), self.wrap(out)
        with np.errstate(all="ignore"):
            if x.size == indices.size:  # NumPy is many times faster on one axis
                self.module.add.at(target.ravel(), chosen, source.ravel())
            else:
                self.module.add.at(target, (slice(None), chosen), source)
