"""Call kernels that the backend's array library computes: sorting, factorisations, complex numbers.

A routine takes NumPy or CuPy, and then that library's arrays and the kernel's options. It
gives an array, or a sequence of one for each of the kernel's outputs.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradwire._core import InvalidArgumentError

from ..ir.kernels import Call
from .cofactors import cofactors

# The libraries cannot be interrupted, so they get about this many elements at a time.
_PIECE_ELEMENTS = 1 << 18
_PIECE_OF_SIDES = 1 << 22  # of one system's right-hand sides
_FAULTS = {"cholesky": "a matrix is not positive definite", "solve": "a matrix is singular"}

Routine: TypeAlias = Callable[..., Any]


def factoring(compute: Routine, lower: bool = False) -> Routine:
    """A routine from a function that needs finite input.

    With `lower`, the function reads only the lower triangle.
    """

    def routine(xp: Any, x: Any, **options: Any) -> Any:
        # LAPACK may never end on other input.
        if not xp.isfinite(x).all() and not (lower and xp.isfinite(xp.tril(x)).all()):
            raise np.linalg.LinAlgError("a matrix has NaN or an infinity")
        return compute(xp, x, **options)

    return routine


def _eigh(xp: Any, x: Any) -> Sequence[Any]:
    """Each vector's first element is made real, as LAPACK's are and the backward rule assumes."""
    values, vectors = xp.linalg.eigh(x)
    if x.dtype.kind == "c":
        first = vectors[..., :1, :]
        vectors = vectors * xp.where(first.imag == 0, 1, xp.exp(-1j * xp.angle(first)))
    return values, vectors


def _complex_function(xp: Any, x: Any, function: str) -> Any:
    return getattr(xp, f"arc{function[1:]}" if function[0] == "a" else function)(x)


ROUTINES: dict[str, Routine] = {
    "argsort": lambda xp, x: xp.argsort(x, axis=-1, kind="stable"),
    "searchsorted": lambda xp, x, y, side: xp.searchsorted(x[0], y, side),
    "complex_function": _complex_function,
    "cholesky": lambda xp, x: xp.linalg.cholesky(x),
    "solve": lambda xp, x, y: xp.linalg.solve(x, y),
    "det": lambda xp, x: xp.linalg.det(x),
    "cofactors": lambda xp, x: cofactors(xp, x, xp.linalg.slogdet),
    "slogdet": lambda xp, x: xp.linalg.slogdet(x),
    "eigh": factoring(_eigh, lower=True),
    "qr": factoring(lambda xp, x, full: xp.linalg.qr(x, "complete" if full else "reduced")),
    "svd": factoring(lambda xp, x, full: xp.linalg.svd(x, full_matrices=full)),
    "svdvals": factoring(lambda xp, x: xp.linalg.svd(x, compute_uv=False)),
}


def _pieces(kernel: Call, arrays: Sequence[Any]) -> Iterator[list[Any]]:
    """The arrays for each call of the library. Their first axis is a batch."""
    moving = (view for view in (*kernel.inputs, *kernel.outputs) if view.strides[0])
    step = max(_PIECE_ELEMENTS // max((math.prod(v.shape[1:]) for v in moving), default=1), 1)
    count = len(arrays[-1])
    # One matrix gets no batch axis, with which CuPy would choose its routines for many small ones.
    alone = arrays[0].ndim == 3 and 1 in (step, count)
    for start in range(0, count, step):
        piece = [x[start, ...] if alone else x[start : start + step] for x in arrays]
        if kernel.name != "solve":
            yield piece
            continue
        x, y, out = piece
        # Each call factorises x again, which adds at most a sixth to its work.
        width = max(_PIECE_OF_SIDES // x.shape[-1], 2 * x.shape[-1])
        for first in range(0, y.shape[-1], width):
            yield [x, y[..., first : first + width], out[..., first : first + width]]


def run_routine(
    xp: Any, routine: Routine, kernel: Call, arrays: Sequence[Any], check: Callable[[], None]
) -> None:
    """`arrays` are the kernel's views. `check` may raise between two pieces of the work."""
    for piece in _pieces(kernel, arrays):
        inputs, outputs = piece[: len(kernel.inputs)], piece[len(kernel.inputs) :]
        check()
        try:
            found = routine(xp, *inputs, **dict(kernel.options))
            # A pivot may be too small to divide by, and yet not 0.
            overflows = kernel.name in _FAULTS and not xp.isfinite(found).all()
            if overflows and all(xp.isfinite(x).all() for x in inputs):
                raise np.linalg.LinAlgError
        except np.linalg.LinAlgError as error:
            detail = _FAULTS.get(kernel.name, str(error))
            label = kernel.label
            raise InvalidArgumentError(
                f"{label}: {detail}" if label else detail, label or "x"
            ) from None
        for out, values in zip(outputs, found if len(outputs) > 1 else [found], strict=True):
            out[...] = values
