"""Copies of a caller's NumPy arrays. One that has not changed since its last copy shares that."""

import functools
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A weak reference to each source's latest copy, by the source's id.
_latest: dict[int, weakref.ref[NDArray[Any]]] = {}
# If set, it gives what stands for a large array in place of a copy. A server holds weights so.
HOLD: ContextVar[Callable[[NDArray[Any]], NDArray[Any]] | None] = ContextVar(
    "gradwire.hold", default=None
)


def identical(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether two arrays are the same bit for bit, so that NaN equals NaN and -0 is not 0."""
    kinds = [(type(a), a.dtype, a.shape, getattr(a, "lod", None)) for a in (first, second)]
    if kinds[0] != kinds[1]:
        return False
    bits = f"u{min(first.itemsize, 8)}"  # the new axis lets any strides be viewed so
    first, second = (np.asarray(each)[..., None].view(bits) for each in (first, second))
    return np.array_equal(first, second)


def shared_copy(source: object, array: NDArray[Any]) -> NDArray[Any]:
    """A copy of `array`, which holds the values of `source`. Nothing may change the copy."""
    reference = _latest.get(id(source))
    latest = reference() if reference else None
    if latest is None or not identical(latest, array):
        latest = array.copy()
        # A WeakValueDictionary would run Python code in its callback, where a Ctrl-C is lost.
        _latest[id(source)] = weakref.ref(latest, functools.partial(_latest.pop, id(source)))
    return latest
