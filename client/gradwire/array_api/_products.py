"""Matrix and tensor products."""

import itertools
import math
import string
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from .._array.array import Array
from .._array.operands import to_value
from .._array.values import Value, record
from .._core import (
    BOOL,
    COMPLEX,
    FLOAT64,
    INT64,
    INTEGERS,
    InvalidArgumentError,
    InvalidShapeError,
)
from .._core.dtypes import at_least_single
from ._dtypes import common_dtype
from ._elementwise import conj, imag, nextafter, real, stop_gradient, subtract, where
from ._joining import stack, unstack
from ._manipulation import as_array, broadcast_to, is_several, moveaxis, to_axes, to_axis
from ._reductions import sum as total
from ._scaling import converted, widened

__all__ = ["einsum", "matmul", "tensordot", "vecdot"]

# A float64 product over _HUGE is added apart, from factors that are each _SHRINK times smaller.
_HUGE, _SHRINK = 2.0**900, 2.0**512


def _integer_matmul(x: Array, y: Array) -> Array:
    """From products of limbs, which are so short that float64 adds them exactly."""
    inner = x.shape[-1] if x.ndim else 1
    bits = (53 - inner.bit_length()) // 2
    starts = range(0, 8 * x.dtype.itemsize, bits)
    left, right = (
        [(whole >> start & (1 << bits) - 1).astype(FLOAT64) for start in starts]
        for whole in (x.astype(INT64), y.astype(INT64))
    )
    first, *others = (
        (a @ b).astype(INT64) << bits * (i + j)
        for (i, a), (j, b) in itertools.product(enumerate(left), enumerate(right))
        if i + j < len(starts)
    )
    return sum(others, first).astype(x.dtype)


def matmul(x1: Any, x2: Any, /) -> Array:
    """x1 @ x2. Products of integers are exact, and wrap."""
    operands = to_value(x1), to_value(x2)
    dtype = common_dtype(*operands)
    x, y = (converted(each, at_least_single(dtype)) for each in operands)
    if dtype == BOOL:
        return matmul(x.astype(FLOAT64), y.astype(FLOAT64)) > 0
    if dtype in COMPLEX:
        a, b, c, d = real(x), imag(x), real(y), imag(y)
        return Array(record("complex", (a @ c - b @ d)._value, y=(a @ d + b @ c)._value))
    if dtype in INTEGERS:
        return _integer_matmul(x, y)
    return converted(record("matmul", x._value, y=y._value), dtype)


def _split_product(x: Array, y: Array) -> tuple[Array, Array]:
    """x y as usual + huge _SHRINK², of which one is 0. `usual` has the whole gradient."""
    product = x * y
    is_huge = abs(product) > _HUGE
    finite = nextafter(product, 0)  # even if the product overflowed
    usual = where(is_huge, finite - stop_gradient(finite), product)
    return usual, (where(is_huge, x, 0) * _SHRINK**-1) * (where(is_huge, y, 0) * _SHRINK**-1)


def _combined_products(combine: Callable[..., Array], *pairs: tuple[Array, Array]) -> Array:
    """combine(x * y, …), for a function that adds and subtracts. No product need be in range."""
    dtype = common_dtype(*pairs[0])
    if dtype in (BOOL, *INTEGERS):
        return converted(combine(*(x * y for x, y in pairs)), dtype)
    if dtype != FLOAT64:
        return converted(combine(*(widened(x) * widened(y) for x, y in pairs)), dtype)
    usual, huge = zip(*(_split_product(widened(x), widened(y)) for x, y in pairs), strict=True)
    return combine(*usual) + stop_gradient(combine(*huge)) * _SHRINK * _SHRINK


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """Σ conj(x1) x2 along `axis`. The other axes broadcast."""
    x, y = (moveaxis(each, axis, -1) for each in (x1, x2))
    if x.shape[-1] != y.shape[-1]:
        raise InvalidShapeError(f"the vectors have sizes {x.shape[-1]} and {y.shape[-1]}", "x2")
    x = conj(x) if x.dtype in COMPLEX else x
    return _combined_products(lambda terms: terms.sum(-1), (x, y))


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The cross product of the vectors of 3 along `axis`."""
    x, y = (unstack(each, axis=axis) for each in (x1, x2))
    if (len(x), len(y)) != (3, 3):
        raise InvalidShapeError(f"the vectors have sizes {len(x)} and {len(y)}; expected 3")
    parts = [
        _combined_products(subtract, (x[k - 2], y[k - 1]), (x[k - 1], y[k - 2])) for k in range(3)
    ]
    return stack(parts, axis=axis)


def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Array:
    """The sum of products over two lists of axes, or over x1's last `axes` and x2's first."""
    x, y = as_array(x1), as_array(x2)
    own, other = axes if is_several(axes) else (range(-axes, 0), range(axes))
    own, other = to_axes(own, x.ndim), to_axes(other, y.ndim)
    sizes = [x.shape[k] for k in own]
    if sizes != [y.shape[k] for k in other]:
        raise InvalidShapeError(f"shapes {x.shape} and {y.shape} differ on axes {axes}", "axes")
    x, y = moveaxis(x, own, range(-len(own), 0)), moveaxis(y, other, range(len(other)))
    before, after, inner = x.shape[: x.ndim - len(own)], y.shape[len(own) :], math.prod(sizes)
    product = x.reshape(math.prod(before), inner) @ y.reshape(inner, math.prod(after))
    return product.reshape(before + after)


def _diagonal(x: Array, offset: int = 0, *, writable: bool) -> Array:
    to_axis(-2, x.ndim)
    (*batch, rows, columns), strides = x.shape, x._strides
    down, across = max(-offset, 0), max(offset, 0)
    count, start = max(min(rows - down, columns - across), 0), down * columns + across

    def part(whole: Array) -> Array:
        return whole.reshape(*batch, rows * columns)[..., start :: columns + 1][..., :count]

    def put(value: Value, new: Value) -> Value:
        part(whole := Array(value))[...] = Array(new)
        return whole._value

    return x._viewed(
        lambda value: part(Array(value))._value,
        put if writable else None,
        (*strides[:-2], strides[-2] + strides[-1]),
    )


def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    """A read-only view of a diagonal of each matrix. Positive offsets are above the main one."""
    return _diagonal(as_array(x), offset, writable=False)


# An operand of einsum, with a letter for each axis.
_Term = tuple[str, Array]


def _letters(subscripts: str, shapes: list[tuple[int, ...]]) -> tuple[list[str], str]:
    """Those of the operands and of the result, with spare ones in place of each ellipsis."""
    given, arrow, out = subscripts.replace(" ", "").partition("->")
    terms, spare = given.split(","), "".join(c for c in string.ascii_letters if c not in subscripts)
    plain = [each.replace("...", "", 1) for each in (*terms, out)]
    if len(terms) != len(shapes) or set("".join(plain)) - set(string.ascii_letters):
        detail = f"subscripts is {subscripts!r}; expected letters for {len(shapes)} operands"
        raise InvalidArgumentError(detail, "subscripts")
    hidden = [len(shape) - len(text) for text, shape in zip(plain, shapes, strict=False)]
    for text, shape, count in zip(terms, shapes, hidden, strict=True):
        if count < 0 or (count and "..." not in text):
            raise InvalidShapeError(f"{text!r} does not fit shape {shape}", "subscripts")
    dots, counts = spare[: max(hidden)], Counter("".join(plain[:-1]))
    out = out if arrow else "..." + "".join(sorted(c for c in counts if counts[c] == 1))
    if len(set(plain[-1])) < len(plain[-1]) or set(plain[-1]) - counts.keys():
        raise InvalidArgumentError(f"{out!r} repeats a letter, or has a new one", "subscripts")
    filled = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return filled, out.replace("...", dots)


def _arranged(term: _Term, letters: str) -> Array:
    """With these axes in this order. Repeated letters give a diagonal, and the rest are summed."""
    own, x = term
    for letter in [c for c, count in Counter(own).items() for _ in range(count - 1)]:
        x = _diagonal(moveaxis(x, (own.index(letter), own.rindex(letter)), (-2, -1)), writable=True)
        own = own.replace(letter, "", 1)[::-1].replace(letter, "", 1)[::-1] + letter
    if summed := tuple(k for k, letter in enumerate(own) if letter not in letters):
        x, own = total(x, axis=summed, dtype=x.dtype), "".join(c for c in own if c in letters)
    return x.transpose([own.index(letter) for letter in letters])


def _contracted(a: _Term, b: _Term, needed: str, sizes: dict[str, int]) -> _Term:
    def chosen(own: str, other: str, shared: bool, kept: bool) -> str:
        return "".join(c for c in dict.fromkeys(own) if (c in other, c in needed) == (shared, kept))

    def grouped(term: _Term, *groups: str) -> Array:
        x = _arranged(term, "".join(groups))
        return x.reshape([math.prod(sizes[letter] for letter in each) for each in groups])

    batch, inner = chosen(a[0], b[0], True, True), chosen(a[0], b[0], True, False)
    rows, columns = chosen(a[0], b[0], False, True), chosen(b[0], a[0], False, True)
    x, y = grouped(a, batch, rows, inner), grouped(b, batch, inner, columns)
    letters = batch + rows + columns
    return letters, (x @ y if inner else x * y).reshape([sizes[letter] for letter in letters])


def einsum(subscripts: str, /, *operands: Any) -> Array:
    """NumPy's Einstein summation, as matrix products in a cheap order.

    If it only rearranges one operand or takes its diagonals, the result is a view.

    Example:
        xp.einsum("bqd,bkd->bqk", queries, keys)
    """
    arrays = [as_array(each) for each in operands]
    letters, out = _letters(subscripts, [each.shape for each in arrays])
    dtype = common_dtype(*arrays)
    sizes: dict[str, int] = {}
    for own, x in zip(letters, arrays, strict=True):
        if len(axes := set(zip(own, x.shape, strict=True))) > len(set(own)):
            detail = f"axes with one letter differ in size in an operand of shape {x.shape}"
            raise InvalidShapeError(detail, "subscripts")
        sizes |= {c: n for c, n in axes if sizes.get(c, 1) == 1}
    if len(arrays) == 1 and set(letters[0]) == set(out):
        return _arranged((letters[0], broadcast_to(arrays[0], [sizes[c] for c in letters[0]])), out)
    terms = [
        (own, broadcast_to(converted(x, at_least_single(dtype)), [sizes[c] for c in own]))
        for own, x in zip(letters, arrays, strict=True)
    ]
    stand_ins = (np.broadcast_to(0.0, x.shape) for _, x in terms)
    path = np.einsum_path(f"{','.join(letters)}->{out}", *stand_ins, optimize="greedy")[0]
    for positions in path[1:]:
        term, *others = (terms.pop(k) for k in sorted(positions, reverse=True))
        while others:
            other = others.pop()
            term = _contracted(other, term, out + "".join(t[0] for t in terms + others), sizes)
        terms.append(term)
    return converted(_arranged(terms[0], out), dtype)
