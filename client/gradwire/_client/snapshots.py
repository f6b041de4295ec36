"""Copies of a call's arguments, in case the caller changes them before the call is sent."""

import functools
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.dtypes import DTYPES, name_of
from .._core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from .._core.tensors import BareArray, LoDTensor, as_array, is_bare

# A weak reference to each value's latest snapshot, by the value's id.
_latest: dict[int, weakref.ref[NDArray[Any]]] = {}


def identical(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether two arrays are the same bit for bit, so that NaN equals NaN and -0 is not 0."""
    kinds = [(type(a), a.dtype, a.shape, getattr(a, "lod", None)) for a in (first, second)]
    if kinds[0] != kinds[1]:
        return False
    bits = f"u{min(first.itemsize, 8)}"
    return np.array_equal(np.ravel(first).view(bits), np.ravel(second).view(bits))


def snapshot(value: Any) -> Any:
    """Copy a tensor. If it has not changed since its last snapshot, that one is reused.

    An invalid tensor is returned as it is, and raises its error when the call is encoded.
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
        array = LoDTensor(array, value.lod)  # this copies the offsets
    elif is_bare(value):
        array = array.view(BareArray)
    reference = _latest.get(id(value))
    latest = reference() if reference else None
    if latest is None or not identical(latest, array):
        latest = array.copy()
        # A WeakValueDictionary would run Python code in its callback, where a Ctrl-C is lost.
        _latest[id(value)] = weakref.ref(latest, functools.partial(_latest.pop, id(value)))
    return latest


def snapshot_tree(value: Any) -> Any:
    """Copy nested dicts and lists, such as attributes, without turning the lists into arrays."""
    if type(value) in (int, bool, str, float):
        return value
    if isinstance(value, Mapping):
        return {key: snapshot_tree(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [snapshot_tree(item) for item in value]
    return snapshot(value) if hasattr(value, "__array__") else value
