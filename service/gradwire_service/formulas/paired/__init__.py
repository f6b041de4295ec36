"""The five ops and their gradients in float32 arithmetic, for GPUs whose float64 is slow.

These formulas serve float32 and the 16-bit floats, within the bounds of those that they replace.
Terms that need more than 24 bits are pairs of floats (see pairs.py).
"""

from collections.abc import Callable
from typing import Any

from .. import digamma, erfinv, reductions, scans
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
REDUCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    reductions.logsumexp: logsumexp.logsumexp,
    reductions.logsumexp_grad: logsumexp.logsumexp_grad,
}
SCANS: dict[Callable[..., Any], Callable[..., Any]] = {
    scans.cumprod: cumprod.cumprod,
    scans.cumprod_grad: cumprod.cumprod_grad,
}
