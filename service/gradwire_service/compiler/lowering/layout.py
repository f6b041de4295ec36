"""Ops that move or convert elements. Most are views, and run no kernel."""

from typing import Any

from gradwire._core import TensorSpec, diagonal_length, padding_element, permutation, slices

from ...ir.views import View
from .builder import Builder, lowers


@lowers("_constant")
def _constant(builder: Builder, result: TensorSpec, data: bytes, **_: Any) -> View:
    return builder.constant(data, result.dtype)


@lowers("_alias", "_barrier", "_label", "stop_gradient", "_softmax", "_softmax_grad", "_mean_grad")
@lowers("_segment_logsumexp", "_segment_total")
def _identity(builder: Builder, result: TensorSpec, x: View, **_: Any) -> View:
    return x


@lowers("_view", "reshape", "unsqueeze")
def _reshape(builder: Builder, result: TensorSpec, x: View, **_: Any) -> View:
    return builder.reshape(x, result.shape)


@lowers("_convert")
def _convert(builder: Builder, result: TensorSpec, x: View, **_: Any) -> View:
    if x.dtype != result.dtype:
        x = x.distinct
        x = builder.cast_constant(x, result.dtype) or builder.map(
            None, [x], builder.new(TensorSpec(result.dtype, x.shape))
        )
    return x.broadcast(result.shape)


@lowers("transpose")
def _transpose(builder: Builder, result: TensorSpec, x: View, perm: tuple[int, ...] | None) -> View:
    return x.transpose(permutation(len(x.shape), perm))


@lowers("slice")
def _slice(builder: Builder, result: TensorSpec, x: View, **where: Any) -> View:
    for axis, part in slices(len(x.shape), **where):
        x = x.slice(axis, part)
    return x


@lowers("_unslice")
def _unslice(builder: Builder, result: TensorSpec, x: View, where: Any, **_: Any) -> View:
    out = builder.filled(0, result)
    if x.size:
        builder.map(None, [x], _slice(builder, result, out, **where))
    return out


@lowers("_concat")
def _concat(builder: Builder, result: TensorSpec, x: View, y: View, axis: int) -> View:
    if not x.size or not y.size:
        return x if x.size else y
    out, middle = builder.new(result), x.shape[axis]
    builder.map(None, [x], out.slice(axis, slice(middle)))
    builder.map(None, [y], out.slice(axis, slice(middle, None)))
    return out


@lowers("_imag")
def _imag(builder: Builder, result: TensorSpec, x: View) -> View:
    strides = tuple(2 * stride for stride in x.strides)
    return View(x.buffer, x.offset + result.dtype.itemsize, result.dtype, x.shape, strides)


def _diagonal(matrix: View, offset: int) -> View:
    down, across = matrix.strides
    skip = offset * across if offset > 0 else -offset * down
    return matrix.strided((diagonal_length(matrix.shape, offset),), (down + across,), skip)


def _move_diagonal(
    builder: Builder, result: TensorSpec, source: View, offset: int, padding: Any
) -> View:
    """Out of a matrix's diagonal or into it. Each direction is the other's gradient."""
    if len(source.shape) == 2:
        return builder.reshape(_diagonal(source, offset), result.shape)
    out = builder.filled(padding, result)
    if source.size:
        builder.map(None, [source], _diagonal(out, offset))
    return out


@lowers("diag")
def _diag(
    builder: Builder, result: TensorSpec, x: View, offset: int, padding_value: complex
) -> View:
    return _move_diagonal(builder, result, x, offset, padding_element(padding_value, x.dtype)[0])


@lowers("diag_grad")
def _diag_grad(builder: Builder, result: TensorSpec, out_grad: View, offset: int, **_: Any) -> View:
    return _move_diagonal(builder, result, out_grad, offset, 0)
