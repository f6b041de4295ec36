"""The standard's discrete Fourier transforms.

`n`, or `s` for several axes, is the signal's size: the input is cut or padded with zeros to fit it.
`norm` names the direction that divides by that size, and with "ortho" both divide by its root.

Example:
    power = xp.abs(xp.fft.rfft(signal)) ** 2
"""

import operator as _operator
from collections.abc import Sequence as _Sequence
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any
from typing import Literal as _Literal
from typing import TypeAlias as _TypeAlias

from .. import _core
from .._array import operands as _operands
from .._array.array import Array as _Array
from .._array.values import record as _record
from .._core.ops.fourier import ADJOINT_NORMS as _ADJOINT_NORMS
from . import _creation, _elementwise, _joining, _manipulation, _scaling

_Norm: _TypeAlias = _Literal["backward", "ortho", "forward"]
_Sizes: _TypeAlias = _Sequence[int] | None


def _along(
    x: _Any, n: int | None, axis: int, norm: str, inverse: bool = False, real: bool = False
) -> _Array:
    value = _operands.to_value(x)
    axis = _manipulation.to_axis(axis, len(value.spec.shape))
    found = _record("fft", value, n=n, axis=axis, norm=norm, inverse=inverse, real=real)
    found.weak = False
    return _Array(found)


def _over(
    x: _Any, s: _Sizes, axes: _Sizes, norm: str, inverse: bool = False, real: bool = False
) -> _Array:
    """One axis after another, in double precision. The last is the one that may be real."""
    x = _manipulation.as_array(x)
    axes = range(-len(s), 0) if axes is None and s is not None else axes
    axes = _manipulation.to_axes(axes, x.ndim, repeats=True)
    sizes = [None] * len(axes) if s is None else [None if n == -1 else n for n in s]
    if len(sizes) != len(axes) or (real and not axes):
        detail = f"s is {s} and axes {axes}; expected an axis to transform, and a size for each"
        raise _core.InvalidArgumentError(detail, "s")
    single = x.dtype in (*_core.FLOATS[:-1], _core.COMPLEX[0])
    found, order = _scaling.widened(x), range(len(axes))
    for k in order if inverse and real else reversed(order):
        found = _along(found, sizes[k], axes[k], norm, inverse, real and k == order[-1])
    dtypes = (_core.FLOAT32, _core.FLOAT64) if real and inverse else _core.COMPLEX
    return _scaling.converted(found, dtypes[not single])


def fft(x: _Any, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> _Array:
    """The spectrum of a signal."""
    return _along(x, n, axis, norm)


def ifft(x: _Any, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> _Array:
    """The signal that has this spectrum."""
    return _along(x, n, axis, norm, inverse=True)


def rfft(x: _Any, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> _Array:
    """The first n // 2 + 1 terms of a real signal's spectrum. The others mirror them."""
    return _along(x, n, axis, norm, real=True)


def irfft(x: _Any, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> _Array:
    """The inverse of `rfft`. Give `n` for a signal of odd length."""
    return _along(x, n, axis, norm, inverse=True, real=True)


def _adjoint(norm: str | None) -> str:
    """NumPy's default is None, which means "backward"."""
    return _ADJOINT_NORMS.get(norm := "backward" if norm is None else norm, norm)


def hfft(x: _Any, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> _Array:
    """The real spectrum of a Hermitian signal, from the first half of that signal."""
    return _along(_elementwise.conj(x), n, axis, _adjoint(norm), True, real=True)


def ihfft(x: _Any, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> _Array:
    """The inverse of `hfft`."""
    return _elementwise.conj(_along(x, n, axis, _adjoint(norm), real=True))


def fftn(x: _Any, /, *, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = "backward") -> _Array:
    """`fft` along several axes, or along all."""
    return _over(x, s, axes, norm)


def ifftn(x: _Any, /, *, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = "backward") -> _Array:
    """The inverse of `fftn`."""
    return _over(x, s, axes, norm, inverse=True)


def rfftn(x: _Any, /, *, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = "backward") -> _Array:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _over(x, s, axes, norm, real=True)


def irfftn(
    x: _Any, /, *, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = "backward"
) -> _Array:
    """The inverse of `rfftn`."""
    return _over(x, s, axes, norm, inverse=True, real=True)


def _frequencies(cycles: _Array, n: int, d: float, dtype: _Any) -> _Array:
    """From the number of cycles that each makes in the whole signal."""
    if _operator.index(n) < 1:
        raise _core.InvalidArgumentError(f"n is {n}; expected 1 or more", "n")
    dtype = _core.FLOAT64 if dtype is None else _operands.to_dtype(dtype)
    _core.shapes.check_dtype("a frequency", dtype, _core.FLOATS, "dtype")
    return _scaling.converted(_scaling.widened(cycles) / n / d, dtype)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: _Any = None, device: _Any = None) -> _Array:
    """The frequency of each of `fft`'s terms, for n samples that are `d` apart."""
    k = _creation.arange(n, device=device)
    return _frequencies(_elementwise.where(2 * k < n, k, k - n), n, d, dtype)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: _Any = None, device: _Any = None) -> _Array:
    """The frequency of each of `rfft`'s terms, for n samples that are `d` apart."""
    return _frequencies(_creation.arange(n // 2 + 1, device=device), n, d, dtype)


def _shifted(x: _Array, axes: _Any, direction: int) -> _Array:
    axes = _manipulation.to_axes(axes, x.ndim, repeats=True)
    return _joining.roll(x, tuple(direction * (x.shape[k] // 2) for k in axes), axis=axes)


def fftshift(x: _Any, /, *, axes: int | _Sizes = None) -> _Array:
    """A spectrum with its zero frequency moved to the middle."""
    return _shifted(_manipulation.as_array(x), axes, 1)


def ifftshift(x: _Any, /, *, axes: int | _Sizes = None) -> _Array:
    """The inverse of `fftshift`."""
    return _shifted(_manipulation.as_array(x), axes, -1)


if not _TYPE_CHECKING:  # a type checker cannot compute this list, and finds the names without it
    __all__ = [name for name in dir() if not name.startswith("_")]
