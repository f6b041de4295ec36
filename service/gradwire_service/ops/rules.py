"""Parts that shape rules have in common."""

from collections.abc import Collection, Iterable

from gradwire._dtypes import FLOAT64, FLOATS, INTEGERS, DType
from gradwire._errors import InvalidArgumentError, InvalidDTypeError
from gradwire._tensors import TensorSpec

REALS = FLOATS + INTEGERS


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
        raise InvalidArgumentError(detail, field)
    return axis % count


def product(sizes: Iterable[int]) -> int:
    """The product of sizes, of which -1 is unknown."""
    total = 1
    for size in sizes:
        total = 0 if 0 in (total, size) else -1 if -1 in (total, size) else total * size
    return total
