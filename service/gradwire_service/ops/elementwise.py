"""The constructors of ops that apply one formula to each element."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gradwire._dtypes import COMPLEX, FLOAT64, INTEGERS, DType
from gradwire._tensors import TensorSpec

from ..backends import Backend
from ..backends.array import Array
from ..formulas.elements import Formula
from .graph import BareScalar
from .record import Op, X, Y
from .rules import REALS, broadcast_shapes, check_dtype, promote

NUMBERS = REALS + COMPLEX


def unary(
    name: str,
    function: Formula,
    rule: Callable[..., Any] | None = None,
    *,
    dtypes: tuple[DType, ...] = REALS,
    keeps_integers: bool = False,
    **record: Any,
) -> Op:
    def infer(x: TensorSpec) -> TensorSpec:
        check_dtype(name, x.dtype, dtypes)
        return x if keeps_integers or x.dtype not in INTEGERS else replace(x, dtype=FLOAT64)

    def kernel(backend: Backend, result: Array, x: Array) -> None:
        backend.map(function, (x,), result)

    rules = {"x": rule} if rule else {}
    return Op(
        name=name, dtypes=dtypes, infer=infer, kernel=kernel, rules=rules, overwrites=True, **record
    )


def binary(
    name: str,
    function: Formula,
    *rules: Callable[..., Any],
    dtypes: tuple[DType, ...] = REALS,
    keeps_integers: bool = False,
    **record: Any,
) -> Op:
    """`rules` are those of x and y."""

    def infer(x: TensorSpec, y: TensorSpec) -> TensorSpec:
        check_dtype(name, x.dtype, dtypes)
        check_dtype(name, y.dtype, dtypes, "y")
        if type(y) is BareScalar and x.dtype not in INTEGERS:
            return x
        dtype, shape = promote(x, y), broadcast_shapes(x.shape, y.shape)
        lods = (each.lod for each in (x, y) if each.lod and each.shape == shape)
        floating = FLOAT64 if dtype in INTEGERS and not keeps_integers else dtype
        return TensorSpec(floating, shape, next(lods, ()))

    def kernel(backend: Backend, result: Array, x: Array, y: Array) -> None:
        backend.map(function, (x.broadcast(result.shape), y.broadcast(result.shape)), result)

    return Op(
        name=name,
        dtypes=dtypes,
        example={"x": [[1.0, 2.0], [3.0, 4.0]], "y": [2.0, 0.5]},
        inputs=(X, Y),
        infer=infer,
        kernel=kernel,
        rules=dict(zip("xy", rules, strict=False)),
        overwrites=True,
        **record,
    )
