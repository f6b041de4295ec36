"""The largest element over some axes."""

import math
from collections.abc import Callable
from typing import Any

from ..dtypes import BOOL, FLOAT64, INT64, INTEGERS
from ..errors import InvalidShapeError
from ..graph import Node, apply, constant
from ..masks import Gradient, both
from ..record import Op
from .masking import masked
from .reducing import ATTRIBUTES, against_x, reduced, reduced_axes, used_lines
from .shapes import REALS, check_dtype


def shared_by_ties(g: Gradient, x: Node, peak: Node, count: Callable[[Node], Node]) -> Gradient:
    """The gradient of x from that of its peak. All are NaN where that is.

    `g` and `peak` broadcast against x, and so does what `count` makes of a mask of the ties.
    """
    ties = count(apply("equal", x, peak))
    share = g.value / apply("where", apply("equal", ties, 0), math.nan, ties)
    chosen = apply("logical_not", apply("less", x, peak))
    value = apply("where", chosen, masked(share.astype(g.value.dtype), g.used), 0)
    return Gradient(value, both(g.used, chosen))


def _rule(g: Gradient, out: Node) -> Gradient:
    def count(ties: Node) -> Node:
        return against_x(apply("sum", ties.astype(FLOAT64), **out.attributes), out)

    spread = Gradient(against_x(g.value, out), g.used and used_lines(g.used, out))
    return shared_by_ties(spread, out["x"], against_x(out, out), count)


# It compares in float64.
Op(
    name="_max",
    contracts=True,
    infer=lambda x, **attributes: reduced(x, x.dtype, **attributes),
    rules={"x": _rule},
)


def _max(x: Node, **attributes: Any) -> Node:
    check_dtype("max", x.dtype, (*REALS, BOOL))
    if any(x.shape[axis] == 0 for axis in reduced_axes(len(x.shape), **attributes)):
        raise InvalidShapeError("an axis of size 0 has no largest element", "x")
    rounded = apply("_max", x, **attributes)
    if x.dtype not in INTEGERS or x.dtype.itemsize < 8:
        return rounded
    # Those that float64 cannot tell from the peak are within 2^11 of it, and are compared again.
    peak = against_x(rounded, rounded)
    near = apply("equal", x.astype(FLOAT64), peak.astype(FLOAT64))
    gaps = apply("where", near, (x - peak).astype(INT64), constant(-(2**12)).astype(INT64))
    return rounded + apply("_max", gaps, **attributes).astype(x.dtype)


Op(
    name="max",
    group="sorting and searching",
    summary="The largest element over axes, or NaN if there is one.",
    formula="out = max x",
    dtypes=(*REALS, BOOL),
    example={"x": [[1.0, 2.0], [4.0, 3.0]], "axis": 1},
    attributes=ATTRIBUTES,
    expand=_max,
)
