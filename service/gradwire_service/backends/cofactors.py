"""The cofactors of matrices, which are the determinant's gradient, from NumPy or CuPy."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..formulas.matrices import ILL_CONDITIONED

# Of the inverse of a balanced matrix, whose largest element is then about its condition number.
# Up to this, its product with the determinant is accurate. Past ILL_CONDITIONED, higher derivatives
# would lose most of their digits to cancellation.
WELL_CONDITIONED = 2.0**16
_OF_ZEROS = -(1 << 30)  # the exponent of a row or column of zeros, which no others can make up for
_SVD_ERROR = 2.0**-46  # relative to the largest singular value
_MATRIX = -2, -1

_Routine: TypeAlias = Callable[..., Any]


def _ldexp(xp: Any, x: Any, k: Any) -> Any:
    k = xp.clip(k, -5000, 5000).astype(np.int32)
    if x.dtype.kind == "c":
        return xp.stack([xp.ldexp(x.real, k), xp.ldexp(x.imag, k)], -1).view(x.dtype)[..., 0]
    return xp.ldexp(x, k)


def _balancing_exponents(xp: Any, x: Any) -> tuple[Any, Any]:
    """Of the rows and the columns: dividing by their powers leaves a peak near 1 in each.

    Either may go first. The order that takes out less leaves the larger determinant, and is chosen.
    """
    exponents, zero = xp.frexp(abs(x))[1].astype(np.int64), x == 0

    def peaks(exponents: Any, axis: int) -> Any:
        return xp.where(zero, _OF_ZEROS, exponents).max(axis, keepdims=True)

    def total(rows: Any, columns: Any) -> Any:
        return rows.sum(_MATRIX, keepdims=True) + columns.sum(_MATRIX, keepdims=True)

    rows, columns = peaks(exponents, -1), peaks(exponents, -2)
    later_rows, later_columns = peaks(exponents - columns, -1), peaks(exponents - rows, -2)
    rows_first = total(rows, later_columns) <= total(later_rows, columns)
    return xp.where(rows_first, rows, later_rows), xp.where(rows_first, later_columns, columns)


def _checked_by_svd(
    xp: Any, x: Any, slogdet: _Routine, svd: _Routine, sign: Any, logarithm: Any, inverse: Any
) -> tuple[Any, Any, Any]:
    """(sign, logarithm, m), where the cofactors are sign e^logarithm m.

    The SVD always gives them, from the products of all singular values but one. The determinant
    times the inverse is kept where the two agree, since it gets the small cofactors right too.
    """
    u, s, vh = svd(x)
    ratios = xp.where(s > s[..., -1:], s[..., -1:] / s, 1)
    m = ((u * ratios[..., None, :]) @ vh).conj()
    svd_sign, svd_logarithm = slogdet(u)[0] * slogdet(vh)[0], xp.log(s[..., :-1]).sum(-1)

    factor = sign / svd_sign * xp.exp(logarithm - svd_logarithm)
    difference = abs(factor[..., None, None] * inverse - m).max(_MATRIX)
    rounding = _SVD_ERROR * s[..., 0] / s[..., max(s.shape[-1] - 2, 0)]
    agree = (sign != 0) & (difference <= rounding)
    return (
        xp.where(agree, sign, svd_sign),
        xp.where(agree, logarithm, svd_logarithm),
        xp.where(agree[..., None, None], inverse, m),
    )


def cofactors(
    xp: Any, x: Any, slogdet: _Routine, solve: _Routine, svd: _Routine
) -> tuple[Any, Any]:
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
        identity = xp.broadcast_to(xp.eye(x.shape[-1], dtype=x.dtype), x.shape)
        inverse = solve(xp.where(singular, identity, x), identity).swapaxes(-1, -2)
    except np.linalg.LinAlgError:  # its own pivots were rounded otherwise
        inverse = xp.full_like(x, math.nan)
    condition = xp.where(singular, math.inf, abs(inverse).max(_MATRIX, keepdims=True))
    shares, hard = inverse.copy(), ~(condition < WELL_CONDITIONED)[..., 0, 0]
    if hard.any():
        by_inverse = sign[hard], logarithm[hard], inverse[hard]
        checked = _checked_by_svd(xp, x[hard], slogdet, svd, *by_inverse)
        sign[hard], logarithm[hard], shares[hard] = checked

    power = xp.rint(xp.maximum(logarithm / math.log(2), _OF_ZEROS))
    mantissa = sign * xp.exp(logarithm - power * math.log(2))
    power = power + rows.sum(_MATRIX) + columns.sum(_MATRIX)
    found = _ldexp(xp, mantissa[..., None, None] * shares, power[..., None, None] + shifts)
    underflowed = abs(found).max(_MATRIX, keepdims=True) < np.finfo(x.dtype).tiny
    trusted = (condition < ILL_CONDITIONED) & ~underflowed
    inverse = _ldexp(xp, inverse, shifts)
    return xp.where(finite, found, math.nan), xp.where(trusted, inverse, math.nan)
