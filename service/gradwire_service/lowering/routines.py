"""Ops that the backend's array library computes. Each takes a batch along its views' first axis."""

import math
from functools import partial
from typing import Any

from gradwire._core import TensorSpec

from .builder import Builder, lowers
from .kernels import Call
from .views import View

# The library's working memory, over the bytes that are read and written. NumPy factorises float32
# in float64, and LAPACK's divide and conquer takes several times the matrix.
_SORTING, _WIDENING, _FACTORING = 2, 3, 12


def _call(
    builder: Builder, name: str, inputs: list[View], out: View, scratch: float, **options: Any
) -> None:
    label = options.pop("label", "")
    builder.add(Call(name, tuple(inputs), (out,), label, tuple(options.items())), scratch)


@lowers("_argsort")
def _argsort(builder: Builder, result: TensorSpec, x: View, axis: int) -> View:
    order = [*(k for k in range(len(x.shape)) if k != axis), axis]
    moved, shape = x.transpose(order), (x.size // x.shape[axis], x.shape[axis])
    out = builder.new(TensorSpec(result.dtype, moved.shape))
    _call(builder, "argsort", [builder.contiguous(moved, shape)], out.packed(shape), _SORTING)
    return out.transpose([order.index(k) for k in range(len(order))])


@lowers("_searchsorted")
def _searchsorted(builder: Builder, result: TensorSpec, x: View, y: View, side: str) -> View:
    if not x.size:
        return builder.number(0, result)
    table, out = builder.contiguous(x).broadcast((y.size, x.size)), builder.new(result)
    inputs = [table, builder.contiguous(y, (y.size,))]
    _call(builder, "searchsorted", inputs, out.packed((y.size,)), 1, side=side)
    return out


def _of_complex(name: str, builder: Builder, result: TensorSpec, **fields: Any) -> View:
    out, inputs = builder.new(result), []
    for x in (fields.pop(key) for key in ("x", "y") if key in fields):
        if x.dtype != out.dtype:
            x = builder.map(None, [x], builder.new(TensorSpec(out.dtype, x.shape)))
        inputs.append(builder.contiguous(x.broadcast(out.shape), (out.size,)))
    _call(builder, name, inputs, out.packed((out.size,)), _WIDENING, **fields)
    return out


def _of_matrices(name: str, builder: Builder, result: TensorSpec, **fields: Any) -> View:
    given, out = [fields.pop(key) for key in ("x", "y") if key in fields], builder.new(result)
    batch = out.shape[:-2] if len(given) > 1 else given[0].shape[:-2]
    if not given[0].size:  # the determinant of no rows is 1, and an empty matrix's square factor I
        filled, square = builder.filled(0, out), max(given[0].shape[-2:])
        ones = filled.strided(
            (math.prod(batch), square or 1), (out.size // math.prod(batch), square + 1)
        )
        builder.map(None, [builder.number(1, ones)], ones)
        return filled
    inputs = [
        builder.contiguous(x.broadcast((*batch, *x.shape[-2:])), (math.prod(batch), *x.shape[-2:]))
        for x in given
    ]
    flat = out.packed((math.prod(batch), *out.shape[len(batch) :]))
    _call(builder, name, inputs, flat, _FACTORING, **fields)
    return out


for _name in ("complex_function", "complex_divide", "complex_pow"):
    lowers(_name)(partial(_of_complex, _name))
for _name in ("cholesky", "solve", "det", "slogdet", "eigh", "qr", "svd", "svdvals"):
    lowers(f"_{_name}")(partial(_of_matrices, _name))
