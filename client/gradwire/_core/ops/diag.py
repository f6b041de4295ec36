from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..attributes import INTEGER, SCALAR, Attribute
from ..dtypes import COMPLEX, FLOATS, INT32, INT64, DType
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import Node, apply
from ..lists import to_array
from ..primitives.layout import diagonal_length
from ..record import Op, X
from ..shapes import check_dtype, product
from ..tensors import TensorSpec
from .gradients import gradient

_DTYPES = (*FLOATS, INT32, INT64, *COMPLEX)
_ATTRIBUTES = (
    Attribute("offset", INTEGER, 0, "Which diagonal; positive ones are above the main one."),
    Attribute("padding_value", SCALAR, 0, "What fills the matrix off the diagonal."),
)


def _padding_element(value: complex, dtype: DType) -> NDArray[Any]:
    if value.imag and dtype not in COMPLEX:
        raise InvalidArgumentError(f"padding_value is {value}, but x is {dtype}", "padding_value")
    word, count = (np.finfo(dtype).dtype, 2) if dtype in COMPLEX else (dtype, 1)
    return to_array([value.real, value.imag][:count], word, "padding_value").view(dtype)


def _infer(x: TensorSpec, offset: int, padding_value: complex) -> TensorSpec:
    check_dtype("diag", x.dtype, _DTYPES)
    if len(x.shape) > 2:
        raise InvalidShapeError(f"x has shape {brief(x.shape)}; diag takes rank 0, 1 or 2", "x")
    _padding_element(padding_value, x.dtype)
    if len(x.shape) == 2:
        return TensorSpec(x.dtype, (diagonal_length(x.shape, offset),))
    n = product(x.shape)
    return TensorSpec(x.dtype, (-1 if n < 0 else n + abs(offset),) * 2)


def _moved(x: Node, shape: tuple[int, ...], offset: int, fill: complex = 0) -> Node:
    """A matrix's diagonal, or a vector on that of a matrix of this shape."""
    if len(x.shape) == 2:
        return apply("_diagonal", x, offset=offset)
    vector = x.reshape((product(x.shape),))
    return apply("_pad_diagonal", vector, shape=shape, offset=offset, fill=fill)


def _diag(x: Node, offset: int, padding_value: complex) -> Node:
    fill = _padding_element(padding_value, x.dtype).item()
    return _moved(x, (product(x.shape) + abs(offset),) * 2, offset, fill)


DIAG = Op(
    name="diag",
    aliases=("diag_v2",),
    group="main",
    summary="A matrix with a vector on a diagonal, or a diagonal of a matrix.",
    formula="vector: out[i, i + offset] = x[i]; matrix: out[i] = x[i, i + offset]",
    dtypes=_DTYPES,
    attributes=_ATTRIBUTES,
    infer=_infer,
    expand=_diag,
    example={"x": [1.0, 2.0], "offset": 1},
)
gradient(
    DIAG,
    lambda x, out_grad, offset, **_: _moved(out_grad, x.shape, offset),
    "x_grad = diag(out_grad, offset), in the shape of x",
    [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]],
    replace(X, description="The input; only its shape is read.", shape_only=True),
)
