"""Comparisons, logic and `where`. Their inputs broadcast, and are promoted as in arithmetic."""

from collections.abc import Callable
from dataclasses import replace

from ..dtypes import BOOL, DType
from ..graph import Node, apply, constant
from ..record import Input, Op, X, Y
from .elementwise import ANY_DTYPE, PAIR, private_map
from .shapes import REALS, check_dtype, promote

for _name in ("_less", "_less_equal", "_equal"):
    private_map(_name, "x", "y")
_WHERE = private_map("_where", "condition", "x", "y")
_WHERE.rules["x"] = lambda g, out: apply("where", out["condition"], g, 0)
_WHERE.rules["y"] = lambda g, out: apply("where", out["condition"], 0, g)


def promoted(x: Node, y: Node) -> tuple[Node, Node]:
    """Both in one dtype. A bool gives way to any other."""
    if BOOL in (x.dtype, y.dtype):
        dtype = y.dtype if x.dtype == BOOL else x.dtype
    else:
        dtype = promote(x.spec, y.spec)
    return x.astype(dtype), y.astype(dtype)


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
        return test(*promoted(x, y))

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


_ORDERED = (*REALS, BOOL)
_predicate("less", "x < y", _ORDERED, lambda x, y: _test("_less", x, y))
_predicate("less_equal", "x ≤ y", _ORDERED, lambda x, y: _test("_less_equal", x, y))
_predicate("greater", "x > y", _ORDERED, lambda x, y: _test("_less", y, x))
_predicate("greater_equal", "x ≥ y", _ORDERED, lambda x, y: _test("_less_equal", y, x))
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
