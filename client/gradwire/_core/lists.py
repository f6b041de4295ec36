"""Conversion of nested lists of numbers into arrays, refusing whatever would be a guess."""

import math
from collections.abc import Sequence
from itertools import chain
from operator import indexOf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .dtypes import BFLOAT16, BOOL, FLOAT64, INTEGERS, DType
from .errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, brief
from .fields import LISTS, NULL_ADVICE, NUMBER_NAMES, to_float

MAX_RANK = 32


def flatten(nested: Any, field: str) -> tuple[Sequence[Any], tuple[int, ...]]:
    """The leaves in row-major order, and the shape of the nesting."""
    level: Sequence[Any] = [nested]
    shape: list[int] = []
    while level and type(level[0]) in LISTS:
        if len(shape) == MAX_RANK:
            raise InvalidShapeError(f"{field} is nested deeper than rank {MAX_RANK}", field)
        if not set(map(type, level)).issubset(LISTS) or len(set(map(len, level))) > 1:
            raise _ragged(field, len(shape))
        shape.append(len(level[0]))
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
    return level, tuple(shape)


def _ragged(field: str, depth: int) -> Exception:
    detail = f"{field} is ragged: its items at depth {depth} are not all lists of one length"
    return InvalidShapeError(
        f"{detail}. Concatenate sequences and give their offsets as lod", field
    )


def _numbers(leaves: Sequence[Any], kinds: set[type], field: str, depth: int) -> Sequence[Any]:
    if kinds.intersection(LISTS):
        raise _ragged(field, depth)
    if type(None) in kinds:
        raise InvalidArgumentError(f"{field} contains null. {NULL_ADVICE}", field)
    if bool in kinds:
        raise InvalidDTypeError(
            f"{field} contains booleans; send numbers, or give the dtype bool", field
        )
    if strange := kinds - {int, float, str}:
        bad = leaves[indexOf(map(type, leaves), strange.pop())]
    else:
        try:
            return [NUMBER_NAMES[leaf] if type(leaf) is str else leaf for leaf in leaves]
        except KeyError as error:
            (bad,) = error.args
    accepted = 'numbers, "NaN", "Infinity" or "-Infinity"'
    raise InvalidArgumentError(f"{field} contains {brief(bad)}; expected {accepted}", field)


def _rounded_once(numbers: Sequence[Any], dtype: DType) -> NDArray[Any]:
    """Each rounding on the way is to odd, which leaves the last one as it would be without them."""
    try:
        wide = np.array(numbers, np.float64)
    except OverflowError:
        return _rounded_once(list(map(to_float, numbers)), dtype)
    if dtype == FLOAT64:
        return wide
    bits = wide.view(np.uint64)
    # float64 may have rounded a large integer onto a tie of float32, whose last 28 bits are 0.
    for k in np.flatnonzero((abs(wide) >= 2.0**53) & (bits % 2**28 == 0)).tolist():
        if numbers[k] != (nearest := wide.item(k)):
            wide[k] = math.nextafter(nearest, math.inf if numbers[k] > nearest else -math.inf)
    if dtype == BFLOAT16:  # which NumPy reaches by way of float32
        dropped = bits % 2**40
        bits[dropped != 0] |= 2**40
        bits -= dropped
    with np.errstate(over="ignore", invalid="ignore"):
        return wide.astype(dtype)


def to_array(leaves: Sequence[Any], dtype: DType, field: str, depth: int = 0) -> NDArray[Any]:
    """A flat array. Floats are rounded to the dtype, but an integer dtype must hold each value."""
    kinds = set(map(type, leaves))
    if dtype == BOOL:
        for leaf in leaves:
            if leaf not in (0, 1):
                detail = f"{field} contains {brief(leaf)}; expected true or false"
                raise InvalidArgumentError(detail, field)
        return np.array(leaves, dtype)
    if not kinds <= {int, float}:
        leaves = _numbers(leaves, kinds, field, depth)
    if dtype not in INTEGERS:
        return _rounded_once(leaves, dtype)
    info = np.iinfo(dtype)
    bad = None
    if kinds - {int}:
        bad = next((leaf for leaf in leaves if type(leaf) is float and not leaf.is_integer()), None)
    if bad is None and leaves:
        bad = next(
            (end for end in (min(leaves), max(leaves)) if not info.min <= end <= info.max), None
        )
    if bad is not None:
        detail = f"{dtype} holds whole numbers from {info.min} to {info.max}"
        raise InvalidArgumentError(f"{field} contains {brief(bad)}, but {detail}", field)
    return np.array(leaves, dtype)
