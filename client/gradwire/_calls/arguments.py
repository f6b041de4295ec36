"""A caller's tensors and attributes, as a request's fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.attributes import DTYPE
from .._core.dtypes import DTYPES, INT64, DType, name_of
from .._core.errors import InvalidArgumentError, InvalidDTypeError, brief
from .._core.lists import MAX_RANK
from .._core.ops import OPS
from .._core.tensors import LoD, LoDTensor, Tensor, TensorSpec, as_array, is_bare

_LONGEST_LIST = 100_000
_SIMPLE = (bool, str, float, type(None))


@dataclass(eq=False, slots=True)
class OpCall:
    """An op and its arguments. A tensor that is None is left out."""

    op: str
    tensors: Mapping[str, Any]
    attributes: Mapping[str, Any]
    outputs: Sequence[str] = ("out",)  # none if only the server knows them
    shape_only: Sequence[str] = ()  # the tensors whose data the op does not read
    target: Any = None  # the x that an in-place method overwrites


def lod_of(x: Any) -> LoD:
    return tuple(map(tuple, x.lod)) if isinstance(x, LoDTensor) else ()


def dtype_name(dtype: Any, field: str = "dtype") -> str:
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        raise InvalidDTypeError(f"{field}: {brief(dtype)} is not a dtype", field) from None


def of_method(name: str, given: Mapping[str, Any], in_place: bool) -> OpCall:
    """From a method's parameters. Attributes at their defaults are left for an alias to set."""
    op = OPS[name]
    tensors, unread = {}, []
    for each in op.inputs:
        tensors[each.name] = given[each.name]
        if each.shape_only or (each.unless and given[each.unless] is not None):
            unread.append(each.name)
    chosen = {
        each.name: dtype_name(value) if each.type is DTYPE else value
        for each in op.attributes
        if (value := given[each.name]) is not each.default
    }
    target = given["x"] if in_place else None
    return OpCall(name, tensors, chosen | given.get("aliases", {}), op.outputs, unread, target)


def _plain(value: Any, field: str) -> Any:
    """A value in the types that msgpack writes."""
    if type(value) in _SIMPLE or (type(value) is int and -(2**63) <= value < 2**64):
        return value
    if isinstance(value, np.dtype | type):
        return dtype_name(value, field)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, list | tuple | range):
        return [_plain(item, field) for item in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        infinity = "Infinity" if value > 0 else "-Infinity"
        return float(value) if value.bit_length() < 1024 else infinity
    if isinstance(value, int | float | str):
        return value
    raise InvalidArgumentError(f"{field} is {brief(value)}, which no attribute takes", field)


def attributes(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value, name) for name, value in given.items()}


def is_tensor(value: Any) -> bool:
    """For a field of an unknown op. Numbers and short lists are sent alike, whichever they are."""
    if isinstance(value, list | tuple | range):
        if len(value) <= MAX_RANK and set(map(type, value)) <= {*_SIMPLE, int}:
            return False
        array = as_array(value, "a list")
        return array.size > _LONGEST_LIST or array.dtype.kind == "c"
    return not isinstance(value, (*_SIMPLE, int, np.bool_, np.integer, np.floating, np.dtype, type))


def _takes_dtype_from_call(value: Any, field: str) -> bool:
    """Such a list is sent as a list, since the server knows best what dtype it needs."""
    return is_bare(value) and field.startswith(("indices", "out", "x_", "y_"))


def tensor(value: Any, field: str, shape_only: bool = False, like: DType | None = None) -> Any:
    """`like` is the dtype that a bare gradient or tangent is expected to have."""
    if type(value) in (int, float):
        return _plain(value, field)
    if isinstance(value, TensorSpec):
        named = np.dtype(dtype_name(value.dtype, field))
        return Tensor(TensorSpec(named, _plain(value.shape, field), _plain(value.lod, field)))
    array = as_array(value, field)
    if _takes_dtype_from_call(value, field):
        if array.dtype.kind == "f" and array.size <= _LONGEST_LIST:
            return array.tolist()
        like = INT64 if field == "indices" and np.array_equal(array, np.rint(array)) else like
        if like and (like.kind == "c" or array.dtype.kind == "f"):
            array = array.astype(like)
    dtype = DTYPES.get(name_of(array.dtype))
    if dtype is None:
        detail = f"{field} has dtype {array.dtype}; use one of {', '.join(DTYPES)}"
        raise InvalidDTypeError(detail, field)
    spec = TensorSpec(dtype, array.shape, lod_of(value))
    return Tensor(spec, None if shape_only else np.asarray(array, dtype, order="C"))


def fields(op_call: OpCall) -> dict[str, Any]:
    document = attributes(op_call.attributes)
    like = DTYPES.get(str(document.get("dtype")), getattr(op_call.tensors.get("x"), "dtype", None))
    like = like if isinstance(like, np.dtype) and like.kind not in "iu" else None
    for name, value in op_call.tensors.items():
        if value is not None:
            unread = name in op_call.shape_only
            document[name] = tensor(value, name, unread, None if name == "indices" else like)
    return document
