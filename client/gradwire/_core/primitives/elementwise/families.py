"""The constructors of ops that apply one formula to each element.

The server has that formula, under the op's name.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...attributes import DTYPE, Attribute
from ...dtypes import COMPLEX, FLOAT64, INTEGERS, REALS, DType
from ...graph import Node, WeakScalar, apply
from ...masks import positionwise
from ...record import Input, Kind, Primitive, X, Y
from ...shapes import broadcast_shapes, check_dtype, promote
from ...tensors import TensorSpec

elementwise = functools.partial(Primitive, kind=Kind.ELEMENTWISE)
PAIR = {"x": [[1.0, 2.0], [3.0, 4.0]], "y": [2.0, 0.5]}  # an example


def private_map(
    name: str,
    *inputs: str,
    optional: tuple[Input, ...] = (),
    attributes: tuple[Attribute, ...] = (),
) -> Primitive:
    """An op for backward rules. Its inputs broadcast, and its `dtype` is float64 by default."""
    records = *(Input(each, "") for each in inputs), *optional

    def infer(dtype: DType, **fields: Any) -> TensorSpec:
        shapes = (fields[each.name].shape for each in records if each.name in fields)
        return TensorSpec(dtype, functools.reduce(broadcast_shapes, shapes))

    dtype = Attribute("dtype", DTYPE, FLOAT64, "The result's dtype.")
    return elementwise(name=name, inputs=records, attributes=(dtype, *attributes), infer=infer)


def unary(
    name: str,
    rule: Callable[..., Any] | None = None,
    *,
    dtypes: tuple[DType, ...] = REALS,
    keeps_integers: bool = False,
    **record: Any,
) -> Primitive:
    def infer(x: TensorSpec) -> TensorSpec:
        check_dtype(name, x.dtype, dtypes)
        return x if keeps_integers or x.dtype not in INTEGERS else replace(x, dtype=FLOAT64)

    rules = {"x": rule} if rule else {}
    return elementwise(name=name, dtypes=dtypes, infer=infer, rules=rules, **record)


def binary(
    name: str,
    *rules: Callable[..., Any],
    dtypes: tuple[DType, ...] = REALS,
    keeps_integers: bool = False,
    **record: Any,
) -> Primitive:
    """`rules` are those of x and y."""

    def infer(x: TensorSpec, y: TensorSpec) -> TensorSpec:
        check_dtype(name, x.dtype, dtypes)
        check_dtype(name, y.dtype, dtypes, "y")
        if type(y) is WeakScalar and x.dtype not in INTEGERS:
            return x
        dtype, shape = promote(x, y), broadcast_shapes(x.shape, y.shape)
        lods = (each.lod for each in (x, y) if each.lod and each.shape == shape)
        floating = FLOAT64 if dtype in INTEGERS and not keeps_integers else dtype
        return TensorSpec(floating, shape, next(lods, ()))

    return elementwise(
        name=name,
        dtypes=dtypes,
        example=PAIR,
        inputs=(X, Y),
        infer=infer,
        rules=dict(zip("xy", rules, strict=False)),
        **record,
    )


def conjugate(x: Node) -> Node:
    return apply("_conjugate", x) if x.dtype in COMPLEX else x


unary("_conjugate", positionwise(lambda g, _: conjugate(g)), dtypes=COMPLEX)
