"""The standard's linear algebra, on the matrices in the last two axes.

A singular matrix raises `np.linalg.LinAlgError` when the result is computed. With
`errors="nan"`, its result and gradient are NaN instead, and the rest of its batch is unharmed.
"""

import math as _math
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any
from typing import Literal as _Literal
from typing import NamedTuple as _NamedTuple
from typing import TypeAlias as _TypeAlias

from .._array.array import Array as _Array
from .._array.operands import to_value as _to_value
from .._array.values import record_all as _record_all
from .._core import InvalidArgumentError as _InvalidArgumentError
from .._core import InvalidShapeError as _InvalidShapeError
from .._core.dtypes import at_least_single as _at_least_single
from .._core.dtypes import inexact as _inexact
from .._core.errors import LinAlgError as _LinAlgError
from . import _creation, _dtypes, _elementwise, _manipulation, _reductions, _scaling
from ._manipulation import as_array as _as_array
from ._manipulation import matrix_transpose as matrix_transpose
from ._norms import vector_norm as vector_norm
from ._products import cross as cross
from ._products import diagonal as diagonal
from ._products import matmul as matmul
from ._products import tensordot as tensordot
from ._products import vecdot as vecdot

_Errors: _TypeAlias = _Literal["raise", "nan"]


class _EigResult(_NamedTuple):
    eigenvalues: _Array
    eigenvectors: _Array


class _QRResult(_NamedTuple):
    Q: _Array
    R: _Array


class _SlogdetResult(_NamedTuple):
    sign: _Array
    logabsdet: _Array


class _SVDResult(_NamedTuple):
    U: _Array
    S: _Array
    Vh: _Array


def _factors(op: str, x: _Any, *y: _Any, **attributes: _Any) -> list[_Array]:
    inputs = dict(zip("xy", map(_to_value, (x, *y)), strict=False))
    try:
        return [_Array(each) for each in _record_all(op, inputs, attributes)]
    except _InvalidShapeError as error:
        kind = _LinAlgError if error.field == "x" else type(error)
        raise kind(str(error), error.field) from None


def _adjoint(x: _Any) -> _Array:
    return _elementwise.conj(matrix_transpose(x))


def cholesky(x: _Any, /, *, upper: bool = False, errors: _Errors = "raise") -> _Array:
    """L with L Lᴴ = x, from x's lower triangle. With `upper`, Lᴴ from its upper triangle."""
    (factor,) = _factors("cholesky", _adjoint(x) if upper else x, errors=errors)
    return _adjoint(factor) if upper else factor


def det(x: _Any, /) -> _Array:
    """The determinant."""
    return _factors("det", x)[0]


def slogdet(x: _Any, /) -> _SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude."""
    return _SlogdetResult(*_factors("slogdet", x))


def inv(x: _Any, /, *, errors: _Errors = "raise") -> _Array:
    """The inverse."""
    return _factors("inv", x, errors=errors)[0]


def solve(x1: _Any, x2: _Any, /, *, errors: _Errors = "raise") -> _Array:
    """The solution of x1 @ out = x2, where x2 is one vector or has matrices.

    Example:
        xp.linalg.solve(covariance, residuals)
    """
    return _factors("solve", x1, x2, errors=errors)[0]


def solve_triangular(a: _Any, b: _Any, *, lower: bool = False) -> _Array:
    """`solve` for a's upper triangle, or for its lower one. It takes far less work.

    Example:
        whitened = xp.linalg.solve_triangular(xp.linalg.cholesky(covariance), x, lower=True)
    """
    return _factors("solve_triangular", a, b, lower=lower)[0]


def eig(x: _Any, /) -> _EigResult:
    """The complex eigenvalues of any square matrix, in no order, and unit vectors as columns."""
    return _EigResult(*_factors("eig", x))


def eigvals(x: _Any, /) -> _Array:
    """The complex eigenvalues of any square matrix, in no order."""
    return eig(x).eigenvalues


def eigh(x: _Any, /) -> _EigResult:
    """The rising eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    return _EigResult(*_factors("eigh", x))


def eigvalsh(x: _Any, /) -> _Array:
    """The rising eigenvalues of a Hermitian matrix."""
    return eigh(x).eigenvalues


def qr(x: _Any, /, *, mode: _Literal["reduced", "complete"] = "reduced") -> _QRResult:
    """An orthogonal factor and an upper triangular one. R's diagonal is real."""
    if mode not in ("reduced", "complete"):
        raise _InvalidArgumentError(f"mode is {mode!r}; expected 'reduced' or 'complete'", "mode")
    if (array := _as_array(x)).dtype not in _scaling.DOUBLES or array.ndim < 2:
        return _QRResult(*_factors("qr", array, full=mode == "complete"))
    scale = _scaling.unit_scale(array, -2)  # a reflection adds a column's length to an element
    q, r = _factors("qr", array * scale, full=mode == "complete")
    return _QRResult(q, r * (1 / scale))


def svd(x: _Any, /, *, full_matrices: bool = True) -> _SVDResult:
    """The singular value decomposition."""
    return _SVDResult(*_factors("svd", x, full=full_matrices))


def svdvals(x: _Any, /) -> _Array:
    """The falling singular values."""
    return _factors("svdvals", x)[0]


def _normalised(x: _Array) -> tuple[_Array, _Array]:
    """Each matrix scaled so that its singular values are in range, and the scale."""
    if x.ndim < 2:
        raise _LinAlgError(f"x has shape {x.shape}; expected matrices", "x")
    working = _at_least_single(_inexact(x.dtype))
    scale = _scaling.unit_scale(x := _scaling.widened(x), (-2, -1))
    return _scaling.converted(x * scale, working), scale


def _counts(values: _Array, rtol: _Any, x: _Array) -> _Array:
    """Which of x's singular values are not negligible."""
    if rtol is not None:
        return values > values[..., :1] * _scaling.widened(rtol)[..., None]
    noise = values[..., :1] * min(max(x.shape[-2:]) * _dtypes.finfo(values).eps, 0.5)
    if x.dtype != _at_least_single(x.dtype):
        # The most that rounding x to 16 bits can have moved a singular value. Its size times its
        # eps would reach 1, and leave nothing.
        rounding = vector_norm(values, axis=-1, keepdims=True) * (_dtypes.finfo(x).eps / 2)
        noise = _elementwise.maximum(noise, rounding)
    return values > noise


def matrix_rank(x: _Any, /, *, rtol: _Any = None) -> _Array:
    """How many singular values are over `rtol` times the largest, or by default over the noise."""
    scaled, _ = _normalised(array := _as_array(x))
    return _counts(svdvals(scaled), rtol, array).sum(-1)


def pinv(x: _Any, /, *, rtol: _Any = None) -> _Array:
    """The pseudo-inverse, from the singular values that `matrix_rank` counts."""
    scaled, scale = _normalised(array := _as_array(x))
    u, s, vh = svd(scaled, full_matrices=False)
    counted, where = _counts(s, rtol, array), _elementwise.where
    # The masks tell the gradient that the other vectors are not used.
    u, v = (where(counted[..., None, :], each, 0) for each in (u, _adjoint(vh)))
    truncated = (v * where(counted, 1 / s, 0)[..., None, :]) @ _adjoint(u)
    matrix = _manipulation.broadcast_to(scaled, truncated.mT.shape)
    (inverse,) = _factors("xp.pinv", truncated, matrix)
    if rtol is not None:  # that gradient is wrong where more than noise is left out
        cuts = (_counts(s, None, array) & ~counted).any(-1)
        inverse = where(cuts[..., None, None], truncated, inverse)
    return _scaling.converted(inverse * scale, _inexact(array.dtype))


def matrix_power(x: _Any, n: int, /) -> _Array:
    """A square matrix to a whole power, by repeated squaring."""
    array = _as_array(x)
    if n % 1 != 0:
        raise _InvalidArgumentError(f"n is {n}; expected a whole number", "n")
    if array.ndim < 2 or array.shape[-1] != array.shape[-2]:
        raise _LinAlgError(f"x has shape {array.shape}; expected square matrices", "x")
    if n == 1:
        return array
    if n == 0:
        identity = _creation.eye(array.shape[-1], dtype=array.dtype, device=array._value.device)
        return _manipulation.broadcast_to(identity, array.shape).copy()
    if (working := _at_least_single(array.dtype)) != array.dtype:
        return matrix_power(array.astype(working), n).astype(array.dtype)
    if n < 0:
        return matrix_power(inv(array), -n)
    half = matrix_power(array @ array, n // 2)
    return half @ array if n % 2 else half


def outer(x1: _Any, x2: _Any, /) -> _Array:
    """The matrix of the products of two vectors' elements."""
    x, y = _as_array(x1), _as_array(x2)
    if (x.ndim, y.ndim) != (1, 1):
        raise _InvalidShapeError(f"the shapes are {x.shape} and {y.shape}; expected two vectors")
    return x[:, None] * y


def trace(x: _Any, /, *, offset: int = 0, dtype: _Any = None) -> _Array:
    """The sum of a diagonal."""
    return _reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def matrix_norm(x: _Any, /, *, keepdims: bool = False, ord: _Any = "fro") -> _Array:
    """A norm of each matrix: "fro", "nuc", ±1, ±2 or ±inf."""
    array = _as_array(x)
    if ord == "fro":
        return vector_norm(array, axis=(-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        sizes = svdvals(array)
    elif ord in (1, -1, _math.inf, -_math.inf):
        sizes = vector_norm(array, axis=-2 if ord in (1, -1) else -1, ord=1)
    else:
        raise _InvalidArgumentError(f"ord is {ord!r}; expected 'fro', 'nuc', ±1, ±2 or ±inf", "ord")
    found = vector_norm(sizes, axis=-1, ord=1 if ord == "nuc" else _math.copysign(_math.inf, ord))
    return found[..., None, None] if keepdims else found


if not _TYPE_CHECKING:  # a type checker cannot compute this list, and finds the names without it
    __all__ = [name for name in dir() if not name.startswith("_")]
