"""Sorting and searching. NaN counts as larger than any number."""

from functools import partial

from ..attributes import BOOLEAN, INTEGER, Attribute, one_of
from ..dtypes import FLOAT64, INT64, ORDERED, UINT64, at_least_single
from ..errors import InvalidShapeError, brief
from ..graph import Node, apply, integer
from ..primitives.elementwise.logic import comparable, differ_in_sign
from ..primitives.layout import along, positions
from ..record import Input, Kind, Primitive, X, Y, public_op
from ..shapes import check_dtype, resolve_axis
from ..tensors import TensorSpec

_AXIS = Attribute("axis", INTEGER, -1, "The axis to work along.")
_sorting_op = partial(public_op, group="sorting and searching")
_routine = partial(Primitive, kind=Kind.LIBRARY, costly=True)

_routine(name="_argsort", infer=lambda x, axis: TensorSpec(INT64, x.shape))
_routine(name="_searchsorted", inputs=(X, Y), infer=lambda x, y, side: TensorSpec(INT64, y.shape))


def _sortable(x: Node) -> Node:
    """In a dtype that NumPy and CuPy sort."""
    return x.astype(at_least_single(x.dtype))


def _flipped(x: Node, axis: int) -> Node:
    return along(x, axis, None, None, -1)


@_sorting_op(
    "The positions that would sort each line. Equal elements keep their order.",
    "x[out[0]] ≤ x[out[1]] ≤ …",
    ORDERED,
    {"x": [3.0, 1.0, 2.0]},
    _AXIS,
    Attribute("descending", BOOLEAN, False, "Put the largest first."),
)
def _argsort(x: Node, axis: int, descending: bool) -> Node:
    check_dtype("argsort", x.dtype, ORDERED)
    axis = resolve_axis(axis, len(x.shape), "axis")
    if not x.shape:
        return integer(0)
    if not descending or -1 in x.shape:
        return apply("_argsort", _sortable(x), axis=axis)
    # Turned round twice, so that equal elements keep their order.
    backward = _flipped(apply("_argsort", _sortable(_flipped(x, axis)), axis=axis), axis)
    return integer(x.shape[axis] - 1) - backward


@_sorting_op(
    "The position of each line's first largest element.",
    "x[out] = max x",
    ORDERED,
    {"x": [3.0, 5.0, 2.0]},
    _AXIS,
)
def _argmax(x: Node, axis: int) -> Node:
    axis = resolve_axis(axis, len(x.shape), "axis")
    peak = apply("max", x, axis=(axis,), keepdim=True)
    if not x.shape or -1 in x.shape:
        return apply("max", peak.astype(INT64) * integer(0), axis=(axis,))
    found = apply("logical_or", apply("equal", x, peak), apply("not_equal", x, x))
    places = apply("where", found, -positions(x.shape, axis).astype(FLOAT64), -x.shape[axis])
    return (-apply("max", places, axis=(axis,))).astype(INT64)


@_sorting_op(
    "Where each of y would go in the sorted vector x.",
    "x[out - 1] < y ≤ x[out]",
    ORDERED,
    {"x": [1.0, 2.0, 4.0], "y": [2.0, 3.0]},
    X,
    Input("y", "The values to place."),
    Attribute("side", one_of("left", "right"), "left", "Of equal elements."),
)
def _searchsorted(x: Node, y: Node, side: str) -> Node:
    check_dtype("searchsorted", x.dtype, ORDERED)
    check_dtype("searchsorted", y.dtype, ORDERED, "y")
    if len(x.shape) != 1:
        raise InvalidShapeError(f"x has shape {brief(x.shape)}; expected one axis", "x")
    if not differ_in_sign(x, y):
        return apply("_searchsorted", *map(_sortable, comparable(x, y)), side=side)
    # A y that x's dtype cannot hold lies before all of x, or after it all.
    x, end = (x, 0) if x.dtype == UINT64 else (x.astype(INT64), x.shape[0])
    found = apply("_searchsorted", x, y.astype(x.dtype), side=side)
    return apply("where", apply("less", y.astype(INT64), 0), integer(end), found)
