"""The five ops on tensors of 1 GiB, as the GPU benchmarks run them."""

import math

import numpy as np

from gradwire._core import OPS, TensorSpec
from gradwire_service.runtime.reading.arguments import Arguments
from gradwire_service.runtime.reading.calls import prepare
from gradwire_service.runtime.store.cache import Kept

BYTES = 1 << 30
# The sizes after the first, which takes the rest of the bytes, and the axis to work along.
LAYOUTS = {
    "rows of 16,384": ((1 << 14,), 1),
    "rows of 1,001": ((1001,), 1),
    "rows of 8": ((8,), 1),
    "columns": ((1 << 14,), 0),
    "one line": ((), 0),
}
CASES = [
    *((op, "") for op in ("digamma", "erfinv", "diag")),
    *((op, layout) for op in ("logsumexp", "cumprod") for layout in LAYOUTS),
]


def shape_and_attributes(op, layout, itemsize):
    size = BYTES // itemsize
    if not layout:
        return (math.isqrt(size) if op == "diag" else size,), {}
    rest, axis = LAYOUTS[layout]
    return (size // math.prod(rest), *rest), {"axis": axis}


def program(op, attributes, **tensors):
    """`tensors` are (dtype, shape, buffer), and already on the device."""
    kept = {
        key: Kept(key, "", TensorSpec(np.dtype(dtype), tuple(shape)), buffer)
        for key, (dtype, shape, buffer) in tensors.items()
    }
    fields = {key: {"id": key} for key in tensors} | attributes
    return prepare(OPS[op], fields, Arguments(lambda _kind, key, _field: kept[key]))
