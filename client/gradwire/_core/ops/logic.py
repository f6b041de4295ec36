"""Comparisons, logic and `where`. Their inputs broadcast, and are promoted as in arithmetic."""

from collections.abc import Callable

from ..dtypes import BOOL, DType
from ..graph import Node, apply, constant
from ..record import Input, Op, X, Y
from .elementwise import ANY_DTYPE, private_map
from .shapes import REALS, check_dtype, promote

for _name in ("_less", "_less_equal", "_equal"):
    private_map(_name, "x", "y")
_WHERE = private_map("_where", "condition", "x", "y")
_WHERE.rules["x"] = lambda g, out: apply("where", out["condition"], g, 0)
_WHERE.rules["y"] = lambda g, out: apply("where", out["condition"], 0, g)


def _promoted(x: Node, y: Node) -> tuple[Node, Node]:
    """Both in one dtype. A bool gives way to any other."""
    if BOOL in (x.dtype, y.dtype):
        dtype = y.dtype if x.dtype == BOOL else x.dtype
    else:
        dtype = promote(x.spec, y.spec)
    return x.astype(dtype), y.astype(dtype)


def _where(condition: Node, x: Node, y: Node) -> Node:
    check_dtype("where", condition.dtype, (BOOL,), "condition")
    x, y = _promoted(x, y)
    return apply("_where", condition, x, y, dtype=x.dtype)


Op(name="where", step_only=True, inputs=(Input("condition", "Which to take."), X, Y), expand=_where)


def _predicate(name: str, dtypes: tuple[DType, ...], test: Callable[[Node, Node], Node]) -> None:
    def expand(x: Node, y: Node) -> Node:
        check_dtype(name, x.dtype, dtypes)
        check_dtype(name, y.dtype, dtypes, "y")
        return test(*_promoted(x, y))

    Op(name=name, step_only=True, inputs=(X, Y), expand=expand)


def _test(name: str, x: Node, y: Node) -> Node:
    return apply(name, x, y, dtype=BOOL)


def _not(x: Node) -> Node:
    check_dtype("logical_not", x.dtype, (BOOL,))
    return _test("_equal", x, constant(0).astype(BOOL))


_ORDERED = (*REALS, BOOL)
_predicate("less", _ORDERED, lambda x, y: _test("_less", x, y))
_predicate("less_equal", _ORDERED, lambda x, y: _test("_less_equal", x, y))
_predicate("greater", _ORDERED, lambda x, y: _test("_less", y, x))
_predicate("greater_equal", _ORDERED, lambda x, y: _test("_less_equal", y, x))
_predicate("equal", ANY_DTYPE, lambda x, y: _test("_equal", x, y))
_predicate("not_equal", ANY_DTYPE, lambda x, y: _not(_test("_equal", x, y)))
_predicate("logical_and", (BOOL,), lambda x, y: _where(x, y, x))
_predicate("logical_or", (BOOL,), lambda x, y: _where(x, x, y))
_predicate("logical_xor", (BOOL,), lambda x, y: _not(_test("_equal", x, y)))
Op(name="logical_not", step_only=True, expand=_not)
