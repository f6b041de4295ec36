"""Running sums and products along `axis`, which may be `exclusive`, and may go in `reverse`."""

from dataclasses import replace
from functools import partial
from typing import Any

from ..dtypes import BOOL, FLOAT32, DType
from ..graph import Node, apply, constant
from ..masks import Gradient, Mask, expanded, masked, mixing, whole_lines
from ..record import Input, Kind, Primitive, X, Y, backward
from ..shapes import check_operand
from ..tensors import TensorSpec
from .elementwise.chain_rule import scaled, times, wide
from .elementwise.families import conjugate
from .joins import concatenate
from .layout import along

_scan = partial(Primitive, kind=Kind.SCAN)


def _infer(x: TensorSpec, dtype: DType, **_: Any) -> TensorSpec:
    return TensorSpec(dtype, x.shape)


# x is cast to `dtype` first.
_CUMSUM, _CUMPROD = (_scan(name=name, infer=_infer) for name in ("_cumsum", "_cumprod"))


def _turned(node: Node) -> dict[str, Any]:
    """The axis and the ends of a scan, for one that runs the other way."""
    axis, exclusive, reverse = (node.attributes[k] for k in ("axis", "exclusive", "reverse"))
    return {"axis": axis, "exclusive": exclusive, "reverse": not reverse}


def _reached(used: Mask, shape: tuple[int, ...], **way: Any) -> Mask:
    """Whether any element so far is used."""
    if used is None and not way["exclusive"]:
        return None
    counted = expanded(used, shape).astype(FLOAT32)
    return apply("_cumsum", counted, dtype=FLOAT32, **way).astype(BOOL)


@backward(_CUMSUM)
def _cumsum_rule(g: Gradient, out: Node) -> Gradient:
    value = apply("_cumsum", g.value, dtype=out.dtype, **_turned(out))
    return Gradient(value, _reached(g.used, out.shape, **_turned(out)))


# With `zero_is_unused`, an out_grad of 0 passes nothing back. Without, it is a number like others.
_CUMPROD_GRAD = _scan(
    name="_cumprod_grad",
    inputs=(X, Input("out_grad", "")),
    infer=lambda x, **_: TensorSpec(x.dtype, x.shape),
)


@backward(_CUMPROD)
def _cumprod_rule(g: Gradient, out: Node) -> Gradient:
    used = _reached(g.used, out.shape, **_turned(out))
    x = masked(out["x"], used, infinities=True)  # or it would spoil the terms before it
    way = {name: value for name, value in out.attributes.items() if name != "dtype"}
    value = apply("_cumprod_grad", x, g.value, zero_is_unused=False, **way)
    return Gradient(masked(value, used), used)


# Second derivatives are written in the recurrence out[i + 1] = x[i] out[i] + y[i], out[0] = 0.
# It never divides, and its own gradients are the same recurrence from the other end.


def _infer_recur(x: TensorSpec, y: TensorSpec, **_: Any) -> TensorSpec:
    check_operand("a recurrence", y.shape, x.shape)
    return y


def _recur_by_y(g: Node, out: Node) -> Node:
    axis, reverse = out.attributes["axis"], out.attributes["reverse"]
    return apply("_recur", conjugate(out["x"]), g, axis=axis, reverse=not reverse)


def _recur_by_x(g: Node, out: Node) -> Node:
    return times(out, _recur_by_y(g, out), out.dtype)


_scan(
    name="_recur",
    inputs=(X, Y),
    infer=_infer_recur,
    rules={"x": mixing(_recur_by_x, whole_lines), "y": mixing(_recur_by_y, whole_lines)},
)


def _pushed(h: Gradient, grad: Node) -> tuple[Node, Node, Node, dict[str, Any]]:
    """x as it was scanned, h times the products before each element, and their recurrence.

    All are wide, so that only the rule's result is rounded to a narrow dtype.
    """
    way = {name: grad.attributes[name] for name in ("axis", "reverse")}
    x = wide(grad["x"].astype(grad["out_grad"].dtype))
    before = apply("_cumprod", x, dtype=x.dtype, exclusive=True, **way)
    steps = scaled(h._replace(value=h.value.astype(x.dtype)), conjugate(before), x.dtype).value
    return x, steps, apply("_recur", x, steps, **way), way


@backward(_CUMPROD_GRAD, "out_grad")
def _grad_by_out_grad(h: Gradient, grad: Node) -> Gradient:
    x, steps, earlier, way = _pushed(h, grad)
    exclusive = grad.attributes["exclusive"]
    used = _reached(h.used, x.shape, exclusive=exclusive, **way)
    value = earlier if exclusive else steps + times(conjugate(x), earlier, x.dtype)
    return Gradient(masked(value, used), used)


def _grad_by_x(h: Node, grad: Node) -> Node:
    """x_grad is the products before each element times `tails`, and x moves both."""
    x, _, earlier, way = _pushed(Gradient(h), grad)
    g, back = wide(grad["out_grad"]), {**way, "reverse": not way["reverse"]}
    if grad.attributes["exclusive"]:
        tails = apply("_recur", conjugate(x), g, **back)
    else:
        tails = g + apply("_recur", conjugate(x), times(x, g, x.dtype), **back)
    weights = times(conjugate(tails), conjugate(h), x.dtype)
    of_products = apply("_cumprod_grad", x, weights, zero_is_unused=False, exclusive=True, **way)
    return of_products + times(conjugate(tails), conjugate(earlier), x.dtype)


_CUMPROD_GRAD.rules["x"] = mixing(_grad_by_x, whole_lines)

# A scan along axis 0 that starts again at each of `boundaries`. `combines` is cumsum, cumprod, or
# recurrence: out = x out + y.
_SEGMENTED = _scan(
    name="_segmented_scan",
    inputs=(Input("boundaries", ""), X, replace(Y, required=False)),
    infer=lambda x, **_: TensorSpec(x.dtype, x.shape),
)


def segmented(combines: str, boundaries: Node, reverse: bool, *operands: Node) -> Node:
    return apply("_segmented_scan", boundaries, *operands, combines=combines, reverse=reverse)


def shifted(x: Node, boundaries: Node, reverse: bool, fill: float) -> Node:
    """Each row's predecessor in the direction of a scan, or `fill` where a sequence starts."""
    if x.shape[0] < 1:
        return x
    filler = constant(fill).broadcast((1, *x.shape[1:]), x.dtype)
    parts = (along(x, 0, 1, None), filler) if reverse else (filler, along(x, 0, None, -1))
    starts = along(boundaries, 0, *((1, None) if reverse else (None, -1)))
    starts = starts.reshape((x.shape[0], *[1] * (len(x.shape) - 1)))
    return apply("where", starts, filler, concatenate(parts, 0))


@backward(_SEGMENTED, "y")
def _tails(g: Gradient, out: Node) -> Gradient:
    """What each step's result is worth, with all that follow from it."""
    boundaries, back = out["boundaries"], not out.attributes["reverse"]
    used = g.used and segmented("cumsum", boundaries, back, wide(expanded(g.used, out.shape)))
    if out.attributes["combines"] == "cumsum":
        return Gradient(segmented("cumsum", boundaries, back, g.value), used)
    factors = shifted(conjugate(masked(out["x"], used, infinities=True)), boundaries, back, 0)
    return Gradient(segmented("recurrence", boundaries, back, factors, g.value), used)


@backward(_SEGMENTED, "x")
def _segmented_by_x(g: Gradient, out: Node) -> Gradient:
    if (combines := out.attributes["combines"]) == "cumsum":
        return _tails(g, out)
    before = shifted(out, out["boundaries"], out.attributes["reverse"], combines == "cumprod")
    return scaled(_tails(g, out), before, out.dtype)
