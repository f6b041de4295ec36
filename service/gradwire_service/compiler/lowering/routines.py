"""Ops that the backend's array library computes. Each takes a batch along its views' first axis.

The library gets floats in double precision, on every backend. Our own maps convert them, since
CuPy's would flush subnormals to zero.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from gradwire._core import FLOAT64, TensorSpec

from ...formulas.complex import FUNCTIONS
from ...ir.kernels import Call
from ...ir.views import View
from .builder import Builder, lowers

# The library's working memory, over the bytes that are read and written. A GPU sorts and searches
# float32 in float64, and LAPACK's divide and conquer takes several times the matrix.
_SORTING, _SEARCHING, _MAPPING, _FACTORING = 3, 2, 1, 6


def _call(
    builder: Builder, name: str, inputs: list[View], out: View, scratch: float, **options: Any
) -> None:
    label = options.pop("label", "")
    builder.add(Call(name, tuple(inputs), (out,), label, tuple(options.items())), scratch)


def _in_double(like: TensorSpec | View) -> TensorSpec:
    return TensorSpec(np.promote_types(like.dtype, FLOAT64), like.shape)


def _cast(builder: Builder, x: View, spec: TensorSpec) -> View:
    return x if x.dtype == spec.dtype else builder.map(None, [x], builder.new(spec))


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
    _call(builder, "searchsorted", inputs, out.packed((y.size,)), _SEARCHING, side=side)
    return out


@lowers("complex_function")
def _complex_function(builder: Builder, result: TensorSpec, x: View, function: str) -> View:
    if function in FUNCTIONS:
        return builder.map(FUNCTIONS[function], [x], builder.new(result))
    wide = _in_double(result)
    flat, out = builder.contiguous(_cast(builder, x, wide), (x.size,)), builder.new(wide)
    _call(builder, "complex_function", [flat], out.packed(flat.shape), _MAPPING, function=function)
    return _cast(builder, out, result)


def _of_matrices(name: str, builder: Builder, result: TensorSpec, **fields: Any) -> View:
    fields.pop("tolerance", None)  # only the backward rule needs it
    given = [fields.pop(key) for key in ("x", "y") if key in fields]
    batch = result.shape[:-2] if len(given) > 1 else given[0].shape[:-2]
    count = math.prod(batch)
    if not given[0].size:  # the determinant of no rows is 1, and an empty matrix's square factor I
        filled, square = builder.filled(0, result), max(given[0].shape[-2:])
        ones = filled.strided((count, square or 1), (filled.size // count, square + 1))
        builder.map(None, [builder.number(1, ones)], ones)
        return filled
    inputs = []
    for x in given:
        wide = _cast(builder, x, _in_double(x)).broadcast((*batch, *x.shape[-2:]))
        inputs.append(builder.contiguous(wide, (count, *x.shape[-2:])))
    out = builder.new(_in_double(result))
    _call(
        builder, name, inputs, out.packed((count, *out.shape[len(batch) :])), _FACTORING, **fields
    )
    return _cast(builder, out, result)


for _name in ("cholesky", "solve", "det", "cofactors", "slogdet", "eigh", "qr", "svd", "svdvals"):
    lowers(f"_{_name}")(partial(_of_matrices, _name))
lowers("_thin_svd")(partial(_of_matrices, "svd", full=False))
