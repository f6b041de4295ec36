"""Call kernels that the backend's array library computes: sorting, factorisations, FFTs and more.

A routine takes NumPy or CuPy, and then that library's arrays and the kernel's options. It
gives an array, or a sequence of one for each of the kernel's outputs.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradwire._core import InvalidArgumentError

from ..ir.kernels import Call
from .cofactors import cofactors

# The libraries cannot be interrupted, so they get about this many elements at a time.
PIECE_ELEMENTS = 1 << 18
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


def _fft(xp: Any, x: Any, n: int, inverse: bool, real: bool, norm: str) -> Any:
    if real and inverse:  # NumPy ignores these imaginary parts, but cuFFT needs them to be 0
        x = x.copy()
        x.imag[..., 0] = 0
        if n % 2 == 0:
            x.imag[..., -1] = 0
    transforms = (xp.fft.rfft, xp.fft.irfft) if real else (xp.fft.fft, xp.fft.ifft)
    return transforms[inverse](x, n=n, norm=norm)


ROUTINES: dict[str, Routine] = {
    "argsort": lambda xp, x: xp.argsort(x, axis=-1, kind="stable"),
    "searchsorted": lambda xp, x, y, side: xp.searchsorted(x[0], y, side),
    "complex_function": _complex_function,
    "fft": _fft,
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


def _pieces(kernel: Call) -> Iterator[list[Any]]:
    """For each call of the library, an index into each of the kernel's views."""
    views = *kernel.inputs, *kernel.outputs
    each = max((math.prod(view.shape[1:]) for view in views if view.strides[0]), default=1)
    step, (count, *last) = max(PIECE_ELEMENTS // each, 1), views[-1].shape
    # One matrix gets no batch axis, with which CuPy would choose its routines for many small ones.
    alone = len(views[0].shape) == 3 and 1 in (step, count)
    for start in range(0, count, step):
        batch = start if alone else slice(start, start + step)
        if kernel.name != "solve":
            yield [(batch, ...)] * len(views)
            continue
        # Each call factorises x again, which adds at most a sixth to its work.
        width = max(_PIECE_OF_SIDES // last[0], 2 * last[0])
        for first in range(0, last[1], width):
            yield [batch, *[(batch, ..., slice(first, first + width))] * 2]


class RoutineCall:
    """A kernel's work, cut into pieces once, since a loop may run a tiny one very many times."""

    def __init__(self, routine: Routine, kernel: Call) -> None:
        self._routine = functools.partial(routine, **dict(kernel.options))
        self._kernel, self._pieces = kernel, list(_pieces(kernel))

    def run(self, xp: Any, arrays: Sequence[Any], check: Callable[[], None]) -> None:
        """`arrays` are the kernel's views. `check` may raise between two pieces of the work."""
        name, label, count = self._kernel.name, self._kernel.label, len(self._kernel.inputs)
        for indices in self._pieces:
            check()
            piece: list[Any] = list(map(operator.getitem, arrays, indices))
            inputs, outputs = piece[:count], piece[count:]
            try:
                found = self._routine(xp, *inputs)
                # A pivot may be too small to divide by, and yet not 0.
                overflows = name in _FAULTS and not xp.isfinite(found).all()
                if overflows and all(xp.isfinite(x).all() for x in inputs):
                    raise np.linalg.LinAlgError
            except np.linalg.LinAlgError as error:
                detail = _FAULTS.get(name, str(error))
                raise InvalidArgumentError(
                    f"{label}: {detail}" if label else detail, label or "x"
                ) from None
            for out, values in zip(outputs, found if len(outputs) > 1 else [found], strict=True):
                out[...] = values
