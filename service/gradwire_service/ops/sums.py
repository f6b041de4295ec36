"""sum and mean."""

import math
from typing import Any

import numpy as np

from gradwire._core import COMPLEX, FLOAT64, INT64, INTEGERS, DType, TensorSpec

from ..backends import Backend, fill
from ..backends.array import Array, row_major
from ..formulas import reductions, summation
from .elementwise import NUMBERS
from .graph import Node, apply, backward, custom_gradient
from .record import Op
from .reducing import ATTRIBUTES, against_x, reduced, reduced_axes
from .rules import REALS, floating, product

_EXAMPLE = {"x": [[1.0, 2.0], [3.0, 4.0]], "axis": 1}


def _as_pairs(array: Array) -> Array:
    shape = (*array.shape, 2)
    return Array(array.memory, array.address, np.finfo(array.dtype).dtype, shape, row_major(shape))


def _infer_sum(x: TensorSpec, into: DType | None = None, **attributes: Any) -> TensorSpec:
    """Backward rules give `into`, to round a sum of floats to another float dtype."""
    own = INT64 if x.dtype in INTEGERS else x.dtype
    return reduced(x, own if into is None else into, **attributes)


def _sum(backend: Backend, result: Array, x: Array, **attributes: Any) -> None:
    axes = reduced_axes(len(x.shape), **attributes)
    if not x.size:
        fill(backend, result, 0)
    elif x.dtype in COMPLEX:
        backend.reduce(reductions.total, _as_pairs(x), axes, _as_pairs(result))
    else:
        backend.reduce(reductions.total, x, axes, result)


def _spread(g: Node, out: Node) -> Node:
    return apply("_convert", against_x(g, out), shape=out["x"].shape, dtype=out["x"].dtype)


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
    axes, count = reduced_axes(len(x.shape), **attributes), x.size // result.size
    if not count:
        fill(backend, result, math.nan)
    elif x.dtype != FLOAT64 or count <= reductions.LONGEST_COUNTED:
        backend.reduce(reductions.mean, x, axes, result)
    else:  # the total has no word left to count in, so the division is a kernel of its own
        lines = (result.size,)
        sums = backend.empty(np.dtype(np.complex128), lines)
        backend.reduce(reductions.total_in_parts, x, axes, sums)
        parts = (_as_pairs(sums).view(lines, (2,), offset) for offset in (0, 1))
        counts = backend.upload(np.array(count, FLOAT64)).broadcast(lines)
        backend.map(summation.mean_of_parts, [*parts, counts], result.reshape(lines))


def _mean_rule(g: Node, out: Node) -> Node:
    shape = out["x"].shape
    count = product(shape[k] for k in reduced_axes(len(shape), **out.attributes))
    return apply("_mean_grad", _spread(g / count, out), g, **out.attributes)


@backward(custom_gradient("_mean_grad", "out_grad"), "out_grad")
def _mean_again(h: Node, grad: Node) -> Node:
    """A sum that was divided afterwards could overflow."""
    return apply("mean", h, **grad.attributes)


Op(
    name="mean",
    summary="The mean over axes.",
    formula="out = Σ x / n",
    dtypes=REALS,
    example=_EXAMPLE,
    attributes=ATTRIBUTES,
    infer=lambda x, **attributes: reduced(x, floating("mean", x), **attributes),
    kernel=_mean,
    scratch=1 / 512,
    rules={"x": _mean_rule},
)
