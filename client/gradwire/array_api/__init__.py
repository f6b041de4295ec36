"""Functions on `gradwire.Array`, under the names of the Array API standard.

Each also takes NumPy arrays, numbers and nested lists, and only records its op.

Example:
    import gradwire.array_api as xp

    x = xp.asarray([1.0, -2.0], device=remote)
    print(xp.sum(xp.where(x > 0, x, 0.0)))
"""

from math import e, inf, nan, pi

from .._core import DTYPES as _DTYPES
from . import special
from ._creation import (
    arange,
    asarray,
    astype,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    tril,
    triu,
    zeros,
    zeros_like,
)
from ._elementwise import (
    abs,
    add,
    divide,
    equal,
    exp,
    expm1,
    greater,
    greater_equal,
    less,
    less_equal,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    positive,
    pow,
    sqrt,
    square,
    stop_gradient,
    subtract,
    where,
)
from ._manipulation import (
    broadcast_to,
    diag,
    expand_dims,
    matmul,
    matrix_transpose,
    permute_dims,
    reshape,
    squeeze,
    take,
)
from ._reductions import all, any, cumulative_prod, cumulative_sum, max, mean, min, sum

newaxis = None
bfloat16 = _DTYPES["bfloat16"]
bool = _DTYPES["bool"]
complex64 = _DTYPES["complex64"]
complex128 = _DTYPES["complex128"]
float16 = _DTYPES["float16"]
float32 = _DTYPES["float32"]
float64 = _DTYPES["float64"]
int8 = _DTYPES["int8"]
int16 = _DTYPES["int16"]
int32 = _DTYPES["int32"]
int64 = _DTYPES["int64"]
uint8 = _DTYPES["uint8"]
uint16 = _DTYPES["uint16"]
uint32 = _DTYPES["uint32"]
uint64 = _DTYPES["uint64"]

__all__ = [
    "abs",
    "add",
    "all",
    "any",
    "arange",
    "asarray",
    "astype",
    "bfloat16",
    "bool",
    "broadcast_to",
    "complex64",
    "complex128",
    "cumulative_prod",
    "cumulative_sum",
    "diag",
    "divide",
    "e",
    "empty",
    "empty_like",
    "equal",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "full_like",
    "greater",
    "greater_equal",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "less",
    "less_equal",
    "linspace",
    "log",
    "log1p",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "not_equal",
    "ones",
    "ones_like",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "reshape",
    "special",
    "sqrt",
    "square",
    "squeeze",
    "stop_gradient",
    "subtract",
    "sum",
    "take",
    "tril",
    "triu",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "where",
    "zeros",
    "zeros_like",
]
