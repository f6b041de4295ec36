"""The constructors of ops that apply one formula to each element.

The server has that formula, under the op's name.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...attributes import DTYPE, Attribute
from ...dtypes import COMPLEX, FLOAT64, INTEGERS, REALS, DType
from ...graph import Node, WeakScalar, apply
from ...masks import Rule, positionwise
from ...record import Input, Kind, Primitive, X, Y
from ...shapes import broadcast_shapes, check_dtype, promote
from ...tensors import TensorSpec

PAIR = {"x": [[1.0, 2.0], [3.0, 4.0]], "y": [2.0, 0.5]}  # an example


def elementwise(name: str, summary: str = "", formula: str = "", **record: Any) -> Primitive:
    """A `formula` that is no equation is that of `out`."""
    formula = f"out = {formula}" if formula and " = " not in formula else formula
    return Primitive(name=name, kind=Kind.ELEMENTWISE, summary=summary, formula=formula, **record)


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
    return elementwise(name, inputs=records, attributes=(dtype, *attributes), infer=infer)


def unary(
    name: str, rule: Rule | None, *texts: str, keeps_integers: bool = False, **record: Any
) -> Primitive:
    """`texts` are the summary and the formula. Integers give float64, unless `keeps_integers`."""
    dtypes = record.setdefault("dtypes", REALS)

    def infer(x: TensorSpec) -> TensorSpec:
        check_dtype(name, x.dtype, dtypes)
        return x if keeps_integers or x.dtype not in INTEGERS else replace(x, dtype=FLOAT64)

    return elementwise(name, *texts, infer=infer, rules={"x": rule} if rule else {}, **record)


def binary(
    name: str, rules: Sequence[Rule], *texts: str, keeps_integers: bool = False, **record: Any
) -> Primitive:
    """An op of x and y, with a rule for each or none. The other arguments are `unary`'s."""
    dtypes = record.setdefault("dtypes", REALS)

    def infer(x: TensorSpec, y: TensorSpec) -> TensorSpec:
        check_dtype(name, x.dtype, dtypes)
        check_dtype(name, y.dtype, dtypes, "y")
        if type(y) is WeakScalar and x.dtype not in INTEGERS:
            return x
        dtype, shape = promote(x, y), broadcast_shapes(x.shape, y.shape)
        lods = (each.lod for each in (x, y) if each.lod and each.shape == shape)
        floating = FLOAT64 if dtype in INTEGERS and not keeps_integers else dtype
        return TensorSpec(floating, shape, next(lods, ()))

    record["rules"] = dict(zip("xy", rules, strict=False))
    return elementwise(name, *texts, example=PAIR, inputs=(X, Y), infer=infer, **record)


def conjugate(x: Node) -> Node:
    return apply("_conjugate", x) if x.dtype in COMPLEX else x


unary("_conjugate", positionwise(lambda g, _: conjugate(g)), dtypes=COMPLEX)
