"""What describes a tensor besides its values, and arrays that carry it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .dtypes import DType
from .errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, TracingError

LoD: TypeAlias = tuple[tuple[int, ...], ...]


class Level(NamedTuple):
    """What stands for a level of a LoD in the server's graphs, which hold no offsets."""

    argument: int  # the position of the call's tensor that has them
    depth: int
    sequences: int
    end: int  # the last offset


@dataclass(frozen=True)
class TensorSpec:
    """A tensor without its values. In `shape`, -1 is an unknown size."""

    dtype: DType
    shape: tuple[int, ...]
    lod: LoD = ()


def size_of(spec: TensorSpec) -> int:
    return math.prod(spec.shape)


def bytes_of(spec: TensorSpec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


@dataclass(frozen=True)
class Tensor:
    """A tensor on the wire. `data` is contiguous, or None where only the shape travels."""

    spec: TensorSpec
    data: NDArray[Any] | None = None


class LoDTensor(np.ndarray[Any, Any]):
    """An array whose axis 0 is split into nested sequences by the offsets in `lod`.

    `LoDTensor(x, [[0, 2, 5]])` shares x's memory and holds two sequences, x[0:2] and x[2:5].
    Arrays made from it keep the LoD if they have its shape.
    """

    lod: list[list[int]]

    def __new__(cls, data: ArrayLike, lod: Sequence[Sequence[int]]) -> Self:
        tensor = as_array(data, "data").view(cls)
        try:
            tensor.lod = [np.asarray(level).tolist()[:] for level in lod]
        except (TypeError, ValueError):
            raise InvalidShapeError("lod must be a list of levels, such as [[0, 2, 5]]") from None
        return tensor

    def __array_finalize__(self, source: Any) -> None:
        same = isinstance(source, LoDTensor) and source.shape == self.shape
        self.lod = source.lod if same else []

    def __reduce_ex__(self, protocol: Any) -> Any:
        return LoDTensor, (np.asarray(self), self.lod)


class BareArray(np.ndarray[Any, Any]):
    """A snapshot of a Python list, which like the list has no dtype of its own."""


def is_bare(value: Any) -> bool:
    """Whether this is a Python number or list, which has no dtype of its own."""
    if isinstance(value, int | float | complex | list | tuple | range):
        return not hasattr(value, "dtype")
    return type(value) is BareArray


def as_array(value: Any, field: str) -> NDArray[Any]:
    """`value` as an array. Bare numbers are float64 or complex128."""
    if np.ma.is_masked(value):
        raise InvalidArgumentError(f"{field} has masked values; fill them with .filled()", field)
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and hasattr(value, "dtypes"):  # a table of mixed columns
            array = np.array(array.tolist())
        if is_bare(value) and array.dtype.kind == "O" and all(map(is_bare, array.flat)):
            array = array.astype(np.float64)  # integers past 64 bits
    except TracingError:
        raise
    except ValueError as error:
        raise InvalidShapeError(f"{field} is not a rectangular array: {error}", field) from None
    except (TypeError, RuntimeError, OverflowError) as error:
        raise InvalidDTypeError(f"{field} cannot be read as an array: {error}", field) from None
    if is_bare(value) and array.dtype.kind in "iuf":
        return array.astype(np.float64, copy=False)
    return array
