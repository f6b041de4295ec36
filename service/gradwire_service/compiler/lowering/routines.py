"""Primitives that the backend's array library computes, on a batch along their first axis.

The library gets floats in double precision, on every backend. Our own maps convert them, since
CuPy's would flush subnormals to zero.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gradwire._core import FLOAT64, Selection, TensorSpec

from ...backends.blocks import widest_step
from ...backends.routines import PIECE_ELEMENTS, SYSTEMS, share_at_once
from ...formulas.complex import FUNCTIONS
from ...ir.kernels import Call
from ...ir.views import View, around
from .builder import RULES, Builder, lowers

# The library's working memory, over the bytes that are read and written. A GPU sorts float32 in
# float64.
_SORTING, _MAPPING = 3, 1
# A factorisation's, over the bytes of the matrices that it is working on, and over those of their
# right-hand sides and results. Each is the larger of the two backends' needs.
_FACTORING = {
    "cholesky": (1.2, 0),
    "solve": (1.8, 1.2),
    "solve_triangular": (1, 1.2),
    "lu": (1.8, 0),
    "det": (1.8, 0),
    "slogdet": (1.8, 0),
    "qr": (3, 2),
    "cofactors": (6, 6),
}
_DIVIDING = 4, 3  # LAPACK's divide and conquer takes several times the matrix
_MOST_COPIED = 1 << 22  # bytes. So small a matrix may be copied once more, whole or in panels.


def _call(
    builder: Builder,
    name: str,
    inputs: list[View],
    outputs: list[View],
    scratch: float,
    **options: Any,
) -> None:
    label = options.pop("label", "")
    builder.add(Call(name, tuple(inputs), tuple(outputs), label, tuple(options.items())), scratch)


def _in_double(like: TensorSpec | View) -> TensorSpec:
    return TensorSpec(np.promote_types(like.dtype, FLOAT64), like.shape)


def _cast(builder: Builder, x: View, spec: TensorSpec) -> View:
    return x if x.dtype == spec.dtype else builder.map(None, [x], builder.new(spec))


@lowers("_argsort")
def _argsort(builder: Builder, result: TensorSpec, x: View, axis: int) -> View:
    order = [*(k for k in range(len(x.shape)) if k != axis), axis]
    moved, shape = x.transpose(order), (x.size // x.shape[axis], x.shape[axis])
    out = builder.new(TensorSpec(result.dtype, moved.shape))
    _call(builder, "argsort", [builder.contiguous(moved, shape)], [out.packed(shape)], _SORTING)
    return out.transpose([order.index(k) for k in range(len(order))])


@lowers("complex_function")
def _complex_function(builder: Builder, result: TensorSpec, x: View, function: str) -> View:
    if function in FUNCTIONS:
        return builder.map(FUNCTIONS[function], [x], builder.new(result))
    wide = _in_double(result)
    flat, out = builder.contiguous(_cast(builder, x, wide), (x.size,)), builder.new(wide)
    _call(
        builder, "complex_function", [flat], [out.packed(flat.shape)], _MAPPING, function=function
    )
    return _cast(builder, out, result)


def _fft_bytes(n: int, lines: int) -> int:
    """The library's working memory, for the lines that it is given at once.

    A length with a large prime factor is transformed as a convolution of over twice its size.
    """
    smooth = pow(2 * 3 * 5 * 7, 64, n) == 0
    at_once = min(lines, max(PIECE_ELEMENTS // n, 1))
    return 16 * n * at_once * (4 if smooth else 12)


@lowers("_fft")
def _fft(builder: Builder, result: TensorSpec, x: View, **options: Any) -> View:
    """Along the middle of three axes. Complex lines are read where they lie, with no copy."""
    last, order = len(x.shape) - 1, list(range(len(x.shape)))
    stored = sorted(order, key=lambda axis: -x.strides[axis])
    if not options["real"] and x.transpose(stored).is_contiguous:
        order = stored
    x, axis = x.transpose(order), order.index(last)
    spec = TensorSpec(result.dtype, tuple(result.shape[k] for k in order))
    lines = builder.contiguous(_cast(builder, x, _in_double(x)), around(x.shape, axis))
    out = builder.new(_in_double(spec))
    scratch = _fft_bytes(options["n"], x.size // x.shape[axis]) / (lines.nbytes + out.nbytes)
    _call(builder, "fft", [lines], [out.packed(around(out.shape, axis))], scratch, **options)
    return _cast(builder, out, spec).transpose([order.index(k) for k in range(len(order))])


def _of_no_elements(builder: Builder, result: TensorSpec, batch: int, one: bool) -> View:
    """What an empty matrix gives: a determinant of 1, and the identity for a square factor."""
    if 0 in result.shape:
        return builder.new(result)
    if len(result.shape) == batch:
        return builder.number(one, result)
    out, side = builder.filled(0, result), result.shape[-1]
    ones = out.strided((out.size // side**2, side), (side**2, side + 1))
    builder.map(None, [builder.number(1, ones)], ones)
    return out


def _scratch(kernel: Call) -> float:
    """A factorisation's working memory, over the bytes that it reads and writes."""
    x, *others = (view.distinct.nbytes for view in (*kernel.inputs, *kernel.outputs))
    count, rows, _ = kernel.inputs[0].shape
    of_x, of_others = _FACTORING.get(kernel.name, _DIVIDING)
    if kernel.name == "cholesky_grad":  # copies of a product's factors, and a step's own block
        step = widest_step(rows) / rows
        of_x, of_others = 1 / 4 + 3 * step + 5 * step**2, 0
    needed = (of_x + (x <= _MOST_COPIED * count)) * x + of_others * sum(others)
    return needed * share_at_once(kernel) / (x + sum(others))


def _factors(
    name: str, builder: Builder, results: Sequence[TensorSpec], **fields: Any
) -> list[View]:
    fields.pop("tolerance", None)  # only the backward rule needs it
    given = [fields.pop(key) for key in ("x", "y", "out_grad") if key in fields]
    batch = results[0].shape[:-2] if len(given) > 1 else given[0].shape[:-2]
    count = math.prod(batch)
    if not given[0].size:  # only the logarithm of a determinant is then 0
        return [_of_no_elements(builder, x, len(batch), not k) for k, x in enumerate(results)]
    inputs = []
    for x in given:
        wide = _cast(builder, x, _in_double(x)).broadcast((*batch, *x.shape[-2:]))
        shape, turned = (count, *x.shape[-2:]), wide.swapped
        if name in SYSTEMS and not wide.is_contiguous and turned.is_contiguous:
            inputs.append(builder.contiguous(turned, (count, *turned.shape[-2:])).swapped)
        else:
            inputs.append(builder.contiguous(wide, shape))
    outputs = [builder.new(_in_double(result)) for result in results]
    packed = [out.packed((count, *out.shape[len(batch) :])) for out in outputs]
    _call(builder, name, inputs, packed, _scratch(Call(name, (*inputs,), (*packed,))), **fields)
    return [_cast(builder, out, result) for out, result in zip(outputs, results, strict=True)]


def _one_factor(name: str, builder: Builder, result: TensorSpec, **fields: Any) -> View:
    return _factors(name, builder, [result], **fields)[0]


def _system(
    name: str, builder: Builder, result: TensorSpec, x: View, y: View, **fields: Any
) -> View:
    """A matrix that the whole batch shares is factorised once, for all the right-hand sides."""
    *batch, rows, columns = result.shape
    if math.prod(batch) == 1 or math.prod(x.distinct.shape[:-2]) > 1:
        return _one_factor(name, builder, result, x=x, y=y, **fields)
    last = len(batch)
    moved = y.broadcast(result.shape).transpose([last, *range(last), last + 1])
    sides = builder.reshape(moved, (rows, math.prod(batch) * columns))
    shared = x._replace(shape=x.shape[-2:], strides=x.strides[-2:])
    spec = TensorSpec(result.dtype, sides.shape)
    out = _one_factor(name, builder, spec, x=shared, y=sides, **fields)
    return out.packed(moved.shape).transpose([*range(1, last + 1), 0, last + 1])


@lowers("_solve")
def _solve(
    builder: Builder,
    result: TensorSpec,
    x: View,
    y: View,
    factors: View | None = None,
    order: View | None = None,
    turned: bool = False,
    **fields: Any,
) -> View:
    """With x's factors, it is two triangular systems, before or after the rows are put in order."""
    if factors is None:
        return _system("solve", builder, result, x, y, **fields)
    wide, rank, factors = _in_double(result), len(y.shape), factors.swapped if turned else factors
    in_order = partial(RULES["_gather"], builder, wide, where=Selection.on_axis(rank, rank - 2))
    y = _cast(builder, y, wide)
    y = y if turned else in_order(y, index=order)
    for lower in True, False:
        halves = {"lower": lower, "unit": lower != turned}
        y = _system("solve_triangular", builder, wide, factors, y, **halves, **fields)
    return _cast(builder, in_order(y, index=order) if turned else y, result)


lowers("_solve_triangular")(partial(_system, "solve_triangular"))
for _name in ("cholesky", "cholesky_grad", "det", "svdvals"):
    lowers(f"_{_name}")(partial(_one_factor, _name))
for _name in ("cofactors", "lu", "slogdet", "eig", "eigh", "qr", "svd"):
    lowers(f"_{_name}")(partial(_factors, _name))
