"""Parts that shape rules have in common."""

from collections.abc import Collection, Iterable
from itertools import zip_longest

import numpy as np

from .dtypes import BFLOAT16, FLOAT32, FLOAT64, FLOATS, INTEGERS, REALS, DType
from .errors import AxisError, InvalidDTypeError, InvalidShapeError, brief
from .graph import WeakScalar
from .tensors import TensorSpec


def check_dtype(op: str, dtype: DType, accepted: Collection[DType], field: str = "x") -> None:
    if dtype not in accepted:
        names = ", ".join(each.name for each in accepted)
        raise InvalidDTypeError(f"{field}: {op} does not take {dtype}; use one of {names}", field)


def floating(op: str, x: TensorSpec) -> DType:
    """The result's dtype for an op on real numbers, where integers give float64."""
    check_dtype(op, x.dtype, REALS)
    return x.dtype if x.dtype in FLOATS else FLOAT64


def resolve_axis(axis: int, rank: int, field: str) -> int:
    """The axis counted from the front. A 0-d tensor counts as having one."""
    count = max(rank, 1)
    if not -count <= axis < count:
        detail = f"{field} is {axis}, but x has rank {rank}; expected {-count} to {count - 1}"
        raise AxisError(detail, field)
    return axis % count


def product(sizes: Iterable[int]) -> int:
    """The product of sizes, of which -1 is unknown."""
    total = 1
    for size in sizes:
        total = 0 if 0 in (total, size) else -1 if -1 in (total, size) else total * size
    return total


def broadcast_shapes(x: tuple[int, ...], y: tuple[int, ...]) -> tuple[int, ...]:
    if x == y:
        return x
    sizes = []
    for a, b in zip_longest(reversed(x), reversed(y), fillvalue=1):
        if a != b and not {a, b} & {1, -1}:
            detail = f"shapes {brief(x)} and {brief(y)} do not broadcast: {a} is not {b} or 1"
            raise InvalidShapeError(detail, "y")
        sizes.append(b if a == 1 or (a == -1 and b != 1) else a)
    return tuple(reversed(sizes))


def check_operand(op: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """For private ops, whose operands come from other ops' rules."""
    if shape != expected:
        raise InvalidShapeError(f"{op} was given shape {brief(shape)}, not {brief(expected)}")


def promote(x: TensorSpec, y: TensorSpec) -> DType:
    """The wider dtype, where neither an integer nor a weak scalar widens a float."""
    a, b = x.dtype, y.dtype
    if a == b:
        return a
    if (a in INTEGERS) != (b in INTEGERS):
        return b if a in INTEGERS else a
    if type(x) is WeakScalar or type(y) is WeakScalar:
        return b if type(x) is WeakScalar else a
    return np.promote_types(*(FLOAT32 if each == BFLOAT16 else each for each in (a, b)))
