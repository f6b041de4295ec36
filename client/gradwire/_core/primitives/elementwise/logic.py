"""Comparisons, logic and `where`. Their inputs broadcast, and are promoted as in arithmetic."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ...dtypes import (
    ANY_DTYPE,
    BOOL,
    COMPLEX,
    FLOATS,
    INTEGERS,
    ORDERED,
    UINT64,
    DType,
    at_least_single,
)
from ...graph import Node, apply, integer
from ...masks import Gradient, both
from ...record import Input, X, Y, public_op
from ...shapes import check_dtype, promote
from .families import PAIR, private_map

_logic_op = partial(public_op, group="logic")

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
            dtype = np.promote_types(whole.dtype, at_least_single(other.dtype))
            return x.astype(dtype), y.astype(dtype)
    return promoted(x, y)


def _ordered_alike(x: Node, y: Node) -> tuple[Node, Node]:
    """Two tensors of one dtype that compare just as x and y do."""
    if not differ_in_sign(x, y):
        return comparable(x, y)
    negative = apply("less", signed := y if x.dtype == UINT64 else x, 0)
    first, second = (
        apply("where", negative, integer(each is not signed, UINT64), each.astype(UINT64))
        for each in (x, y)
    )
    return first, second


def _bools(*inputs: Input) -> tuple[Input, ...]:
    return tuple(replace(each, list_dtype=lambda **_: BOOL) for each in inputs)


@_logic_op(
    "x where the condition holds, and y elsewhere.",
    "out = condition ? x : y",
    ANY_DTYPE,
    {"condition": [True, False], **PAIR},
    *_bools(Input("condition", "Which to take.")),
    X,
    Y,
)
def _where(condition: Node, x: Node, y: Node) -> Node:
    check_dtype("where", condition.dtype, (BOOL,), "condition")
    x, y = promoted(x, y)
    return apply("_where", condition, x, y, dtype=x.dtype)


def _predicate(
    name: str, text: str, dtypes: tuple[DType, ...], test: Callable[[Node, Node], Node]
) -> None:
    def expand(x: Node, y: Node) -> Node:
        check_dtype(name, x.dtype, dtypes)
        check_dtype(name, y.dtype, dtypes, "y")
        return test(*_ordered_alike(x, y))

    truths = {"x": [True, False], "y": [True, True]}
    example, inputs = (truths, _bools(X, Y)) if dtypes == (BOOL,) else (PAIR, (X, Y))
    _logic_op(f"Whether {text}.", f"out = ({text})", dtypes, example, *inputs, name=name)(expand)


def _test(name: str, x: Node, y: Node) -> Node:
    return apply(name, x, y, dtype=BOOL)


def _not(x: Node) -> Node:
    return _test("_equal", x, integer(0, BOOL))


_predicate("less", "x < y", ORDERED, lambda x, y: _test("_less", x, y))
_predicate("less_equal", "x ≤ y", ORDERED, lambda x, y: _test("_less_equal", x, y))
_predicate("greater", "x > y", ORDERED, lambda x, y: _test("_less", y, x))
_predicate("greater_equal", "x ≥ y", ORDERED, lambda x, y: _test("_less_equal", y, x))
_predicate("equal", "x = y", ANY_DTYPE, lambda x, y: _test("_equal", x, y))
_predicate("not_equal", "x ≠ y", ANY_DTYPE, lambda x, y: _not(_test("_equal", x, y)))
_predicate("logical_and", "x and y", (BOOL,), lambda x, y: _where(x, y, x))
_predicate("logical_or", "x or y", (BOOL,), lambda x, y: _where(x, x, y))
_predicate("logical_xor", "x or y, but not both", (BOOL,), lambda x, y: _not(_test("_equal", x, y)))


@_logic_op("Whether x is false.", "out = not x", (BOOL,), {"x": [True, False]}, *_bools(X))
def _logical_not(x: Node) -> Node:
    check_dtype("logical_not", x.dtype, (BOOL,))
    return _not(x)
