"""Special functions, with SciPy's names and arguments."""

import math as _math
from typing import Any as _Any

from .._array import operands as _operands
from .._array.array import Array as _Array
from .._array.values import record as _record
from ._elementwise import unary as _unary
from ._reductions import Axes as _Axes
from ._reductions import reduce as _reduce

__all__ = [
    "digamma",
    "erf",
    "erfinv",
    "expit",
    "gammaln",
    "logsumexp",
    "polygamma",
    "softmax",
    "softplus",
]

digamma = _unary("digamma", "The derivative of ln Γ(x).")
erfinv = _unary("erfinv", "The inverse of the error function.")
erf = _unary("erf", "The error function.")
expit = _unary("sigmoid", "The logistic function, 1 / (1 + e^-x).", "expit")
gammaln = _unary("lgamma", "ln |Γ(x)|.", "gammaln")
softplus = _unary("softplus", "ln(1 + e^x).")


def polygamma(n: int, x: _Any) -> _Array:
    """The nth derivative of digamma, for n from 0 to 8."""
    return _Array(_record("polygamma", _operands.to_value(x), n=n))


def logsumexp(a: _Any, axis: _Axes = None, *, keepdims: bool = False) -> _Array:
    """ln Σ exp(a) over `axis`, or over all axes, without overflow.

    Example:
        xp.special.logsumexp(scores, axis=1)
    """
    return _Array(_reduce("logsumexp", _operands.to_value(a), axis, keepdims))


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
