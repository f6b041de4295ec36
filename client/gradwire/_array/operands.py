"""What callers pass for arrays, as values, and the dtype in which two of them meet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._calls.arguments import dtype_name
from .._core import BOOL, COMPLEX, DTYPES, FLOAT64, FLOATS, INT64, INTEGERS, DType, TensorSpec
from .._core.dtypes import name_of
from .._core.errors import (
    InvalidDTypeError,
    InvalidShapeError,
    OutOfRangeError,
    TracingError,
    brief,
)
from .._core.fields import read_dtype
from .._core.shapes import promote
from .._core.tensors import LoDTensor, as_array
from .._wire.tensors import check_size, read_lod
from .closures import CLOSURE
from .copies import HOLD, shared_copy
from .programs import SMALL_BYTES, is_small
from .values import BaseArray, Operand, Value, record, record_all

_OF_NUMBERS = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX[1]}


def to_dtype(dtype: Any) -> DType:
    return read_dtype(dtype_name(dtype), "dtype")


def kind_rank(dtype: DType) -> int:
    return 2 if dtype in FLOATS else 1 if dtype in INTEGERS else 0 if dtype == BOOL else 3


def has_arrays(x: Any) -> bool:
    """Whether nested lists hold any of ours, which NumPy would download one by one."""
    kinds = set(map(type, x))
    if any(issubclass(kind, BaseArray) for kind in kinds):
        return True
    nested = x if kinds & {list, tuple} else ()
    return any(isinstance(each, list | tuple) and has_arrays(each) for each in nested)


def _converted(x: Any, dtype: DType | None) -> NDArray[Any]:
    try:
        with np.errstate(over="ignore"):
            return np.asarray(x, dtype)
    except OverflowError as error:
        raise OutOfRangeError(f"{brief(x)} does not fit {dtype}: {error}", "x") from None
    except (TypeError, ValueError) as error:
        if isinstance(error, TypeError) or np.isscalar(x):
            raise InvalidDTypeError(f"{brief(x)} cannot be {dtype}: {error}", "x") from None
        raise InvalidShapeError(f"{brief(x)} is not a rectangular array: {error}", "x") from None


def from_host(x: Any, dtype: DType | None = None, *, copy: bool = True) -> Value:
    given = x
    if isinstance(x, list | tuple):
        if has_arrays(x):
            raise TracingError(
                "a list of gradwire arrays is not an array; use xp.stack, or np.asarray"
            )
    elif type(x) is not np.ndarray and type(x) not in _OF_NUMBERS and not isinstance(x, range):
        x = as_array(x, "x")
    array = x if type(x) is np.ndarray and dtype is None else _converted(x, dtype)
    if (native := DTYPES.get(name_of(array.dtype))) is None:
        detail = f"{brief(x)} has dtype {array.dtype}; use one of {', '.join(DTYPES)}"
        raise InvalidDTypeError(detail, "x")
    is_shared = copy and array.nbytes > SMALL_BYTES and array.dtype == native
    if is_shared and (hold := HOLD.get()):
        data = hold(array)
    elif is_shared and array is given:
        data = shared_copy(given, array)  # so that a program sends it once for all its uses
    else:
        data = np.array(array, native, order="C", copy=copy or None)
    lod = read_lod(given.lod, data.shape, "x") if isinstance(given, LoDTensor) else ()
    weak = dtype is None and type(x) in _OF_NUMBERS
    value = Value(TensorSpec(native, data.shape, lod), data, weak=weak)
    if isinstance(given, np.ndarray) and (closure := CLOSURE.get()):
        closure.note_host(given, Value(value.spec, data))
    return value


def number(x: complex, dtype: DType) -> Value:
    """Where float64 holds it, it is written in the program, and is no input."""
    rounded = _converted(x, dtype).item()
    if isinstance(rounded, complex) or (rounded == rounded and float(rounded) != rounded):
        return from_host(rounded, dtype)
    return record("cast", float(rounded), dtype=dtype)


def to_value(x: Any) -> Value:
    """`x` as it is now. Later changes to it do not show."""
    if isinstance(x, BaseArray):
        return x._value
    if type(x) not in _OF_NUMBERS:
        return x if isinstance(x, Value) else from_host(x)
    value = number(x, _OF_NUMBERS[type(x)])
    value.weak = True
    return value


def refused_if(condition: Value, x: Value, message: str) -> Value:
    """x, whose computation raises OutOfRangeError if any of `condition` is true."""
    # The server checks indices, and here any but 0 is out of bounds.
    count = record("sum", record("cast", condition, dtype=INT64))
    checked = record("take", reshape(x, (1, *x.spec.shape)), indices=count, axis=0)
    assert checked.step
    checked.step.out_of_range, checked.weak = message, x.weak
    return checked


def _narrowed(x: Value, dtype: DType) -> Value:
    """A Python integer in another integer dtype. One that does not fit is refused, as in NumPy."""
    step = x.step
    if step and step.op == "cast" and isinstance(constant := step.inputs["x"], float):
        return number(int(constant), dtype)
    own, limits = np.iinfo(x.spec.dtype), np.iinfo(dtype)
    ends = max(own.min, limits.min), min(own.max, limits.max)
    low, high = (number(each, x.spec.dtype) for each in ends)
    clipped = record("minimum", record("maximum", x, y=low), y=high)
    misfits = record("not_equal", x, y=clipped)
    message = f"a Python integer does not fit {dtype}; widen the array with astype"
    return refused_if(misfits, record("cast", x, dtype=dtype), message)


def cast(x: Value, dtype: DType) -> Value:
    if x.spec.dtype == dtype and not x.weak:
        return x
    if x.weak and x.spec.dtype != dtype and x.spec.dtype in INTEGERS and dtype in INTEGERS:
        return _narrowed(x, dtype)
    return record("cast", x, dtype=dtype)


def on_device(x: Value, device: Any) -> Value:
    """x with a client of its own server, or with any if it has none."""
    if device is None or x.device is device:
        return x
    # A kept tensor is read by a step, which tells `delete` that it is still needed.
    if not (x.step or x.trace or x.kept):
        return replace(x, device=device, _hold=None)
    x = record("cast", x, dtype=x.spec.dtype)
    x.device = device
    return x


def with_lod_of(like: Value, x: Value) -> Value:
    """x with the LoD of `like`, which has its shape, in place of any of its own."""
    dtype, shape = x.spec.dtype, x.spec.shape
    if not shape:
        return x
    plain = record("reshape", x, shape=shape)
    if not like.spec.lod:
        return plain
    if dtype == BOOL:
        return cast(with_lod_of(like, cast(x, INT64)), BOOL)
    # No op only sets a LoD, but a difference takes that of either side.
    finite = record("cast", record("cast", like, dtype=BOOL), dtype=dtype)
    return record("subtract", plain, y=record("subtract", finite, y=finite))


def _meet(x: Any, other: Value) -> Operand:
    """`x` beside `other`. A Python number or a bool takes the other's dtype, if its kind fits."""
    dtype = other.spec.dtype
    if (
        type(x) in _OF_NUMBERS
        and not other.weak
        and kind_rank(_OF_NUMBERS[type(x)]) <= kind_rank(dtype)
    ):
        if dtype not in FLOATS:
            return number(x, dtype)
        return float(_converted(x, dtype))
    value = to_value(x)
    own = value.spec.dtype
    if value.weak and not other.weak and own in COMPLEX and dtype in FLOATS:
        return cast(value, COMPLEX[dtype == FLOAT64])
    # A Python integer past int64 is a uint64, and the two would otherwise meet in float64.
    gives_way = own == BOOL or (value.weak and (not other.weak or dtype.kind == "u"))
    if gives_way and own != dtype and kind_rank(own) <= kind_rank(dtype):
        converted = cast(value, dtype)
        converted.weak = value.weak and other.weak
        return converted
    return value


def pair(x: Any, y: Any) -> tuple[Operand, Operand]:
    """The operands of an elementwise op."""
    if type(x) in _OF_NUMBERS:
        y = to_value(y)
        x = _meet(x, y)
        return x, _meet(y, x) if isinstance(x, Value) else y
    x = to_value(x)
    y = _meet(y, x)
    return _meet(x, y) if isinstance(y, Value) else x, y


def _is_python_integer(x: Any) -> bool:
    return x.weak and x.spec.dtype in INTEGERS if isinstance(x, Value) else type(x) is int


def _pair_of_any_size(x: Any, y: Any, outside: Callable[[int], float]) -> tuple[Operand, Operand]:
    """`pair`, but `outside` turns a Python integer that the other's dtype lacks into a float."""

    def beside(own: Any, other: Any) -> Any:
        if not _is_python_integer(own):
            return own
        dtype = other.spec.dtype if isinstance(other, Value) else _OF_NUMBERS[type(other)]
        if dtype not in (BOOL, *INTEGERS):
            return own
        if isinstance(own, Value):  # its size is not known yet, so it keeps its own dtype
            return own if _is_python_integer(other) else cast(own, own.spec.dtype)
        limits = np.iinfo(INT64 if dtype == BOOL else dtype)
        return own if limits.min <= own <= limits.max else outside(own)

    x, y = (each if type(each) in _OF_NUMBERS else to_value(each) for each in (x, y))
    return pair(beside(x, y), beside(y, x))


def floating_pair(x: Any, y: Any) -> tuple[Operand, Operand]:
    """The operands of an op that gives floats for integers, such as int16 / 32768."""
    return _pair_of_any_size(x, y, lambda n: float(_converted(n, FLOAT64)))


def compared_pair(x: Any, y: Any) -> tuple[Operand, Operand]:
    """The operands of a comparison. An integer beyond a dtype's range compares as an infinity."""
    return _pair_of_any_size(x, y, lambda n: math.inf if n > 0 else -math.inf)


def dtype_of_pair(x: Operand, y: Operand) -> DType:
    specs = [each.spec for each in (x, y) if isinstance(each, Value)]
    return promote(specs[0], specs[-1])


def binary(op: str, x: Any, y: Any) -> Value:
    x, y = pair(x, y)
    return record(op, x, y=y)


def choose(condition: Any, x: Any, y: Any) -> Value:
    x, y = pair(x, y)
    return record("where", x, y=y, condition=cast(to_value(condition), BOOL))


def rearranged(op: str, x: Value, move: Callable[[Any], Any], **attributes: Any) -> Value:
    """`move` does the op in NumPy. A small array that is here needs no call just to be indexed."""
    if x.data is None or x.weak or not is_small(x):
        return record(op, x, **attributes)
    data = np.array(move(x.data), order="C")
    spec = TensorSpec(x.spec.dtype, data.shape)
    return Value(spec, data, device=x.device, default_device=x.default_device)


def reshape(x: Value, shape: tuple[int, ...]) -> Value:
    if shape == x.spec.shape:
        return x
    return rearranged("reshape", x, lambda data: data.reshape(shape), shape=shape)


def transpose(x: Value, order: list[int]) -> Value:
    if order == sorted(order):
        return x
    return rearranged("transpose", x, lambda data: data.transpose(order), perm=order)


def broadcast(x: Value, shape: tuple[int, ...]) -> Value:
    return x if shape == x.spec.shape else record("broadcast_to", x, shape=shape)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    if len(values) == 1:
        return values[0]
    first, second = values[: len(values) // 2], values[len(values) // 2 :]
    return record("concat", concatenate(first, axis), y=concatenate(second, axis), axis=axis)


def count_up(n: int, start: int = 0, step: int = 1) -> Value:
    """n numbers in int64, which wrap."""
    check_size((n,), "the result")
    start, step = ((each + 2**63) % 2**64 - 2**63 for each in (start, step))
    return record_all("xp.arange", {}, {"size": n, "start": start, "step": step})[0]
