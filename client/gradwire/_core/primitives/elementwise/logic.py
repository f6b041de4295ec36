"""Comparisons, logic and `where`. Their inputs broadcast, and are promoted as in arithmetic."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...dtypes import ANY_DTYPE, BOOL, COMPLEX, FLOAT32, FLOATS, INTEGERS, ORDERED, UINT64, DType
from ...graph import Node, apply, constant
from ...masks import Gradient, both
from ...record import Input, Op, X, Y
from ...shapes import check_dtype, promote
from .families import PAIR, private_map

for _name in ("_less", "_less_equal", "_equal"):
    private_map(_name, "x", "y")


def _if_true(g: Gradient, out: Node) -> Gradient:
    return Gradient(apply("where", out["condition"], g.value, 0), both(g.used, out["condition"]))


def _if_false(g: Gradient, out: Node) -> Gradient:
    used = both(g.used, _not(out["condition"]))
    return Gradient(apply("where", out["condition"], 0, g.value), used)


private_map("_where", "condition", "x", "y").rules.update(x=_if_true, y=_if_false)


def promoted(x: Node, y: Node) -> tuple[Node, Node]:
    """Both in one dtype. A bool gives way to any other."""
    if BOOL in (x.dtype, y.dtype):
        dtype = y.dtype if x.dtype == BOOL else x.dtype
    else:
        dtype = promote(x.spec, y.spec)
    return x.astype(dtype), y.astype(dtype)


def differ_in_sign(x: Node, y: Node) -> bool:
    """Whether one is uint64 and the other signed, so that no dtype holds them both."""
    return {x.dtype.kind, y.dtype.kind} == {"i", "u"} and UINT64 in (x.dtype, y.dtype)


def comparable(x: Node, y: Node) -> tuple[Node, Node]:
    """Both in one dtype, where an integer is not rounded to a narrow float beside it."""
    for whole, other in ((x, y), (y, x)):
        if whole.dtype in INTEGERS and other.dtype in FLOATS + COMPLEX:
            dtype = np.promote_types(
                whole.dtype, FLOAT32 if other.dtype.itemsize < 4 else other.dtype
            )
            return x.astype(dtype), y.astype(dtype)
    return promoted(x, y)


def _ordered_alike(x: Node, y: Node) -> tuple[Node, Node]:
    """Two tensors of one dtype that compare just as x and y do."""
    if not differ_in_sign(x, y):
        return comparable(x, y)
    negative = apply("less", signed := y if x.dtype == UINT64 else x, 0)
    zero, one = (constant(k).astype(UINT64) for k in (0, 1))
    first, second = (
        apply("where", negative, zero if each is signed else one, each.astype(UINT64))
        for each in (x, y)
    )
    return first, second


def _where(condition: Node, x: Node, y: Node) -> Node:
    check_dtype("where", condition.dtype, (BOOL,), "condition")
    x, y = promoted(x, y)
    return apply("_where", condition, x, y, dtype=x.dtype)


def _bools(*inputs: Input) -> tuple[Input, ...]:
    return tuple(replace(each, list_dtype=lambda **_: BOOL) for each in inputs)


Op(
    name="where",
    group="logic",
    summary="x where the condition holds, and y elsewhere.",
    formula="out = condition ? x : y",
    dtypes=ANY_DTYPE,
    example={"condition": [True, False], **PAIR},
    inputs=(*_bools(Input("condition", "Which to take.")), X, Y),
    expand=_where,
)


def _predicate(
    name: str, text: str, dtypes: tuple[DType, ...], test: Callable[[Node, Node], Node]
) -> None:
    def expand(x: Node, y: Node) -> Node:
        check_dtype(name, x.dtype, dtypes)
        check_dtype(name, y.dtype, dtypes, "y")
        return test(*_ordered_alike(x, y))

    logical = dtypes == (BOOL,)
    Op(
        name=name,
        group="logic",
        summary=f"Whether {text}.",
        formula=f"out = ({text})",
        dtypes=dtypes,
        example={"x": [True, False], "y": [True, True]} if logical else PAIR,
        inputs=_bools(X, Y) if logical else (X, Y),
        expand=expand,
    )


def _test(name: str, x: Node, y: Node) -> Node:
    return apply(name, x, y, dtype=BOOL)


def _not(x: Node) -> Node:
    check_dtype("logical_not", x.dtype, (BOOL,))
    return _test("_equal", x, constant(0).astype(BOOL))


_predicate("less", "x < y", ORDERED, lambda x, y: _test("_less", x, y))
_predicate("less_equal", "x ≤ y", ORDERED, lambda x, y: _test("_less_equal", x, y))
_predicate("greater", "x > y", ORDERED, lambda x, y: _test("_less", y, x))
_predicate("greater_equal", "x ≥ y", ORDERED, lambda x, y: _test("_less_equal", y, x))
_predicate("equal", "x = y", ANY_DTYPE, lambda x, y: _test("_equal", x, y))
_predicate("not_equal", "x ≠ y", ANY_DTYPE, lambda x, y: _not(_test("_equal", x, y)))
_predicate("logical_and", "x and y", (BOOL,), lambda x, y: _where(x, y, x))
_predicate("logical_or", "x or y", (BOOL,), lambda x, y: _where(x, x, y))
_predicate("logical_xor", "x or y, but not both", (BOOL,), lambda x, y: _not(_test("_equal", x, y)))
Op(
    name="logical_not",
    group="logic",
    summary="Whether x is false.",
    formula="out = not x",
    dtypes=(BOOL,),
    example={"x": [True, False]},
    inputs=_bools(X),
    expand=_not,
)
