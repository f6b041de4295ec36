"""Reductions, products, normalisations and attention."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ._layout import flatten
from ._rules import Ints, Namespace, Tensor, along, from_front, is_integer, rule, widened


def _extreme(xp: Namespace, x: Tensor, name: str, **over: Any) -> Tensor:
    """The maximum or the minimum. That of no elements is the far end of the dtype's range."""
    if x.dtype == np.bool:
        return (xp.any if name == "max" else xp.all)(x, **over)
    if x.size:
        return getattr(xp, name)(x, **over)
    ends = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if is_integer(x) else (-np.inf, np.inf)
    return xp.full(xp.sum(x, **over).shape, ends[name == "min"], dtype=x.dtype)


def _reduction(name: str, reduce: Callable[..., Tensor], folds: bool = True) -> None:
    @rule(name, folds=folds)
    def compute(
        xp: Namespace,
        x: Tensor,
        axes: Ints | None = None,
        *,
        keepdims: int,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        given = [] if axes is None else np.ravel(axes).tolist()
        chosen = from_front(given if given or noop_with_empty_axes else range(x.ndim), x.ndim)
        return reduce(xp, widened(x), axis=chosen, keepdims=bool(keepdims))


_reduction("ReduceSum", lambda xp, x, **over: xp.sum(x, **over))
_reduction("ReduceProd", lambda xp, x, **over: xp.prod(x, **over))
_reduction("ReduceMean", lambda xp, x, **over: xp.mean(x, **over))
_reduction("ReduceMax", lambda xp, x, **over: _extreme(xp, x, "max", **over))
_reduction("ReduceMin", lambda xp, x, **over: _extreme(xp, x, "min", **over))
_reduction("ReduceL1", lambda xp, x, **over: xp.sum(abs(x), **over))
_reduction("ReduceL2", lambda xp, x, **over: xp.sqrt(xp.sum(x * x, **over)))
_reduction("ReduceSumSquare", lambda xp, x, **over: xp.sum(x * x, **over))
_reduction("ReduceLogSum", lambda xp, x, **over: xp.log(xp.sum(x, **over)))
_reduction("ReduceLogSumExp", lambda xp, x, **over: xp.special.logsumexp(x, **over), folds=False)


def _position(name: str) -> None:
    @rule(name, keeps_dtype=False)
    def compute(
        xp: Namespace, x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0
    ) -> Tensor:
        lines = xp.flip(x, axis=axis) if select_last_index else x
        found = getattr(xp, name.lower())(lines, axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found


_position("ArgMax")
_position("ArgMin")


@rule("CumSum")
def _cumsum(xp: Namespace, x: Tensor, axis: int, *, exclusive: int, reverse: int) -> Tensor:
    axis = np.asarray(axis).item()
    lines = xp.flip(x, axis=axis) if reverse else x
    sums = xp.cumulative_sum(widened(lines), axis=axis, include_initial=bool(exclusive))
    sums = along(sums, axis, slice(x.shape[axis]))
    return xp.flip(sums, axis=axis) if reverse else sums


def _softmax(name: str, function: str) -> None:
    @rule(name, folds=False)
    def compute(xp: Namespace, x: Tensor, *, axis: int, version: int) -> Tensor:
        lines = widened(x)
        if version < 13 and axis not in (-1, x.ndim - 1):  # it takes all the later axes too
            lines, axis = flatten(xp, lines, axis=axis), 1
        if x.size:  # as in ONNX, a line whose peak is infinite gives NaN
            lines = lines - xp.stop_gradient(xp.max(lines, axis=axis, keepdims=True))
        return getattr(xp.special, function)(lines, axis).reshape(x.shape)


_softmax("Softmax", "softmax")
_softmax("LogSoftmax", "log_softmax")
rule("MatMul")(lambda xp, x, y: x @ y)
rule("Einsum", folds=False)(lambda xp, *inputs, equation: xp.einsum(equation, *inputs))


@rule("Gemm")
def _gemm(
    xp: Namespace,
    a: Tensor,
    b: Tensor,
    c: Tensor = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    product = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    product = product if alpha == 1 else alpha * product
    return product if c is None or beta == 0 else product + (c if beta == 1 else beta * c)


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """A vector in a shape that broadcasts along axis 1 of x."""
    return values.reshape(values.size, *[1] * (x.ndim - 2))


def _standardised(xp: Namespace, x: Tensor, first: int, epsilon: float) -> tuple[Tensor, ...]:
    """Over the axes from `first` on. The mean and the reciprocal of the deviation come with it."""
    axes = tuple(range(from_front([first], x.ndim)[0], x.ndim))
    centred = (x := widened(x)) - (mean := xp.mean(x, axis=axes, keepdims=True))
    scale = 1 / xp.sqrt(xp.mean(centred * centred, axis=axes, keepdims=True) + epsilon)
    return centred * scale, mean, scale


# A `stash_type` of 1 asks for float32 within. float64 tensors keep their own precision.
@rule("LayerNormalization", most_results=3)
def _layer_norm(
    xp: Namespace,
    x: Tensor,
    scale: Tensor,
    bias: Tensor = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: Literal[1],
) -> tuple[Tensor, ...]:
    x, *moments = _standardised(xp, x, axis, epsilon)
    x = x * scale if bias is None else x * scale + bias
    return x, *(each.astype(np.float32) for each in moments)


@rule("RMSNormalization", keeps_dtype=False)
def _rms_norm(
    xp: Namespace, x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: Literal[1]
) -> Tensor:
    x, axes = widened(x), tuple(range(from_front([axis], x.ndim)[0], x.ndim))
    size = xp.sqrt(xp.mean(x * x, axis=axes, keepdims=True) + epsilon)
    return (x / size * scale).astype(scale.dtype)


@rule("GroupNormalization")
def _group_norm(
    xp: Namespace,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: Literal[1] = 1,
    version: Literal[21] = 21,  # the version before, which ONNX withdrew, scales whole groups
) -> Tensor:
    groups = x.reshape(x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups)
    x = _standardised(xp, groups, 2, epsilon)[0].reshape(x.shape)
    return x * per_channel(scale, x) + per_channel(bias, x)


@rule("InstanceNormalization")
def _instance_norm(
    xp: Namespace, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float
) -> Tensor:
    return _group_norm(xp, x, scale, bias, epsilon=epsilon, num_groups=x.shape[1])


@rule("BatchNormalization")
def _batch_norm(
    xp: Namespace,
    x: Tensor,
    *channels: Tensor,
    epsilon: float,
    momentum: float,
    training_mode: Literal[0] = 0,
    results: Literal[1],  # before `training_mode`, more results asked for training
) -> Tensor:
    scale, bias, mean, variance = (per_channel(widened(each), x) for each in channels)
    return (x - mean) * (scale / xp.sqrt(variance + epsilon)) + bias


@rule("Attention", folds=False)
def _attention(
    xp: Namespace,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor = None,
    *,
    is_causal: int,
    scale: float | None = None,
    softcap: float,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    qk_matmul_output_mode: int,  # of a result that is not supported
    softmax_precision: Literal[1] = 1,
    left_window_size: Literal[-1] = -1,
    right_window_size: Literal[-1] = -1,
) -> Tensor:
    def by_head(x: Tensor, heads: int) -> Tensor:
        return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)

    if is_packed := q.ndim == 3:
        q, k, v = by_head(q, q_num_heads), by_head(k, kv_num_heads), by_head(v, kv_num_heads)
    if (sharing := q.shape[1] // k.shape[1]) > 1:
        k, v = xp.repeat(k, sharing, axis=1), xp.repeat(v, sharing, axis=1)
    scores = widened(q) @ widened(k).mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = softcap * xp.tanh(scores / softcap) if softcap > 0 else scores
    if mask is not None and mask.shape[-1] != k.shape[2]:
        raise ValueError(f"the mask has {mask.shape[-1]} keys; expected {k.shape[2]}")
    if mask is not None:
        scores = xp.where(mask, scores, -np.inf) if mask.dtype == np.bool else scores + mask
    if is_causal:
        scores = xp.where(xp.tril(xp.ones(scores.shape[2:], dtype=xp.bool)), scores, -np.inf)
    out = xp.special.softmax(scores, -1) @ widened(v)
    batch, heads, length, width = out.shape
    return out.transpose(0, 2, 1, 3).reshape(batch, length, heads * width) if is_packed else out
