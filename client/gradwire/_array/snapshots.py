"""Copies of a caller's values, for a call that is sent some time after it is written."""

import functools
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.dtypes import DTYPES, name_of
from .._core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from .._core.tensors import BareArray, LoDTensor, as_array, is_bare

# Each value's latest snapshot, by the value's id, for as long as something else holds it.
_latest: dict[int, weakref.ref[NDArray[Any]]] = {}


def _same(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Bit for bit, so that NaN equals NaN and -0 is not 0."""
    kinds = [(type(a), a.dtype, a.shape, getattr(a, "lod", None)) for a in (first, second)]
    if kinds[0] != kinds[1]:
        return False
    bits = f"u{min(first.itemsize, 8)}"
    return np.array_equal(np.ravel(first).view(bits), np.ravel(second).view(bits))


def snapshot(value: Any) -> Any:
    """A tensor as it is now. An unchanged one gives the same object again, and so is sent once.

    What is not a valid tensor is given back, to be refused when the call is encoded.
    """
    if hasattr(type(value), "_snapshot"):  # a remote or traced tensor
        return value._snapshot()
    if value is None or isinstance(value, int | float | complex | np.generic):
        return value
    try:
        array = as_array(value, "x")
    except (InvalidArgumentError, InvalidDTypeError, InvalidShapeError):
        return value
    if name_of(array.dtype) not in DTYPES:
        return value
    if isinstance(value, LoDTensor):
        array = LoDTensor(array, value.lod)  # which copies the offsets
    elif is_bare(value):
        array = array.view(BareArray)
    reference = _latest.get(id(value))
    latest = reference() if reference else None
    if latest is None or not _same(latest, array):
        latest = array.copy()
        # Not a WeakValueDictionary, whose callback is Python code and so can swallow a Ctrl-C.
        _latest[id(value)] = weakref.ref(latest, functools.partial(_latest.pop, id(value)))
    return latest


def snapshot_tree(value: Any) -> Any:
    """For attributes, and other values in which a list must stay a list."""
    if isinstance(value, Mapping):
        return {key: snapshot_tree(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [snapshot_tree(item) for item in value]
    return snapshot(value) if hasattr(value, "__array__") else value
