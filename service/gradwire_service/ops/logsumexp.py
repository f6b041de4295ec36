import math
from typing import Any

from gradwire._errors import InvalidArgumentError, brief
from gradwire._tensors import TensorSpec

from ..backends import Backend, fill
from ..backends.array import Array
from ..formulas import reductions
from .attributes import BOOLEAN, INTEGERS, Attribute
from .gradients import CHECKED_OUT, gradient
from .record import Op, Sample, X
from .rules import REALS, floating, resolve_axis

_ATTRIBUTES = (
    Attribute("axis", INTEGERS, None, "The axis or axes to reduce; all by default.", ("dim",)),
    Attribute(
        "keepdim", BOOLEAN, False, "Keep reduced axes, with size 1.", ("keep_dim", "keepdims")
    ),
    Attribute("reduce_all", BOOLEAN, False, "Reduce every axis, whatever axis says."),
)


def _axes(rank: int, axis: tuple[int, ...] | None, reduce_all: bool, **_: Any) -> tuple[int, ...]:
    axes = tuple(resolve_axis(each, rank, "axis") for each in axis or ())
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"axis is {brief(axis)}, which names an axis twice", "axis")
    return axes if axes and not reduce_all else tuple(range(rank))


def _infer(x: TensorSpec, keepdim: bool, **attributes: Any) -> TensorSpec:
    dtype, axes = floating("logsumexp", x), _axes(len(x.shape), **attributes)
    sizes = enumerate(x.shape)
    shape = tuple(1 if k in axes else size for k, size in sizes if keepdim or k not in axes)
    return TensorSpec(dtype, shape, () if 0 in axes else x.lod)


def _kernel(backend: Backend, result: Array, x: Array, **attributes: Any) -> None:
    if x.size:
        backend.reduce(reductions.logsumexp, x, _axes(len(x.shape), **attributes), result)
    else:
        fill(backend, result, -math.inf)


LOGSUMEXP = Op(
    name="logsumexp",
    summary="The logarithm of the sum of exponentials, without overflow.",
    formula="out = log Σ exp(x)",
    dtypes=REALS,
    attributes=_ATTRIBUTES,
    infer=_infer,
    kernel=_kernel,
    example={"x": [[1.0, 2.0], [3.0, 4.0]], "axis": 1},
    samples=(
        Sample((70, 300), {"axis": 1}),
        Sample((300, 70), {"axis": 0}),
        Sample((300, 3), {"axis": 1}),
        Sample((20000,)),
    ),
)


def _grad(backend: Backend, result: Array, x: Array, out_grad: Array, **attributes: Any) -> None:
    axes = _axes(len(x.shape), **attributes)
    backend.reduce(reductions.logsumexp_grad, x, axes, result, out_grad)


LOGSUMEXP_GRAD = gradient(
    LOGSUMEXP,
    formula="x_grad = out_grad exp(x) / Σ exp(x)",
    reads=(X, CHECKED_OUT),
    kernel=_grad,
    out_grad=[1.0, 1.0],
)
