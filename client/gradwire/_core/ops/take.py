from typing import Any

from ..attributes import INTEGER, Attribute
from ..dtypes import BOOL, FLOAT32, FLOAT64, INT64, INTEGERS
from ..graph import Node, apply
from ..record import Input, Op, X
from ..tensors import TensorSpec
from .masking import moving
from .shapes import REALS, check_dtype, check_operand, resolve_axis

_DTYPES = (*REALS, BOOL)
INDICES = Input(
    "indices",
    "Positions on the axis; negative ones count from the end.",
    checked=True,
    list_dtype=lambda **_: INT64,
)
_INPUTS = X, INDICES
# Other ops may give take, _add_at and _max_at a further attribute, `refusal`. A negative index is
# then out of range too, and that text is the error's, with {index} and {size} filled in.


def _infer(x: TensorSpec, indices: TensorSpec, axis: int | None, **_: Any) -> TensorSpec:
    check_dtype("take", x.dtype, _DTYPES)
    check_dtype("take", indices.dtype, INTEGERS, "indices")
    if axis is None:
        return TensorSpec(x.dtype, indices.shape)
    axis = resolve_axis(axis, len(x.shape), "axis")
    return TensorSpec(x.dtype, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def as_terms(x: Node) -> Node:
    """In a dtype that `_add_at` and `_max_at` read. Their results are float64."""
    return x if x.dtype in (FLOAT32, BOOL) else x.astype(FLOAT64)


def _rule(g: Node, out: Node) -> Node:
    return apply("_add_at", as_terms(g), out["indices"], shape=out["x"].shape, **out.attributes)


Op(
    name="take",
    summary="The elements at some positions along an axis.",
    formula="out[…, k, …] = x[…, indices[k], …]",
    dtypes=_DTYPES,
    example={"x": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], "indices": [2, 0, 2], "axis": 1},
    inputs=_INPUTS,
    attributes=(Attribute("axis", INTEGER, None, "The axis; by default x is flattened."),),
    infer=_infer,
    rules={"x": moving(_rule, selects=True)},
)


def _infer_add_at(
    x: TensorSpec, indices: TensorSpec, shape: tuple[int, ...], axis: int | None, **_: Any
) -> TensorSpec:
    whole = TensorSpec(FLOAT64, shape)
    check_operand("take's gradient", x.shape, _infer(whole, indices, axis).shape)
    return whole


def _add_at_rule(g: Node, out: Node) -> Node:
    terms = g if g.dtype == BOOL else g.astype(out["x"].dtype)
    along = {name: value for name, value in out.attributes.items() if name != "shape"}
    return apply("take", terms, out["indices"], **along)


Op(
    name="_add_at",
    inputs=_INPUTS,
    infer=_infer_add_at,
    rules={"x": moving(_add_at_rule)},
)
