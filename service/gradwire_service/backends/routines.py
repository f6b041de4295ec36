"""Call kernels that the backend's array library computes: sorting, factorisations, complex numbers.

A routine takes NumPy or CuPy, and then that library's arrays and the kernel's options.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwire._core import InvalidArgumentError

from ..lowering.kernels import Call

# The libraries cannot be interrupted, so they get about this many elements at a time.
_PIECE_ELEMENTS = 1 << 18
_FAULTS = {"cholesky": "a matrix is not positive definite", "solve": "a matrix is singular"}


def _side_by_side(xp: Any, x: Any, factors: Sequence[Any]) -> Any:
    return xp.concatenate([each.reshape(*x.shape[:-2], -1) for each in factors], axis=-1)


def _factoring(compute: Callable[..., Sequence[Any]]) -> Callable[..., Any]:
    def routine(xp: Any, x: Any, **options: Any) -> Any:
        if not xp.isfinite(x).all():  # on which LAPACK may never end
            raise np.linalg.LinAlgError("a matrix has NaN or an infinity")
        return _side_by_side(xp, x, compute(xp.linalg, x, **options))

    return routine


def _wide(x: Any) -> Any:
    """CuPy flushes float32's subnormals."""
    return x.astype(np.complex128, copy=False)


def _complex_function(xp: Any, x: Any, function: str) -> Any:
    if function == "expm1":  # NumPy's gives NaN for most input that is not finite
        return xp.where(xp.isfinite(x), xp.expm1(_wide(x)), xp.exp(_wide(x)) - 1)
    return getattr(xp, f"arc{function[1:]}" if function[0] == "a" else function)(_wide(x))


_ROUTINES: dict[str, Callable[..., Any]] = {
    "argsort": lambda xp, x: xp.argsort(x, axis=-1, kind="stable"),
    "searchsorted": lambda xp, x, y, side: xp.searchsorted(x[0], y, side),
    "complex_function": _complex_function,
    "complex_divide": lambda xp, x, y: _wide(x) / _wide(y),
    "complex_pow": lambda xp, x, y: xp.power(_wide(x), _wide(y)),
    "cholesky": lambda xp, x: xp.linalg.cholesky(x),
    "solve": lambda xp, x, y: xp.linalg.solve(x, y),
    "det": lambda xp, x: xp.linalg.det(x),
    "slogdet": lambda xp, x: _side_by_side(xp, x, xp.linalg.slogdet(x)),
    "eigh": _factoring(lambda linalg, x: linalg.eigh(x)),
    "qr": _factoring(lambda linalg, x, full: linalg.qr(x, "complete" if full else "reduced")),
    "svd": _factoring(lambda linalg, x, full: linalg.svd(x, full_matrices=full)),
    "svdvals": _factoring(lambda linalg, x: [linalg.svd(x, compute_uv=False)]),
}


def run_routine(xp: Any, kernel: Call, arrays: Sequence[Any], check: Callable[[], None]) -> None:
    """`arrays` are the kernel's views. Their first axis is a batch, which is taken in pieces."""
    *inputs, out = arrays
    moving = (view for view in (*kernel.inputs, *kernel.outputs) if view.strides[0])
    step = max(_PIECE_ELEMENTS // max((math.prod(v.shape[1:]) for v in moving), default=1), 1)
    for start in range(0, len(out), step):
        check()
        piece = slice(start, start + step)
        try:
            found = _ROUTINES[kernel.name](xp, *(x[piece] for x in inputs), **dict(kernel.options))
            # A pivot may be too small to divide by, and yet not 0.
            overflows = kernel.name in _FAULTS and not xp.isfinite(found).all()
            if overflows and all(xp.isfinite(x[piece]).all() for x in inputs):
                raise np.linalg.LinAlgError
        except np.linalg.LinAlgError as error:
            detail = _FAULTS.get(kernel.name, str(error))
            label = kernel.label
            raise InvalidArgumentError(
                f"{label}: {detail}" if label else detail, label or "x"
            ) from None
        out[piece] = found
