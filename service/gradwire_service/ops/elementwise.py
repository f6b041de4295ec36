"""The constructors of ops that apply one formula to each element."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gradwire._core import COMPLEX, FLOAT64, INTEGERS, DType, TensorSpec

from ..backends import Backend
from ..backends.array import Array
from ..formulas.elements import Formula
from .attributes import DTYPE, Attribute
from .graph import BareScalar
from .record import Input, Op, X, Y
from .rules import REALS, broadcast_shapes, check_dtype, promote

NUMBERS = REALS + COMPLEX


def private_map(name: str, formula: Callable[..., Any], *inputs: str) -> Op:
    """An op for backward rules. Its inputs broadcast, and its `dtype` is float64 by default.

    If it is given other attributes, `formula` is a function from those to the formula.
    """

    def infer(dtype: DType, **fields: Any) -> TensorSpec:
        shapes = (fields[each].shape for each in inputs)
        return TensorSpec(dtype, functools.reduce(broadcast_shapes, shapes))

    def kernel(backend: Backend, result: Array, dtype: DType, **fields: Any) -> None:
        arrays = [fields.pop(each).broadcast(result.shape) for each in inputs]
        backend.map(formula(*fields.values()) if fields else formula, arrays, result)

    return Op(
        name=name,
        inputs=tuple(Input(each, "") for each in inputs),
        attributes=(Attribute("dtype", DTYPE, FLOAT64, "The result's dtype."),),
        infer=infer,
        kernel=kernel,
        overwrites=True,
    )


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
