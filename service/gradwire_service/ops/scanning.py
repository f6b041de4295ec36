"""The constructor of ops that accumulate along an axis."""

import math
from collections.abc import Callable
from typing import Any

from gradwire._core import COMPLEX, FLOATS, INT32, INT64, DType, InvalidDTypeError, TensorSpec

from ..backends import Backend
from ..backends.array import Array
from ..formulas.scans import OneWayScan
from .attributes import BOOLEAN, DTYPE, INTEGER, Attribute
from .record import Op
from .rules import check_dtype, product, resolve_axis

_DTYPES = (*FLOATS, INT32, INT64, *COMPLEX)
_ATTRIBUTES = (
    Attribute("dim", INTEGER, None, "The axis to run along; by default x is flattened.", ("axis",)),
    Attribute("dtype", DTYPE, None, "Cast x to this dtype first."),
    Attribute("exclusive", BOOLEAN, False, "Leave each element out of its own result."),
    Attribute("reverse", BOOLEAN, False, "Run from the end."),
)


def check_cast(source: DType, dtype: DType) -> None:
    if source in COMPLEX and dtype not in COMPLEX:
        detail = f"dtype is {dtype}, which would drop the imaginary part of x; use a complex dtype"
        raise InvalidDTypeError(detail, "dtype")


def lines(arrays: list[Array], dim: int | None, reverse: bool) -> list[Array]:
    """Views as (outer, n, inner), in the direction of the scan. The first array has x's shape."""
    shape = (arrays[0].size,) if dim is None else arrays[0].shape or (1,)
    axis = (dim or 0) % len(shape)
    three = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    return [
        each.reshape(three).slice(1, slice(None, None, -1 if reverse else 1)) for each in arrays
    ]


def cumulative(name: str, recipe: Callable[..., OneWayScan], **record: Any) -> Op:
    def infer(x: TensorSpec, dim: int | None, dtype: DType | None, **_: Any) -> TensorSpec:
        if dtype is None:
            check_dtype(name, dtype := x.dtype, _DTYPES)
        check_dtype(name, dtype, _DTYPES, "dtype")
        check_cast(x.dtype, dtype)
        if dim is None:
            return TensorSpec(dtype, (product(x.shape),), x.lod if len(x.shape) == 1 else ())
        resolve_axis(dim, len(x.shape), "dim")
        return TensorSpec(dtype, x.shape, x.lod)

    def kernel(
        backend: Backend,
        result: Array,
        x: Array,
        dim: int | None,
        exclusive: bool,
        reverse: bool,
        **_: Any,
    ) -> None:
        x, result = lines([x, result], dim, reverse)
        backend.scan(recipe, [x], result, exclusive=exclusive)

    return Op(
        name=name,
        dtypes=_DTYPES,
        example={"x": [2.0, 3.0, 4.0], "dim": 0},
        attributes=_ATTRIBUTES,
        infer=infer,
        kernel=kernel,
        overwrites=True,
        **record,
    )
