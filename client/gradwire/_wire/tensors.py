"""Reading a tensor from a decoded document."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pybase64
from numpy.typing import NDArray

from .._core.dtypes import FLOAT64, DType, name_of
from .._core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, brief
from .._core.fields import (
    LISTS,
    NUMBER_NAMES,
    as_list,
    is_null,
    read_dtype,
    unboxed,
    unknown_field,
    whole,
)
from .._core.lists import MAX_RANK, flatten, to_array
from .._core.tensors import LoD, Tensor, TensorSpec

MAX_ELEMENTS = 1 << 48
FIELDS = ("dtype", "shape", "data", "lod", "pad")
_MAX_LOD_LEVELS = 32


@dataclass(frozen=True, slots=True)
class KeptDescription:
    """A tensor that stays on the server, as a reply describes it."""

    id: str
    spec: TensorSpec


def is_listing(value: Any) -> bool:
    return type(value) is list and bool(value) and type(value[0]) is KeptDescription


def count_offsets(spec: TensorSpec) -> int:
    return sum(map(len, spec.lod))


def check_size(shape: tuple[int, ...], field: str) -> None:
    if abs(math.prod(filter(None, shape))) > MAX_ELEMENTS:
        detail = f"{field} has shape {brief(shape)}, whose non-zero sizes multiply to over 2^48"
        raise InvalidShapeError(detail, field)


def _read_shape(value: Any, field: str, smallest: int) -> tuple[int, ...]:
    if type(value) in LISTS and len(value) > MAX_RANK:
        raise InvalidShapeError(f"{field} has rank {len(value)}; the most is {MAX_RANK}", field)
    is_plain = type(value) in LISTS and set(map(type, value)) == {int}
    shape: tuple[Any, ...] = tuple(value if is_plain else map(whole, as_list(value)))
    if None in shape or (shape and min(shape) < smallest):
        detail = f"{field}.shape is {brief(value)}; expected a list of integers from {smallest} up"
        raise InvalidShapeError(detail, field)
    check_size(shape, field)
    return shape


def read_lod(value: Any, shape: tuple[int, ...], field: str) -> LoD:
    def wrong(reason: str) -> Exception:
        return InvalidShapeError(f"{field}.lod is {brief(value)}, but {reason}", field)

    if type(value) not in LISTS or not set(map(type, value)).issubset(LISTS):
        raise wrong("must be a list of lists of offsets, such as [[0, 2, 5]]")
    if len(value) > _MAX_LOD_LEVELS:
        raise wrong(f"may have at most {_MAX_LOD_LEVELS} levels")
    if value and not shape:
        raise wrong("a 0-d tensor has no axis to split")
    levels: list[Any] = []
    for number, given in enumerate(value):
        level: Any = tuple(given if set(map(type, given)) == {int} else map(whole, given))
        if len(level) < 2 or None in level or level[0] != 0:
            raise wrong(f"level {number} must be two or more integer offsets that start at 0")
        if any(map(operator.gt, level, level[1:])):
            raise wrong(f"the offsets of level {number} decrease")
        last = number == len(value) - 1
        end = shape[0] if last else len(value[number + 1]) - 1
        if level[-1] != end and not (last and end == -1):
            source = "shape[0]" if last else "the next level's length minus one"
            raise wrong(f"level {number} must end at {end}, which is {source}")
        if level[-1] > MAX_ELEMENTS:
            raise wrong("no axis is longer than 2^48")
        levels.append(level)
    return tuple(levels)


def _from_base64(text: str, field: str) -> bytes:
    """Takes the standard and the URL-safe alphabet, wrapped or not, padded or not."""
    digits = text.replace("-", "+").replace("_", "/").rstrip("= \t\r\n")
    try:
        return pybase64.b64decode(digits, padded=False, ignorechars=b" \t\r\n")
    except ValueError:
        detail = f"{field}.data is {brief(text)}; a string there must be base64"
        raise InvalidArgumentError(detail, field) from None


def _from_bytes(data: Any, dtype: DType, shape: tuple[int, ...], field: str) -> NDArray[Any]:
    needed = math.prod(shape) * dtype.itemsize
    if len(data) != needed:
        detail = f"{dtype} of shape {brief(shape)} needs {needed}"
        raise InvalidShapeError(f"{field}.data has {len(data)} bytes, but {detail}", field)
    return np.frombuffer(data, dtype).reshape(shape)


def _from_lists(
    data: Any, dtype: DType, shape: tuple[int, ...] | None, field: str, paired: bool
) -> NDArray[Any]:
    leaves, nesting = flatten(data, field)
    array = to_array(leaves, np.finfo(dtype).dtype if paired else dtype, field, len(nesting))
    if paired:
        if not nesting or nesting[-1] % 2:
            detail = f"{field}.data must alternate real and imaginary parts, so come in pairs"
            raise InvalidShapeError(detail, field)
        if len(nesting) > 1 and nesting[-1] == 2 and shape is None:
            detail = f"{field}.data may be pairs or rows of one complex value each; give shape"
            raise InvalidShapeError(detail, field)
        nesting = shape if shape == nesting[:-1] else (*nesting[:-1], nesting[-1] // 2)
        array = array.view(dtype)
    if shape is None:
        shape = nesting
    if array.size != math.prod(shape) or (len(nesting) > 1 and array.size and nesting != shape):
        detail = f"{field}.data has shape {brief(nesting)}, which does not fit {brief(shape)}"
        raise InvalidShapeError(f"{detail}; send it flat or nested in that shape", field)
    return array.reshape(shape)


def _is_binary(data: Any, dtype: DType) -> bool:
    """Whether this is a bin or base64. "NA" is valid base64, but only for a dtype of one byte."""
    if type(data) is str:
        return data not in NUMBER_NAMES or dtype.itemsize == 1
    return type(data) in (bytes, memoryview)


def plain_reference(value: Any) -> Any:
    """The fields that stand for a kept or saved tensor, as they were before R changed them."""
    if not (isinstance(value, dict) and ("id" in value or "name" in value)):
        return value
    return {name: as_list(x) if name == "shape" else unboxed(x) for name, x in value.items()}


def read_tensor(
    value: Any, field: str, bare: DType = FLOAT64, *, unknown_sizes: bool = False
) -> Tensor:
    """Validate a tensor, with or without data. Values with no stated dtype take `bare`."""
    if not isinstance(value, dict):
        if _is_binary(value, FLOAT64):
            forms = 'a number, a nested list or {"dtype", "shape", "data"}'
            raise InvalidArgumentError(f"{field} is {brief(value)}; expected {forms}", field)
        array = _from_lists(value, bare, None, field, paired=False)
        return Tensor(TensorSpec(bare, array.shape), array)

    for name in value:
        if name not in FIELDS:
            raise unknown_field(name, FIELDS, field)
    typed, data = not is_null(value.get("dtype")), value.get("data")
    dtype = read_dtype(value["dtype"], field) if typed else bare
    shape = None
    if not is_null(value.get("shape")):
        shape = _read_shape(value["shape"], field, -1 if unknown_sizes and data is None else 0)

    if type(data) in LISTS and typed and shape is not None and _is_binary(unboxed(data), FLOAT64):
        data = unboxed(data)  # as jsonlite writes a raw vector
    if "data" in value and not _is_binary(data, dtype):
        data = _from_lists(data, dtype, shape, field, paired=typed and dtype.kind == "c")
        shape = data.shape
    elif shape is None:
        raise InvalidShapeError(f"{field} needs a shape, unless its data is a list", field)
    elif "data" in value:
        if not typed:
            raise InvalidDTypeError(f"{field} needs a dtype, since its data is binary", field)
        binary = _from_base64(data, field) if isinstance(data, str) else data
        data = _from_bytes(binary, dtype, shape, field)

    lod = () if is_null(value.get("lod")) else read_lod(value["lod"], shape, field)
    return Tensor(TensorSpec(dtype, shape, lod), data)


def describe(spec: TensorSpec) -> dict[str, Any]:
    """A tensor's fields other than its data."""
    fields = {"dtype": name_of(spec.dtype), "shape": spec.shape}
    return {**fields, "lod": spec.lod} if spec.lod else fields
