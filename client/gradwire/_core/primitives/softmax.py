"""logsumexp, its gradient the softmax, and its Hessian, which is the softmax's Jacobian.

With shares p, the Jacobian's product with h is p (h - Σ p h). Where one share is near 1 that
difference cancels. So the h of that element is first taken from every h, which changes nothing.
"""

import math

from ..dtypes import at_least_single
from ..graph import Node, apply, full
from ..masks import mixing, summed, whole_lines
from ..record import Input, Kind, Primitive, X, custom_gradient
from ..shapes import floating
from .elementwise.chain_rule import times, zero_times
from .elementwise.families import private_map
from .reductions import reduction

private_map("_if_dominant", "share", "out_grad")
private_map("_weighted_difference", "share", "a", "b")
private_map("_less_share", "share", "term", "total")

_SOFTMAX = custom_gradient("_softmax", "logits")
_PRODUCT = custom_gradient("_softmax_grad", "logits", "shares", "out_grad")


def softmax(x: Node, axes: tuple[int, ...]) -> Node:
    ones = full(apply("_logsumexp", x, axes=axes), 1)
    return apply("_softmax", apply("_logsumexp_grad", x, ones, axes=axes), x, axes=axes)


def _working_shares(x: Node, axes: tuple[int, ...]) -> Node:
    """Softmax, in float32 for a 16-bit x."""
    return softmax(x.astype(at_least_single(x.dtype)), axes)


def _total(terms: Node, shares: Node) -> Node:
    return summed(terms, shares.attributes["axes"])


def _dominant(shares: Node, h: Node) -> Node:
    """Each line's h where its share is over 2/3, or 0 if none is. It has no gradient."""
    return _total(apply("_if_dominant", shares, h, dtype=h.dtype), shares)


def _jacobian_product(shares: Node, h: Node) -> Node:
    """`shares` is a result of `softmax`."""
    terms = apply("_weighted_difference", shares, h, _dominant(shares, h), dtype=shares.dtype)
    product = apply("_less_share", shares, terms, _total(terms, shares), dtype=shares.dtype)
    return apply("_softmax_grad", product, shares["logits"], shares, h, **shares.attributes)


def _softmax_rule(g: Node, out: Node) -> Node:
    """A logit of -inf has a share of exactly 0, which any gradient leaves alone."""
    g = zero_times(apply("not_equal", out["logits"], -math.inf), g, g.dtype)
    narrow = out.dtype != at_least_single(out.dtype)
    return _jacobian_product(_working_shares(out["logits"], **out.attributes) if narrow else out, g)


def _product_by_out_grad(v: Node, product: Node) -> Node:
    return _jacobian_product(product["shares"], v)  # the Jacobian is symmetric


def _product_by_logits(v: Node, product: Node) -> Node:
    shares = product["shares"]

    def centred(h: Node) -> Node:
        shifted = h.astype(shares.dtype) - _dominant(shares, h)
        return shifted - _total(times(shares, shifted, shares.dtype), shares)

    return _jacobian_product(shares, times(centred(v), centred(product["out_grad"])))


_SOFTMAX.rules["logits"] = mixing(_softmax_rule, whole_lines)
_PRODUCT.rules["out_grad"] = mixing(_product_by_out_grad, whole_lines)
_PRODUCT.rules["logits"] = mixing(_product_by_logits, whole_lines)


def _logsumexp_rule(g: Node, out: Node) -> Node:
    return apply("_logsumexp_grad", out["x"], g, **out.attributes)


def _grad_by_out_grad(h: Node, grad: Node) -> Node:
    shares = _working_shares(grad["x"], **grad.attributes)
    return summed(times(shares, h, shares.dtype), grad.attributes["axes"], h.dtype)


def _grad_by_x(h: Node, grad: Node) -> Node:
    product = _jacobian_product(_working_shares(grad["x"], **grad.attributes), h)
    return times(product, grad["out_grad"], h.dtype)


reduction("_logsumexp", lambda x: floating("logsumexp", x), mixing(_logsumexp_rule, lambda m, _: m))
# out_grad, which has one element for each line, times the softmax of x.
Primitive(
    name="_logsumexp_grad",
    kind=Kind.REDUCTION,
    inputs=(X, Input("out_grad", "")),
    infer=lambda x, **_: x,
    rules={
        "x": mixing(_grad_by_x, whole_lines),
        "out_grad": mixing(_grad_by_out_grad, whole_lines),
    },
)
