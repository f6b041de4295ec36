"""Softmax over any axes, and the product with its Jacobian, which is logsumexp's Hessian.

With shares p, the product with h is p (h - Σ p h). Where one share is near 1 that difference
cancels. So the h of that element is first taken from every h, which changes nothing else.
"""

import math
from typing import Any

from ..graph import Node, apply, full
from ..masks import any_over
from ..record import custom_gradient
from .chain_rule import at_least_single, times, zero_times
from .elementwise import private_map
from .masking import mixing
from .reducing import reduced_axes

private_map("_if_dominant", "share", "out_grad")
private_map("_weighted_difference", "share", "a", "b")
private_map("_less_share", "share", "term", "total")

_SOFTMAX = custom_gradient("_softmax", "logits")
_PRODUCT = custom_gradient("_softmax_grad", "logits", "shares", "out_grad")


def softmax(x: Node, **axes: Any) -> Node:
    """`axes` are logsumexp's attributes."""
    ones = full(apply("logsumexp", x, **axes), 1)
    return apply("_softmax", apply("logsumexp_grad", x, out_grad=ones, **axes), x, **axes)


def working_shares(x: Node, **axes: Any) -> Node:
    """Softmax, in float32 for a 16-bit x."""
    return softmax(x.astype(at_least_single(x.dtype)), **axes)


def _total(terms: Node, shares: Node) -> Node:
    return apply("sum", terms, **{**shares.attributes, "keepdim": True})


def _dominant(shares: Node, h: Node) -> Node:
    """Each line's h where its share is over 2/3, or 0 if none is. It has no gradient."""
    return _total(apply("_if_dominant", shares, h, dtype=h.dtype), shares)


def jacobian_product(shares: Node, h: Node) -> Node:
    """`shares` is a result of `softmax`."""
    terms = apply("_weighted_difference", shares, h, _dominant(shares, h), dtype=shares.dtype)
    product = apply("_less_share", shares, terms, _total(terms, shares), dtype=shares.dtype)
    return apply("_softmax_grad", product, shares["logits"], shares, h)


def _lines(used: Node, node: Node) -> Node:
    rank, shares = len(node.shape), node.inputs.get("shares", node)
    return any_over(used, rank, reduced_axes(rank, **{"reduce_all": False, **shares.attributes}))


def _softmax_rule(g: Node, out: Node) -> Node:
    """A logit of -inf has a share of exactly 0, which any gradient leaves alone."""
    g = zero_times(apply("not_equal", out["logits"], -math.inf), g, g.dtype)
    narrow = out.dtype != at_least_single(out.dtype)
    return jacobian_product(working_shares(out["logits"], **out.attributes) if narrow else out, g)


def _by_out_grad(v: Node, product: Node) -> Node:
    return jacobian_product(product["shares"], v)  # the Jacobian is symmetric


def _by_logits(v: Node, product: Node) -> Node:
    shares = product["shares"]

    def centred(h: Node) -> Node:
        shifted = h.astype(shares.dtype) - _dominant(shares, h)
        return shifted - _total(times(shares, shifted, shares.dtype), shares)

    return jacobian_product(shares, times(centred(v), centred(product["out_grad"])))


_SOFTMAX.rules["logits"] = mixing(_softmax_rule, _lines)
_PRODUCT.rules.update(out_grad=mixing(_by_out_grad, _lines), logits=mixing(_by_logits, _lines))
