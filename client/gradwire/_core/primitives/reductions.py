"""Sums, means and maxima over `axes`, which stay with size 1."""

import math
from collections.abc import Callable
from typing import Any

from ..dtypes import FLOAT64, INT64, INTEGERS, UINT64, DType
from ..graph import Node, apply
from ..masks import Gradient, both, masked, summed, whole_lines
from ..record import Kind, Primitive, backward, custom_gradient
from ..shapes import floating, product
from ..tensors import TensorSpec


def reduction(name: str, result_dtype: Callable[..., DType], rule: Callable[..., Any]) -> Primitive:
    """`result_dtype` takes x's spec and the further attributes."""

    def infer(x: TensorSpec, axes: tuple[int, ...], **attributes: Any) -> TensorSpec:
        shape = tuple(1 if k in axes else size for k, size in enumerate(x.shape))
        return TensorSpec(result_dtype(x, **attributes), shape)

    return Primitive(name=name, kind=Kind.REDUCTION, costly=True, infer=infer, rules={"x": rule})


def sum_dtype(dtype: DType) -> DType:
    return INT64 if dtype in INTEGERS and dtype != UINT64 else dtype


def _spread(g: Gradient, out: Node) -> Gradient:
    return Gradient(g.value.broadcast(out["x"].shape, out["x"].dtype), g.used)


# It is rounded to `dtype`. With `of_products` it need be no more accurate than a matrix product.
reduction("_sum", lambda x, dtype, of_products=False: dtype, _spread)


def _mean_rule(g: Gradient, out: Node) -> Gradient:
    count = product(out["x"].shape[k] for k in out.attributes["axes"])
    value, used = _spread(g._replace(value=g.value / count), out)
    return Gradient(apply("_mean_grad", value, g.value, **out.attributes), used)


@backward(custom_gradient("_mean_grad", "out_grad"), "out_grad")
def _mean_again(h: Gradient, grad: Node) -> Gradient:
    """A sum that was divided afterwards could overflow."""
    value = apply("_mean", h.value, **grad.attributes)
    return Gradient(value, h.used and whole_lines(h.used, grad))


reduction("_mean", lambda x: floating("mean", x), _mean_rule)


def shared_by_ties(g: Gradient, x: Node, peak: Node, count: Callable[[Node], Node]) -> Gradient:
    """The gradient of x from that of its peak. All are NaN where that is.

    `g` and `peak` broadcast against x, and so does what `count` makes of a mask of the ties.
    """
    ties = count(apply("equal", x, peak))
    share = g.value / apply("where", apply("equal", ties, 0), math.nan, ties)
    chosen = apply("logical_not", apply("less", x, peak))
    value = apply("where", chosen, masked(share.astype(g.value.dtype), g.used), 0)
    return Gradient(value, both(g.used, chosen))


def _max_rule(g: Gradient, out: Node) -> Gradient:
    axes = out.attributes["axes"]
    return shared_by_ties(g, out["x"], out, lambda ties: summed(ties.astype(FLOAT64), axes))


reduction("_max", lambda x: x.dtype, _max_rule)  # it compares in float64
