"""Functions on `gradwire.Array`, under the names of the Array API standard.

Each also takes NumPy arrays, numbers and nested lists, and only records its op.

Example:
    import gradwire.array_api as xp

    x = xp.asarray([1.0, -2.0], device=remote)
    print(xp.sum(xp.where(x > 0, x, 0.0)))
"""

import math as _math
from typing import TYPE_CHECKING as _TYPE_CHECKING

from .._array.array import STANDARD as _STANDARD
from .._core import DTYPES as _DTYPES
from . import fft as fft
from . import linalg as linalg
from . import special as special
from ._creation import *
from ._dtypes import *
from ._elementwise import *
from ._joining import *
from ._manipulation import *
from ._ops import *
from ._products import *
from ._reductions import *
from ._searching import *
from ._segments import *
from ._spread import *

__array_api_version__ = _STANDARD
e, inf, nan, pi = _math.e, _math.inf, _math.nan, _math.pi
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

if not _TYPE_CHECKING:  # a type checker cannot compute this list, and finds the names without it
    __all__ = [name for name in dir() if not name.startswith("_")]
    __all__ += ["__array_api_version__", "__array_namespace_info__"]
