"""Special functions, with SciPy's names and arguments."""

import math as _math
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

import numpy as _np

from .._array import operands as _operands
from .._array.array import Array as _Array
from .._array.values import record as _record
from .._core import InvalidArgumentError as _InvalidArgumentError
from .._core.dtypes import at_least_single as _at_least_single
from .._core.dtypes import inexact as _inexact
from .._core.shapes import broadcast_shapes as _broadcast_shapes
from . import _creation, _dtypes, _elementwise, _manipulation, _scaling
from ._elementwise import stop_gradient as _stop_gradient
from ._elementwise import unary as _unary
from ._elementwise import where as _where
from ._reductions import Axes as _Axes
from ._reductions import reduce as _reduce

digamma = _unary("digamma", "The derivative of ln Γ(x).")
erfinv = _unary("erfinv", "The inverse of the error function.")
erf = _unary("erf", "The error function.")
expit = _unary("sigmoid", "The logistic function, 1 / (1 + e^-x).", "expit")
gammaln = _unary("lgamma", "ln |Γ(x)|.", "gammaln")
softplus = _unary("softplus", "ln(1 + e^x).")
erfc = _unary("erfc", "1 - erf(x), accurate in the tail.")
erfcx = _unary("erfcx", "exp(x²) erfc(x), which does not underflow.")
ndtr = _unary("ndtr", "The standard normal distribution function.")
log_ndtr = _unary("log_ndtr", "ln ndtr(x), accurate in both tails.")
ndtri = _unary("ndtri", "The standard normal quantile.")
logit = _unary("logit", "ln(x / (1 - x)).")
betaln = _elementwise.binary("betaln", "ln |Γ(x1) Γ(x2) / Γ(x1 + x2)|.", _operands.floating_pair)
xlogy = _elementwise.binary("xlogy", "x1 ln x2, which is 0 where x1 is.", _operands.floating_pair)
xlog1py = _elementwise.binary(
    "xlog1py", "x1 ln(1 + x2), which is 0 where x1 is.", _operands.floating_pair
)


def log_expit(x: _Any, /) -> _Array:
    """ln expit(x), accurate in both tails."""
    array = _manipulation.as_array(x)
    return -softplus(-_scaling.converted(array, _inexact(array.dtype)))


def multigammaln(a: _Any, d: int) -> _Array:
    """The logarithm of the multivariate gamma function of dimension d, as in a Wishart density.

    It is NaN unless a > (d - 1) / 2.

    Example:
        xp.special.multigammaln(degrees / 2, 3)
    """
    if not isinstance(d, int | float | _np.integer | _np.floating) or d < 1 or d % 1 != 0:
        detail = f"d is {type(d).__name__ if isinstance(d, _Array) else repr(d)}"
        raise _InvalidArgumentError(f"{detail}; expected a positive whole Python number", "d")
    array, d = _manipulation.as_array(a), int(d)
    wide = _scaling.widened(array)
    terms = gammaln(wide[..., None] - _creation.arange(d) / 2).sum(-1)
    # A factor, so that outside the domain the gradient is NaN too.
    out = terms * _where(wide > (d - 1) / 2, 1.0, _math.nan) + d * (d - 1) / 4 * _math.log(_math.pi)
    return _scaling.converted(out, _inexact(array.dtype))


def polygamma(n: _Any, x: _Any) -> _Array:
    """The nth derivative of digamma, for n from 0 to 8. An array of orders broadcasts against x.

    Another order is refused, or gives NaN if it is traced.
    """
    value = _elementwise.numeric(x)
    if isinstance(n, int):
        return _Array(_record("polygamma", value, n=n))
    orders = _manipulation.as_array(n)
    wanted = range(9) if orders._value.trace else _np.unique(_np.asarray(orders)).tolist()
    shape = _broadcast_shapes(orders.shape, value.spec.shape)
    out = _creation.full(shape, _math.nan, dtype=_inexact(value.spec.dtype))
    for order in wanted:
        order = int(order) if order % 1 == 0 else order
        out = _where(orders == order, _record("polygamma", value, n=order), out)
    return out


def _finite_peak(x: _Array, axis: _Axes) -> _Array:
    """Each line's largest element if that is finite, or else 0. It has no gradient."""
    peak = _stop_gradient(_scaling.largest(x, axis))
    return _where(_elementwise.isfinite(peak), peak, 0)


def _weighted_logsumexp(a: _Array, b: _Array, axis: _Axes) -> tuple[_Array, _Array]:
    """(ln |Σ b exp(a)|, a positive multiple of that sum), for wide a and b of one shape."""
    peak = _finite_peak(_where(b == 0, -_math.inf, a), axis)
    # The weights may make another term the largest, and take it out of range.
    logarithms = a - peak + _elementwise.log(abs(b))
    highest = _finite_peak(_where(b == 0, -_math.inf, logarithms), axis)
    shift = _where(abs(highest) < 300, 0, highest)
    # Beside a tiny weight the whole power would overflow, so it is applied in halves. A weight of 0
    # hides any exponent, but the derivative by that weight still overflows where it should.
    half = (a - peak - shift) * 0.5
    root = _elementwise.exp(_where((b == 0) & ~(half < 700), 700, half))
    terms = b * root * root
    total = terms.sum(axis, keepdims=True)
    # Near 1 the total's rounding error matters to its logarithm. Taking the total from the largest
    # term finds that error, unless two are largest.
    excess = (terms - _where(logarithms == highest, total, 0)).sum(axis, keepdims=True)
    error = _stop_gradient(excess / total).real
    error = _where(abs(error) < 2.0**-52, error, 0)
    return _elementwise.log(abs(total)) + error + shift + peak, total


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
    dtype = _inexact(_dtypes.common_dtype(a, b))
    a, b = _manipulation.broadcast_arrays(_scaling.widened(a), _scaling.widened(b))
    out, total = _weighted_logsumexp(a, b, axis)
    if not keepdims:
        axes = _manipulation.to_axes(axis, out.ndim)
        out, total = out.squeeze(axes), total.squeeze(axes)
    sign = _elementwise.sign(total)
    if return_sign:
        return out.astype(_scaling.real_floating(dtype)), sign.astype(dtype)
    if dtype.kind == "c":
        return (out + 1j * _elementwise.atan2(total.imag, total.real)).astype(dtype)
    return (out + _where(sign < 0, _math.nan, 0.0)).astype(dtype)


def log_softmax(x: _Any, axis: _Axes = None) -> _Array:
    """ln softmax(x). It keeps its digits where one share is nearly 1, and so does its gradient."""
    array = _manipulation.as_array(x)
    dtype = _inexact(array.dtype)
    array = _scaling.converted(array, _at_least_single(dtype))
    gaps = array - _finite_peak(array, axis)
    at_peak, powers = gaps == 0, _elementwise.exp(gaps)
    peaks = _where(at_peak, powers, 0).sum(axis, keepdims=True)
    others = _where(at_peak, 0, powers).sum(axis, keepdims=True)
    # For a lone peak, the gradient of the usual form would be 1 less a share that is nearly 1.
    lone = -_elementwise.log1p(others / peaks)
    usual = gaps - _elementwise.log1p(peaks - 1 + others)
    return _scaling.converted(_where(at_peak & (peaks == 1), lone, usual), dtype)


def softmax(x: _Any, axis: _Axes = None) -> _Array:
    """exp(x) / Σ exp(x) over `axis`, or over all axes."""
    array = _Array(_operands.to_value(x))
    if axis is not None and not isinstance(axis, tuple | list):
        return _Array(_record("softmax", array._value, axis=axis))
    lines = logsumexp(array, axis, keepdims=True).shape  # which also checks the axes
    order = sorted(range(array.ndim), key=lambda k: lines[k] == 1)
    moved = array.transpose(order)
    flat = moved.reshape(_math.prod(lines), array.size // max(_math.prod(lines), 1))
    return softmax(flat, 1).reshape(moved.shape).transpose(_np.argsort(order).tolist())


if not _TYPE_CHECKING:  # a type checker cannot compute this list, and finds the names without it
    __all__ = [name for name in dir() if not name.startswith("_")]
