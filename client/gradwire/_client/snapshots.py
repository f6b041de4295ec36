"""Copies of a call's arguments, in case the caller changes them before the call is sent."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._array.array import Array
from .._array.copies import shared_copy
from .._calls.arguments import OpCall
from .._core.dtypes import DTYPES, name_of
from .._core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from .._core.tensors import BareArray, LoDTensor, as_array, is_bare


def snapshot(value: Any) -> Any:
    """Copy a tensor. An invalid one is returned as it is, and raises when the call is encoded."""
    if isinstance(value, Array):
        return value.copy()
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
    return shared_copy(value, array)


def snapshot_call(op_call: OpCall) -> OpCall:
    """The call with copies of the tensors whose data it sends."""
    unread = op_call.shape_only
    tensors = {name: x if name in unread else snapshot(x) for name, x in op_call.tensors.items()}
    return replace(op_call, tensors=tensors)


def snapshot_tree(value: Any) -> Any:
    """Copy nested dicts and lists, without turning the lists into arrays."""
    if type(value) in (int, bool, str, float):
        return value
    if isinstance(value, Mapping):
        return {key: snapshot_tree(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [snapshot_tree(item) for item in value]
    return snapshot(value) if hasattr(value, "__array__") else value
