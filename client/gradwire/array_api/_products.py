"""Matrix and tensor products."""

import itertools
import math
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._array.array import Array
from .._array.operands import cast, dtype_of_pair, pair, to_value
from .._array.values import record
from .._core import BOOL, COMPLEX, FLOAT64, INT64, INTEGERS, InvalidArgumentError, InvalidShapeError
from ._elementwise import conj, imag, real
from ._manipulation import as_array, broadcast_to, moveaxis, to_axes, to_axis
from ._reductions import sum as total

_LIMB_BITS = 16  # so that float64 adds 2^21 products of two limbs exactly


def _limbs(x: Array) -> list[Array]:
    whole, starts = x.astype(INT64), range(0, 8 * x.dtype.itemsize, _LIMB_BITS)
    return [(whole >> start & (1 << _LIMB_BITS) - 1).astype(FLOAT64) for start in starts]


def matmul(x1: Any, x2: Any, /) -> Array:
    """x1 @ x2. Products of integers are exact, and wrap."""
    operands = pair(to_value(x1), to_value(x2))
    dtype = dtype_of_pair(*operands)
    x, y = (Array(cast(to_value(each), dtype)) for each in operands)
    if dtype == BOOL:
        return matmul(x.astype(FLOAT64), y.astype(FLOAT64)) > 0
    if dtype in COMPLEX:
        a, b, c, d = real(x), imag(x), real(y), imag(y)
        return Array(record("complex", (a @ c - b @ d)._value, y=(a @ d + b @ c)._value))
    if dtype not in INTEGERS:
        return Array(record("matmul", x._value, y=y._value))
    left, right = _limbs(x), _limbs(y)
    first, *others = (
        (a @ b).astype(INT64) << _LIMB_BITS * (i + j)
        for (i, a), (j, b) in itertools.product(enumerate(left), enumerate(right))
        if i + j < len(left)
    )
    return sum(others, first).astype(dtype)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """Σ conj(x1) x2 along `axis`. The other axes broadcast."""
    x, y = (moveaxis(each, axis, -1) for each in (x1, x2))
    if x.shape[-1] != y.shape[-1]:
        raise InvalidShapeError(f"the vectors have sizes {x.shape[-1]} and {y.shape[-1]}", "x2")
    terms = (conj(x) if x.dtype in COMPLEX else x) * y
    return total(terms, axis=-1, dtype=terms.dtype)


def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Array:
    """The sum of products over two lists of axes, or over x1's last `axes` and x2's first."""
    x, y = as_array(x1), as_array(x2)
    own, other = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    own, other = to_axes(own, x.ndim), to_axes(other, y.ndim)
    sizes = [x.shape[k] for k in own]
    if sizes != [y.shape[k] for k in other]:
        raise InvalidShapeError(f"shapes {x.shape} and {y.shape} differ on axes {axes}", "axes")
    x, y = moveaxis(x, own, range(-len(own), 0)), moveaxis(y, other, range(len(other)))
    before, after, inner = x.shape[: x.ndim - len(own)], y.shape[len(own) :], math.prod(sizes)
    product = x.reshape(math.prod(before), inner) @ y.reshape(inner, math.prod(after))
    return product.reshape(before + after)


def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    """A diagonal of each matrix. Positive offsets are above the main one."""
    array = as_array(x).copy()
    to_axis(-2, array.ndim)
    *batch, rows, columns = array.shape
    down, across = max(-offset, 0), max(offset, 0)
    count, start = max(min(rows - down, columns - across), 0), down * columns + across
    return array.reshape(*batch, rows * columns)[..., start :: columns + 1][..., :count]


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
        x = diagonal(moveaxis(x, (own.index(letter), own.rindex(letter)), (-2, -1)))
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

    Example:
        xp.einsum("bqd,bkd->bqk", queries, keys)
    """
    arrays = [as_array(each) for each in operands]
    letters, out = _letters(subscripts, [each.shape for each in arrays])
    sizes: dict[str, int] = {}
    for own, x in zip(letters, arrays, strict=True):
        sizes |= {c: n for c, n in zip(own, x.shape, strict=True) if sizes.get(c, 1) == 1}
    terms = [
        (own, broadcast_to(x, [sizes[c] for c in own]))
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
    return _arranged(terms[0], out).copy()
