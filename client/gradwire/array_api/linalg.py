"""The standard's linear algebra, on the matrices in the last two axes.

A singular matrix raises `np.linalg.LinAlgError` when the result is computed.
"""

import math as _math
from typing import Any as _Any
from typing import Literal as _Literal
from typing import NamedTuple as _NamedTuple

from .._array.array import Array as _Array
from .._array.operands import to_value as _to_value
from .._array.values import record_all as _record_all
from .._core import InvalidArgumentError as _InvalidArgumentError
from .._core import InvalidShapeError as _InvalidShapeError
from .._core.errors import LinAlgError as _LinAlgError
from . import _creation, _dtypes, _elementwise, _joining, _manipulation, _reductions
from ._manipulation import as_array as _as_array
from ._manipulation import matrix_transpose
from ._products import diagonal, matmul, tensordot, vecdot

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class _EighResult(_NamedTuple):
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
        raise (_LinAlgError if error.field == "x" else type(error))(
            str(error), error.field
        ) from None


def _adjoint(x: _Any) -> _Array:
    return _elementwise.conj(matrix_transpose(x))


def cholesky(x: _Any, /, *, upper: bool = False) -> _Array:
    """L with L Lᴴ = x, from x's lower triangle. With `upper`, Lᴴ from its upper triangle."""
    return _adjoint(cholesky(_adjoint(x))) if upper else _factors("cholesky", x)[0]


def det(x: _Any, /) -> _Array:
    """The determinant. Its gradient needs a matrix that is not singular."""
    return _factors("det", x)[0]


def slogdet(x: _Any, /) -> _SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude."""
    return _SlogdetResult(*_factors("slogdet", x))


def inv(x: _Any, /) -> _Array:
    """The inverse."""
    return _factors("inv", x)[0]


def solve(x1: _Any, x2: _Any, /) -> _Array:
    """The solution of x1 @ out = x2, where x2 is one vector or has matrices.

    Example:
        xp.linalg.solve(covariance, residuals)
    """
    return _factors("solve", x1, x2)[0]


def eigh(x: _Any, /) -> _EighResult:
    """The rising eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    return _EighResult(*_factors("eigh", x))


def eigvalsh(x: _Any, /) -> _Array:
    """The rising eigenvalues of a Hermitian matrix."""
    return eigh(x).eigenvalues


def qr(x: _Any, /, *, mode: _Literal["reduced", "complete"] = "reduced") -> _QRResult:
    """An orthogonal factor and an upper triangular one. They have no gradient."""
    if mode not in ("reduced", "complete"):
        raise _InvalidArgumentError(f"mode is {mode!r}; expected 'reduced' or 'complete'", "mode")
    return _QRResult(*_factors("qr", x, full=mode == "complete"))


def svd(x: _Any, /, *, full_matrices: bool = True) -> _SVDResult:
    """The singular value decomposition. It has no gradient, but `svdvals` has."""
    return _SVDResult(*_factors("svd", x, full=full_matrices))


def svdvals(x: _Any, /) -> _Array:
    """The falling singular values."""
    return _factors("svdvals", x)[0]


def _counts(values: _Array, rtol: _Any, size: int) -> _Array:
    """Which singular values are not negligible."""
    rtol = size * _dtypes.finfo(values).eps if rtol is None else rtol
    return values > values[..., :1] * (rtol if type(rtol) is float else _as_array(rtol)[..., None])


def matrix_rank(x: _Any, /, *, rtol: _Any = None) -> _Array:
    """How many singular values are over `rtol` times the largest."""
    array = _as_array(x)
    return _counts(svdvals(array), rtol, max(array.shape[-2:])).sum(-1)


def pinv(x: _Any, /, *, rtol: _Any = None) -> _Array:
    """The pseudo-inverse, without singular values up to `rtol` times the largest."""
    u, s, vh = svd(array := _as_array(x), full_matrices=False)
    inverted = _elementwise.where(_counts(s, rtol, max(array.shape[-2:])), 1 / s, 0)
    return (_adjoint(vh) * inverted[..., None, :]) @ _adjoint(u)


def matrix_power(x: _Any, n: int, /) -> _Array:
    """A square matrix to a whole power, by repeated squaring."""
    array = _as_array(x)
    if array.ndim < 2 or array.shape[-1] != array.shape[-2]:
        raise _LinAlgError(f"x has shape {array.shape}; expected square matrices", "x")
    if n < 0:
        return matrix_power(inv(array), -n)
    if n < 2:
        identity = _creation.eye(array.shape[-1], dtype=array.dtype, device=array._value.device)
        return array.copy() if n else _manipulation.broadcast_to(identity, array.shape)
    half = matrix_power(array @ array, n // 2)
    return half @ array if n % 2 else half


def outer(x1: _Any, x2: _Any, /) -> _Array:
    """The matrix of the products of two vectors' elements."""
    x, y = _as_array(x1), _as_array(x2)
    if (x.ndim, y.ndim) != (1, 1):
        raise _InvalidShapeError(f"the shapes are {x.shape} and {y.shape}; expected two vectors")
    return x[:, None] * y


def cross(x1: _Any, x2: _Any, /, *, axis: int = -1) -> _Array:
    """The cross product of the vectors of 3 along `axis`."""
    x, y = (_joining.unstack(each, axis=axis) for each in (x1, x2))
    if (len(x), len(y)) != (3, 3):
        raise _InvalidShapeError(f"the vectors have sizes {len(x)} and {len(y)}; expected 3")
    parts = [x[k - 2] * y[k - 1] - x[k - 1] * y[k - 2] for k in range(3)]
    return _joining.stack(parts, axis=axis)


def trace(x: _Any, /, *, offset: int = 0, dtype: _Any = None) -> _Array:
    """The sum of a diagonal."""
    return _reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def _largest(x: _Array, axis: _Any, keepdims: bool) -> _Array:
    """Of magnitudes, so 0 if there are none."""
    return (_reductions.max if x.size else _reductions.sum)(x, axis=axis, keepdims=keepdims)


def vector_norm(
    x: _Any, /, *, axis: _reductions.Axes = None, keepdims: bool = False, ord: float = 2
) -> _Array:
    """(Σ |x|^ord)^(1 / ord) over `axis`, or over all axes. Its gradient is 0 at the origin."""
    sizes = abs(_as_array(x) * 1.0 if _as_array(x).dtype.kind in "biu" else _as_array(x))
    if ord in (_math.inf, -_math.inf):
        extreme = _largest if ord > 0 else lambda x, a, k: _reductions.min(x, axis=a, keepdims=k)
        return extreme(sizes, axis, keepdims)
    if ord == 0:
        return (sizes != 0).sum(axis, keepdims=keepdims).astype(sizes.dtype)
    total = (sizes if ord == 1 else sizes**ord).sum(axis, keepdims=keepdims)
    return total if ord == 1 else _elementwise.sqrt(total) if ord == 2 else total ** (1 / ord)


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
