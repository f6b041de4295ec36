"""The cofactors of matrices, which are the determinant's gradient, from NumPy or CuPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

# Of the inverse of a balanced matrix, whose largest element is then about its condition number.
# Up to the first, its product with the determinant is accurate. Past the second, higher derivatives
# would lose most of their digits to cancellation.
_WELL_CONDITIONED, _ILL_CONDITIONED = 2.0**16, 2.0**36
_OF_ZEROS = -(1 << 30)  # the exponent of a row or column of zeros, which no others can make up for
_MATRIX = -2, -1


def _ldexp(xp: Any, x: Any, k: Any) -> Any:
    k = xp.clip(k, -5000, 5000).astype(np.int32)
    if x.dtype.kind == "c":
        return xp.stack([xp.ldexp(x.real, k), xp.ldexp(x.imag, k)], -1).view(x.dtype)[..., 0]
    return xp.ldexp(x, k)


def _balancing_exponents(xp: Any, x: Any) -> tuple[Any, Any]:
    """Of the rows and the columns: dividing by their powers leaves a peak near 1 in each."""
    exponents = xp.frexp(abs(x))[1].astype(np.int64)
    rows = xp.where(x == 0, _OF_ZEROS, exponents).max(-1, keepdims=True)
    return rows, xp.where(x == 0, _OF_ZEROS, exponents - rows).max(-2, keepdims=True)


def _by_svd(xp: Any, x: Any, slogdet: Callable[[Any], Any]) -> tuple[Any, Any, Any]:
    """(sign, logarithm, m), where the cofactors are sign e^logarithm m.

    Those of a diagonal matrix are the products of all its elements but one.
    """
    u, s, vh = xp.linalg.svd(x)
    ratios = xp.where(s > s[..., -1:], s[..., -1:] / s, 1)
    sign = slogdet(u)[0] * slogdet(vh)[0]
    return sign, xp.log(s[..., :-1]).sum(-1), ((u * ratios[..., None, :]) @ vh).conj()


def cofactors(xp: Any, x: Any, slogdet: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The cofactors, and the transposed inverse. That is NaN where x is nearly singular.

    Rows and columns are first balanced by powers of two, so only the results need be in range.
    """
    finite = xp.isfinite(x).all(_MATRIX, keepdims=True)
    x = xp.where(finite, x, 0)
    rows, columns = _balancing_exponents(xp, x)
    shifts = -(rows + columns)
    x = _ldexp(xp, x, shifts)

    sign, logarithm = map(xp.asarray, slogdet(x))
    singular = (sign == 0)[..., None, None]
    try:
        inverse = xp.linalg.inv(xp.where(singular, xp.eye(x.shape[-1]), x)).swapaxes(-1, -2)
    except np.linalg.LinAlgError:  # its own pivots were rounded otherwise
        inverse = xp.full_like(x, math.nan)
    condition = xp.where(singular, math.inf, abs(inverse).max(_MATRIX, keepdims=True))
    shares, hard = inverse.copy(), ~(condition < _WELL_CONDITIONED)[..., 0, 0]
    if hard.any():  # unless rounding leaves the determinant alone, as it does a triangular one
        steady = abs(slogdet(x.swapaxes(-1, -2))[1] - logarithm) < 1e-12
        hard = hard & ~(steady & xp.isfinite(condition[..., 0, 0]))
    if hard.any():
        sign[hard], logarithm[hard], shares[hard] = _by_svd(xp, x[hard], slogdet)

    power = xp.rint(xp.maximum(logarithm / math.log(2), _OF_ZEROS))
    mantissa = sign * xp.exp(logarithm - power * math.log(2))
    power = power + rows.sum(_MATRIX) + columns.sum(_MATRIX)
    found = _ldexp(xp, mantissa[..., None, None] * shares, power[..., None, None] + shifts)
    underflowed = abs(found).max(_MATRIX, keepdims=True) < np.finfo(x.dtype).tiny
    trusted = (condition < _ILL_CONDITIONED) & ~underflowed
    return xp.where(finite, found, math.nan), xp.where(
        trusted, _ldexp(xp, inverse, shifts), math.nan
    )
