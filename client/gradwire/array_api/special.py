"""Special functions, with SciPy's names and arguments."""

import math as _math
from typing import Any as _Any

from .._array import operands as _operands
from .._array.array import Array as _Array
from .._array.values import record as _record
from . import _elementwise, _manipulation
from ._elementwise import unary as _unary
from ._reductions import Axes as _Axes
from ._reductions import reduce as _reduce

__all__ = [
    "betaln",
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gammaln",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "polygamma",
    "softmax",
    "softplus",
    "xlogy",
]

digamma = _unary("digamma", "The derivative of ln Γ(x).")
erfinv = _unary("erfinv", "The inverse of the error function.")
erf = _unary("erf", "The error function.")
expit = _unary("sigmoid", "The logistic function, 1 / (1 + e^-x).", "expit")
gammaln = _unary("lgamma", "ln |Γ(x)|.", "gammaln")
softplus = _unary("softplus", "ln(1 + e^x).")
erfc = _unary("erfc", "1 - erf(x), accurate in the tail.")
ndtr = _unary("ndtr", "The standard normal distribution function.")
log_ndtr = _unary("log_ndtr", "ln ndtr(x), accurate in both tails.")
ndtri = _unary("ndtri", "The standard normal quantile.")
logit = _unary("logit", "ln(x / (1 - x)).")
betaln = _elementwise.binary("betaln", "ln |Γ(x1) Γ(x2) / Γ(x1 + x2)|.", _operands.floating_pair)
xlogy = _elementwise.binary("xlogy", "x1 ln x2, which is 0 where x1 is.", _operands.floating_pair)


def polygamma(n: int, x: _Any) -> _Array:
    """The nth derivative of digamma, for n from 0 to 8."""
    return _Array(_record("polygamma", _operands.to_value(x), n=n))


def _less_peak(x: _Array, axis: _Axes) -> tuple[_Array, _Array]:
    """x less each line's largest element if that is finite, and what was taken."""
    if not x.size:
        return x, x.sum(axis, keepdims=True)
    peak = _elementwise.stop_gradient(x.max(axis, keepdims=True))
    peak = _elementwise.where(_elementwise.isfinite(peak), peak, 0)
    return x - peak, peak


def _floating(x: _Any) -> _Array:
    array = _manipulation.as_array(x)
    return array * 1.0 if array.dtype.kind in "biu" else array


def logsumexp(
    a: _Any, axis: _Axes = None, b: _Any = None, keepdims: bool = False, return_sign: bool = False
) -> _Any:
    """ln Σ b exp(a) over `axis`, or over all axes, without overflow.

    A negative sum gives NaN. With `return_sign` the result is (ln |sum|, its sign).

    Example:
        xp.special.logsumexp(scores, axis=1)
    """
    if b is None:
        out = _Array(_reduce("logsumexp", _elementwise.numeric(a), axis, keepdims))
        if not return_sign:
            return out
        return out, _elementwise.where(out == -_math.inf, 0, _elementwise.sign(abs(out) + 1))
    exponents, weights = _manipulation.broadcast_arrays(_floating(a), b)
    _, peak = _less_peak(_elementwise.where(weights == 0, -_math.inf, exponents), axis)
    powers = _elementwise.exp(exponents - peak)
    powers = _elementwise.where((weights == 0) & ~_elementwise.isfinite(powers), 0, powers)
    total = (weights * powers).sum(axis, keepdims=keepdims)
    out = _elementwise.log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (out, _elementwise.sign(total)) if return_sign else out


def log_softmax(x: _Any, axis: _Axes = None) -> _Array:
    """ln softmax(x), which keeps its digits where one share is nearly 1."""
    gaps, _ = _less_peak(_floating(x), axis)
    return gaps - _Array(_reduce("logsumexp", gaps._value, axis, True))


def softmax(x: _Any, axis: _Axes = None) -> _Array:
    """exp(x) / Σ exp(x) over `axis`, or over all axes."""
    array = _Array(_operands.to_value(x))
    if axis is not None and not isinstance(axis, tuple | list):
        return _Array(_record("softmax", array._value, axis=axis))
    lines = logsumexp(array, axis, keepdims=True).shape  # which also checks the axes
    order = sorted(range(array.ndim), key=lambda k: lines[k] == 1)
    moved = array.transpose(order)
    flat = moved.reshape(_math.prod(lines), array.size // max(_math.prod(lines), 1))
    return (
        softmax(flat, 1).reshape(moved.shape).transpose([order.index(k) for k in range(array.ndim)])
    )
