"""Sorting and searching, which the backend's library does. NaN counts as larger than any number."""

from ..dtypes import INT64
from ..record import Kind, Primitive, X, Y
from ..tensors import TensorSpec

Primitive(name="_argsort", kind=Kind.LIBRARY, infer=lambda x, axis: TensorSpec(INT64, x.shape))
Primitive(
    name="_searchsorted",
    kind=Kind.LIBRARY,
    inputs=(X, Y),
    infer=lambda x, y, side: TensorSpec(INT64, y.shape),
)
