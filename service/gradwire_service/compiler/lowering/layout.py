"""Primitives that move or convert elements. Most are views, and run no kernel."""

from typing import Any

from gradwire._core import Part, TensorSpec, diagonal_length

from ...ir.views import NULL, View
from .builder import Builder, lowers


@lowers("_iota")
def _iota(builder: Builder, result: TensorSpec, size: int) -> View:
    return View.of(NULL, result.dtype, result.shape)


@lowers("_constant")
def _constant(builder: Builder, result: TensorSpec, data: bytes, **_: Any) -> View:
    return builder.constant(data, result.dtype)


@lowers("_view")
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


@lowers("_transpose")
def _transpose(builder: Builder, result: TensorSpec, x: View, order: tuple[int, ...]) -> View:
    return x.transpose(order)


@lowers("_slice")
def _slice(builder: Builder, result: TensorSpec, x: View, part: Part) -> View:
    return x.part(part)


def diagonal_of(matrix: View, offset: int) -> View:
    down, across = matrix.strides
    skip = offset * across if offset > 0 else -offset * down
    return matrix.strided((diagonal_length(matrix.shape, offset),), (down + across,), skip)


@lowers("_diagonal")
def _diagonal(builder: Builder, result: TensorSpec, x: View, offset: int) -> View:
    return diagonal_of(x, offset)
