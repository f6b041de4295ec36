"""The five ops and their gradients in float32 arithmetic, for GPUs whose float64 is slow.

These formulas serve float32 and the 16-bit floats, within the bounds of those that they replace.
Terms that need more than 24 bits are pairs of floats (see pairs.py).
"""

from collections.abc import Callable
from typing import Any

from .. import digamma, erfinv, reductions, scans
from ..chain_rule import in_mode
from . import cumprod, logsumexp, maps
from .cumprod import LONGEST_LINE
from .maps import elementwise

__all__ = ["LONGEST_LINE", "MAPS", "REDUCTIONS", "SCANS", "elementwise"]

# Each is by the float64 formula that it replaces.
MAPS: dict[Callable[..., Any], maps.PairedFormula] = {
    digamma.digamma: maps.digamma,
    digamma.trigamma: maps.trigamma,
    digamma.digamma_grad: maps.digamma_grad,
    erfinv.erfinv: maps.erfinv,
    erfinv.erfinv_grad_from_x: maps.erfinv_grad_from_x,
    erfinv.erfinv_grad_from_out: maps.erfinv_grad_from_out,
}


def _first_two(paired: maps.PairedFormula) -> maps.PairedFormula:
    """A mode or a mask changes only results that are not finite, which are never trusted."""
    return lambda x, out_grad, *_: paired(x, out_grad)


MAPS |= {
    in_mode(product, reverse, has_mask): _first_two(paired)
    for product, paired in (
        (digamma.digamma_product, maps.digamma_grad),
        (erfinv.product_from_x, maps.erfinv_grad_from_x),
        (erfinv.product_from_out, maps.erfinv_grad_from_out),
    )
    for reverse in (True, False)
    for has_mask in (True, False)
}
REDUCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    reductions.logsumexp: logsumexp.logsumexp,
    reductions.logsumexp_grad: logsumexp.logsumexp_grad,
}
SCANS: dict[Callable[..., Any], Callable[..., Any]] = {
    scans.cumprod: cumprod.cumprod,
    scans.cumprod_grad: cumprod.cumprod_grad,
    scans.cumprod_pullback: cumprod.cumprod_pullback,
}
