"""Call kernels that the backend's array library computes: sorting, factorisations, FFTs and more.

A routine takes the backend's `Library`, and then NumPy's or CuPy's arrays and the kernel's options.
It gives an array, or a sequence of one for each of the kernel's outputs.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradwire._core import InvalidArgumentError

from ..ir.kernels import Call
from . import blocks
from .blocks import Library
from .cofactors import cofactors

# The libraries cannot be interrupted, so they get about this many elements at a time.
PIECE_ELEMENTS = 1 << 18
_PIECES_AT_ONCE = 8  # at most, if they are no larger than that
_PIECE_OF_SIDES = 1 << 22  # of one system's right-hand sides
_LEAST_TRIANGLE = 64  # rows. Smaller matrices are factorised sooner than they are looked at.
_IN_PLACE = "cholesky", "cholesky_grad"  # which are given their output too, and may return it
SYSTEMS = "solve", "solve_triangular"
_FAULTS = {"cholesky": "a matrix is not positive definite"}
_FAULTS |= dict.fromkeys(SYSTEMS, "a matrix is singular")
_MATRIX = -2, -1

Routine: TypeAlias = Callable[..., Any]


def _by_size(at_once: Routine, in_blocks: Routine) -> Routine:
    """From a function of NumPy's or CuPy's `linalg`, and its equal for one large matrix."""

    def routine(library: Library, x: Any, *y: Any, **options: Any) -> Any:
        if x.shape[-2] * x.shape[-1] <= library.whole:
            return at_once(library.xp.linalg, x, *y, **options)
        return _one_by_one(functools.partial(in_blocks, library, **options), library.xp, x, *y)

    return routine


def _one_by_one(compute: Routine, xp: Any, *arrays: Any) -> Any:
    """Applies a function of single matrices to one of each, or to a batch."""
    if arrays[0].ndim == 2:
        return compute(*arrays)
    found = [compute(*each) for each in zip(*arrays, strict=True)]
    stack = (lambda each: each[0][None]) if len(found) == 1 else xp.stack
    if isinstance(found[0], tuple):
        return tuple(map(stack, zip(*found, strict=True)))
    return stack(found)


def _or_triangular(general: Routine, triangular: Routine) -> Routine:
    """Triangular matrices, such as Cholesky factors, need no factorisation.

    They are told by their zeros, wherever they came from. `triangular` takes one of them, the
    other inputs, and `lower`.
    """

    def of_one(library: Library, x: Any, *y: Any) -> Any:
        for lower, turned in ((True, x), (False, x.T)):
            if blocks.is_lower(library, turned):
                return triangular(library, x, *y, lower=lower)
        return general(library, x, *y)

    def routine(library: Library, x: Any, *y: Any) -> Any:
        if x.shape[-1] < _LEAST_TRIANGLE or (x[..., 0, -1] * x[..., -1, 0]).all():
            return general(library, x, *y)
        return _one_by_one(functools.partial(of_one, library), library.xp, x, *y)

    return routine


def _of_finite(compute: Routine, lower: bool = False) -> Routine:
    """LAPACK may never end on other input. With `lower`, only that triangle is read."""

    def routine(library: Library, x: Any, **options: Any) -> Any:
        xp = library.xp
        if not xp.isfinite(x).all() and not (lower and xp.isfinite(xp.tril(x)).all()):
            raise np.linalg.LinAlgError("a matrix has NaN or an infinity")
        return compute(library, x, **options)

    return routine


def _solve_triangular(library: Library, x: Any, y: Any, lower: bool, unit: bool = False) -> Any:
    """With `unit`, x's diagonal counts as ones."""
    if not (unit or x.diagonal(0, *_MATRIX).all()):
        raise np.linalg.LinAlgError
    if x.ndim > 2:
        return library.solve_triangular(x, y, lower, unit)
    if len(x) >= _LEAST_TRIANGLE and blocks.is_lower(library, x.T if lower else x):  # a diagonal
        return y if unit else y / x.diagonal()[:, None]
    return blocks.substitute(library, x, y.copy(), lower, unit)


def _lu_results(library: Library, factors: Any, order: Any, sign: int) -> tuple[Any, ...]:
    orders = map(library.xp.asarray, (order, np.argsort(order)))
    return factors, *orders, *blocks.triangular_slogdet(library, factors, sign)


def _any_lu(library: Library, x: Any) -> Any:
    return _one_by_one(lambda one: _lu_results(library, *blocks.lu(library, one)), library.xp, x)


def _triangular_lu(library: Library, x: Any, lower: bool) -> Any:
    """One of its factors is diagonal, and no row moves."""
    factors = x
    if lower:
        library.xp.fill_diagonal(factors := x / x.diagonal(), x.diagonal())
    if not library.xp.isfinite(factors).all():
        return _any_lu(library, x)
    return _lu_results(library, factors, np.arange(len(x)), 1)


def _triangular_slogdet(library: Library, x: Any, lower: bool) -> Any:
    """NaN or an infinity off the diagonal counts as it does in any other matrix."""
    is_finite = library.xp.isfinite(x).all()
    return (blocks.triangular_slogdet if is_finite else _any_slogdet)(library, x)


def _det(slogdet: Routine, library: Library, x: Any, **options: Any) -> Any:
    sign, logarithm = slogdet(library, x, **options)
    return sign * library.xp.exp(logarithm)


def _cholesky(library: Library, x: Any, out: Any) -> Any:
    if x.shape[-1] ** 2 <= library.whole:
        return library.xp.linalg.cholesky(x)
    return blocks.cholesky(library, x, out)


def _cholesky_gradient(library: Library, x: Any, g: Any, out: Any) -> Any:
    for each in zip(x, g, out, strict=True) if x.ndim > 2 else [(x, g, out)]:
        blocks.cholesky_gradient(library, *each)
    return out


_any_solve = _by_size(lambda linalg, x, y: linalg.solve(x, y), blocks.solve)
_any_slogdet = _by_size(lambda linalg, x: linalg.slogdet(x), blocks.slogdet)
_any_det = _by_size(lambda linalg, x: linalg.det(x), functools.partial(_det, blocks.slogdet))
_solve = _or_triangular(_any_solve, _solve_triangular)
_slogdet = _or_triangular(_any_slogdet, _triangular_slogdet)
_any_eigh = _by_size(lambda linalg, x: linalg.eigh(x), blocks.eigh)
_any_svd = _by_size(lambda linalg, x, full: linalg.svd(x, full_matrices=full), blocks.svd)


def _cofactors(library: Library, x: Any) -> Sequence[Any]:
    slogdet, solve, svd = (functools.partial(f, library) for f in (_slogdet, _solve, _any_svd))
    return cofactors(library.xp, x, slogdet, solve, functools.partial(svd, full=False))


def _turns_to_real(xp: Any, first: Any) -> Any:
    return xp.where(first.imag == 0, 1, xp.exp(-1j * xp.angle(first)))


def _eigh(library: Library, x: Any) -> Sequence[Any]:
    """Each vector's first element is made real, as LAPACK's are and the backward rule assumes."""
    values, vectors = _any_eigh(library, x)
    if x.dtype.kind == "c":
        vectors *= _turns_to_real(library.xp, vectors[..., :1, :])
    return values, vectors


def _svd(library: Library, x: Any, full: bool) -> Sequence[Any]:
    """The first element of each right vector is made real, as the backward rule assumes."""
    u, s, vh = _any_svd(library, x, full=full)
    if x.dtype.kind == "c":
        count = s.shape[-1]
        turns = _turns_to_real(library.xp, vh[..., :count, :1])
        vh[..., :count, :] *= turns
        u[..., :count] *= turns.conj().swapaxes(*_MATRIX)
    return u, s, vh


def _complex_function(library: Library, x: Any, function: str) -> Any:
    return getattr(library.xp, f"arc{function[1:]}")(x)


def _fft(library: Library, x: Any, n: int, inverse: bool, real: bool, norm: str) -> Any:
    """Down the columns of matrices. A real signal has only one."""
    if real and inverse:  # NumPy ignores these imaginary parts, but cuFFT needs them to be 0
        x = x.copy()
        x.imag[..., 0, :] = 0
        if n % 2 == 0:
            x.imag[..., -1, :] = 0
    fft = library.xp.fft
    transforms = (fft.rfft, fft.irfft) if real else (fft.fft, fft.ifft)
    return transforms[inverse](x, n=n, axis=-2, norm=norm)


_ROUTINES: dict[str, Routine] = {
    "argsort": lambda library, x: library.xp.argsort(x, axis=-1, kind="stable"),
    "complex_function": _complex_function,
    "fft": _fft,
    "cholesky": _cholesky,
    "cholesky_grad": _cholesky_gradient,
    "lu": _or_triangular(_any_lu, _triangular_lu),
    "solve": _solve,
    "solve_triangular": _solve_triangular,
    "det": _or_triangular(_any_det, functools.partial(_det, _triangular_slogdet)),
    "cofactors": _cofactors,
    "slogdet": _slogdet,
    "eig": _of_finite(lambda library, x: library.xp.linalg.eig(x)),
    "eigh": _of_finite(_eigh, lower=True),
    "qr": _of_finite(
        _by_size(lambda linalg, x, full: linalg.qr(x, "complete" if full else "reduced"), blocks.qr)
    ),
    "svd": _of_finite(_svd),
    "svdvals": _of_finite(
        _by_size(
            lambda linalg, x: linalg.svd(x, compute_uv=False),
            functools.partial(blocks.svd, vectors=False),
        )
    ),
}


def _elements_of_each(kernel: Call) -> int:
    """The most that a piece of one member of the batch has in any of the kernel's views."""
    views = *kernel.inputs, *kernel.outputs
    whole = max((math.prod(view.shape[1:]) for view in views if view.strides[0]), default=1)
    if kernel.name == "fft":  # whose columns may be taken apart
        return min(whole, max(PIECE_ELEMENTS, dict(kernel.options)["n"]))
    return whole


def share_at_once(kernel: Call) -> float:
    """How much of the batch the library may be working on at one time."""
    step = PIECE_ELEMENTS // _elements_of_each(kernel)
    return min(max(step * _PIECES_AT_ONCE, 1) / kernel.outputs[0].shape[0], 1)


def _pieces(kernel: Call) -> Iterator[list[Any]]:
    """For each call of the library, an index into each of the kernel's views."""
    views = *kernel.inputs, *kernel.outputs
    step, (count, *last) = max(PIECE_ELEMENTS // _elements_of_each(kernel), 1), views[-1].shape
    # One matrix gets no batch axis, with which CuPy would choose its routines for many small ones.
    alone = len(views[0].shape) == 3 and 1 in (step, count)
    for start in range(0, count, step):
        batch = start if alone else slice(start, start + step)
        if kernel.name in SYSTEMS:
            # Each call factorises x again, which adds at most a sixth to its work.
            whole, width = [batch], max(_PIECE_OF_SIDES // last[0], 2 * last[0])
        elif kernel.name == "fft":
            whole, width = [], max(PIECE_ELEMENTS // last[0], 1)
        else:
            yield [(batch, ...)] * len(views)
            continue
        for first in range(0, last[1], width):
            yield [*whole, *[(batch, ..., slice(first, first + width))] * 2]


class RoutineCall:
    """A kernel's work, cut into pieces once, since a loop may run a tiny one very many times."""

    def __init__(self, kernel: Call) -> None:
        options = dict(kernel.options)
        self._gives_nan = options.pop("errors", "raise") == "nan"
        self._routine = functools.partial(_ROUTINES[kernel.name], **options)
        self._kernel, self._pieces = kernel, list(_pieces(kernel))

    def run(self, library: Library, arrays: Sequence[Any]) -> None:
        """`arrays` are the kernel's views."""

        def run_piece(number: int) -> None:
            self._run_piece(library, list(map(operator.getitem, arrays, self._pieces[number])))

        if len(self._pieces) > 1 and _elements_of_each(self._kernel) <= PIECE_ELEMENTS:
            library.for_each(len(self._pieces), run_piece, _PIECES_AT_ONCE)
        else:
            for number in range(len(self._pieces)):
                run_piece(number)

    def repair(self, library: Library, arrays: Sequence[Any]) -> None:
        """Like `run`, but only for the members of the batch whose first result is not finite."""
        count = len(self._kernel.inputs)
        for piece in self._pieces:
            parts: list[Any] = list(map(operator.getitem, arrays, piece))
            members = len(parts[0]) if parts[0].ndim == arrays[0].ndim else 1
            failed = ~np.isfinite(parts[count]).reshape(members, -1).all(1)
            if failed.all():
                self._run_piece(library, parts)
            elif failed.any():
                self._run_piece(library, chosen := [each[failed] for each in parts])
                for out, values in zip(parts[count:], chosen[count:], strict=True):
                    out[failed] = values

    def _run_piece(self, library: Library, piece: list[Any]) -> None:
        library.check()
        name, label, count = self._kernel.name, self._kernel.label, len(self._kernel.inputs)
        inputs, outputs = piece[:count], piece[count:]
        try:
            found = self._routine(library, *(piece if name in _IN_PLACE else inputs))
            if name in _FAULTS and not library.xp.isfinite(found).all():
                found = self._without_overflows(library.xp, found, *inputs)
        except np.linalg.LinAlgError as error:
            if not self._gives_nan:
                detail = _FAULTS.get(name, str(error))
                raise InvalidArgumentError(
                    f"{label}: {detail}" if label else detail, label or "x"
                ) from None
            # The library does not say which matrix it refused, so halves are tried in turn.
            if piece[0].ndim == 3 and (half := len(piece[0]) // 2):
                self._run_piece(library, [each[:half] for each in piece])
                self._run_piece(library, [each[half:] for each in piece])
                return
            found = math.nan
        for out, values in zip(outputs, found if len(outputs) > 1 else [found], strict=True):
            if values is not out:
                out[...] = values

    def _without_overflows(self, xp: Any, found: Any, x: Any, y: Any = None) -> Any:
        """A pivot may be too small to divide by, and yet not 0. Each column of y stands alone."""
        failed = ~xp.isfinite(found).all(_MATRIX if y is None else -2, keepdims=True)
        if y is not None:
            failed &= xp.isfinite(y).all(-2, keepdims=True)
        if self._gives_nan:
            return xp.where(failed, math.nan, found)
        if (failed & xp.isfinite(x).all(_MATRIX, keepdims=True)).any():
            raise np.linalg.LinAlgError
        return found
