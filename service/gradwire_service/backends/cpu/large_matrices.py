"""The routines for one large matrix that NumPy would run without releasing the GIL.

It releases it only for a call with over 500 results, however long the call takes. SciPy's LU and QR
factorisations always release it.
"""

from typing import Any

import numpy as np
from scipy import linalg  # type: ignore[import-untyped]

from ..cofactors import cofactors
from ..routines import Routine, factoring

_FEW_RESULTS = 500


def _slogdet(x: Any) -> tuple[Any, Any]:
    """x may have a batch axis of size 1."""
    (getrf,) = linalg.get_lapack_funcs(["getrf"], [x])
    factors, pivots, zero_pivot = getrf(x.reshape(x.shape[-2:]))
    diagonal, swaps = factors.diagonal(), np.count_nonzero(pivots != np.arange(len(pivots)))
    sign, logarithm = np.sign(diagonal).prod() * (-1) ** swaps, np.log(abs(diagonal)).sum()
    if zero_pivot:
        sign, logarithm = 0, -np.inf
    return np.full(x.shape[:-2], sign, x.dtype), np.full(x.shape[:-2], logarithm)


def _det(_: Any, x: Any) -> Any:
    sign, logarithm = _slogdet(x)
    return sign * np.exp(logarithm)


def _qr(_: Any, x: Any, full: bool) -> Any:
    return linalg.qr(x, mode="full" if full else "economic", check_finite=False)


def _svdvals(_: Any, x: Any) -> Any:
    """Those of a thin matrix are those of its small triangular factor."""
    if min(x.shape) > _FEW_RESULTS:
        return np.linalg.svdvals(x)
    tall = x if x.shape[0] > x.shape[1] else x.T
    # Scaled, so that no column's norm overflows or is subnormal.
    scale = 2.0 ** np.clip(np.frexp(abs(x).max())[1], -1000, 1000)
    scaled = np.divide(tall, scale, order="F")
    _, triangle = linalg.qr(scaled, overwrite_a=True, mode="raw", check_finite=False)
    return np.linalg.svdvals(triangle) * scale


ROUTINES: dict[str, Routine] = {
    "det": _det,
    "slogdet": lambda _, x: _slogdet(x),
    "cofactors": lambda xp, x: cofactors(xp, x, _slogdet),
    "qr": factoring(_qr),
    "svdvals": factoring(_svdvals),
}
