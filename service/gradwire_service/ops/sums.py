"""sum and mean."""

import math
from typing import Any

import numpy as np

from gradwire._dtypes import COMPLEX, INT64, INTEGERS
from gradwire._tensors import TensorSpec

from ..backends import Backend, fill
from ..backends.array import Array, row_major
from ..formulas import reductions
from .elementwise import NUMBERS
from .graph import Node, apply
from .record import Op
from .reducing import ATTRIBUTES, against_x, reduced, reduced_axes
from .rules import REALS, floating, product

_EXAMPLE = {"x": [[1.0, 2.0], [3.0, 4.0]], "axis": 1}


def _as_pairs(array: Array) -> Array:
    shape = (*array.shape, 2)
    return Array(array.memory, array.address, np.finfo(array.dtype).dtype, shape, row_major(shape))


def _infer_sum(x: TensorSpec, **attributes: Any) -> TensorSpec:
    return reduced(x, INT64 if x.dtype in INTEGERS else x.dtype, **attributes)


def _sum(backend: Backend, result: Array, x: Array, **attributes: Any) -> None:
    axes = reduced_axes(len(x.shape), **attributes)
    if not x.size:
        fill(backend, result, 0)
    elif x.dtype in COMPLEX:
        backend.reduce(reductions.total, _as_pairs(x), axes, _as_pairs(result))
    else:
        backend.reduce(reductions.total, x, axes, result)


def _spread(g: Node, out: Node) -> Node:
    return apply("_convert", against_x(g, out), shape=out["x"].shape, dtype=g.dtype)


Op(
    name="sum",
    summary="The sum over axes.",
    formula="out = Σ x",
    dtypes=NUMBERS,
    example=_EXAMPLE,
    attributes=ATTRIBUTES,
    infer=_infer_sum,
    kernel=_sum,
    rules={"x": _spread},
)


def _mean(backend: Backend, result: Array, x: Array, **attributes: Any) -> None:
    if x.size:
        backend.reduce(reductions.mean, x, reduced_axes(len(x.shape), **attributes), result)
    else:
        fill(backend, result, math.nan)


def _mean_rule(g: Node, out: Node) -> Node:
    shape = out["x"].shape
    return _spread(g / product(shape[k] for k in reduced_axes(len(shape), **out.attributes)), out)


Op(
    name="mean",
    summary="The mean over axes.",
    formula="out = Σ x / n",
    dtypes=REALS,
    example=_EXAMPLE,
    attributes=ATTRIBUTES,
    infer=lambda x, **attributes: reduced(x, floating("mean", x), **attributes),
    kernel=_mean,
    rules={"x": _mean_rule},
)
