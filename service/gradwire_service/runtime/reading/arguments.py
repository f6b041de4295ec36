"""A call's tensors. A graph has a parameter for each, and knows only its spec."""

import marshal
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradwire._core import (
    FLOAT64,
    LISTS,
    WEAK_SCALAR,
    DType,
    InvalidArgumentError,
    Level,
    LoD,
    Node,
    TensorSpec,
    UnknownTensorError,
    brief,
    parameter,
)
from gradwire._wire import count_offsets, describe, read_tensor

from ...compiler.memory import SMALL_BUFFER_BYTES
from ..store.cache import Kept
from ..store.sizes import OFFSET_BYTES
from .meter import Meter

# Takes "id" or "name", the text of that, and the field that the tensor is for.
Finder: TypeAlias = Callable[[str, str, str], Kept]


class Argument(NamedTuple):
    position: int
    # A LoD's offsets are data. So each level here is a Level, which says where they are.
    spec: TensorSpec
    lod: LoD
    value: NDArray[Any] | Kept | None
    field: str

    @property
    def parameter(self) -> Node:
        return parameter(str(self.position), self.spec)


def _find_kept(value: dict[str, Any], field: str, find: Finder) -> Kept:
    key = "id" if "id" in value else "name"
    if type(text := value[key]) is not str:
        raise InvalidArgumentError(f"{field}.{key} is {brief(text)}; expected a string", field)
    kept = find(key, text, field)
    own = {key: text, **describe(kept.spec)}
    if kept.source:
        own |= {"modified": kept.source.stamp.modified, "maker": value.get("maker")}
        if value.get("modified", own["modified"]) != own["modified"]:
            raise UnknownTensorError(f"{brief(text)} has been replaced since it was loaded", field)
    for name in value:
        given = tuple(value[name]) if type(value[name]) in LISTS else value[name]
        if name != "lod" and (name not in own or given != own[name]):
            detail = f"{field}.{name[:60]} is not that of the kept tensor; send only its {key}"
            raise InvalidArgumentError(detail, field)
    return kept


class Arguments(list[Argument]):
    def __init__(
        self, find: Finder | None = None, meter: Meter | None = None, unknown_sizes: bool = False
    ) -> None:
        self._find, self.meter, self._unknown_sizes = find, meter or Meter(), unknown_sizes

    def add(self, spec: TensorSpec, value: NDArray[Any] | Kept | None, field: str) -> Argument:
        position, lod = len(self), spec.lod
        if lod:
            levels = (Level(position, k, len(each) - 1, each[-1]) for k, each in enumerate(lod))
            spec = TensorSpec(spec.dtype, spec.shape, tuple(levels))
        self.append(Argument(position, spec, lod, value, field))
        return self[-1]

    def read(self, value: Any, field: str, list_dtype: DType = FLOAT64) -> Argument:
        """Add a tensor from a request. Values that state no dtype take `list_dtype`."""
        is_map = isinstance(value, dict)
        if self._find and is_map and ("id" in value or "name" in value):
            kept = _find_kept(value, field, self._find)
            return self.add(kept.spec, kept, field)
        tensor = read_tensor(value, field, list_dtype, unknown_sizes=self._unknown_sizes)
        in_body = is_map and type(value.get("data")) is memoryview
        copied = 0 if in_body or tensor.data is None else tensor.data.nbytes
        if copied or tensor.spec.lod:
            self.meter.add_bytes(copied + OFFSET_BYTES * count_offsets(tensor.spec))
        weak = not is_map and not tensor.spec.shape and list_dtype == FLOAT64
        return self.add(WEAK_SCALAR if weak else tensor.spec, tensor.data, field)

    def donated(self) -> list[int]:
        """The positions of those that are worth writing a result over, and may be."""
        return [
            position
            for position, _, _, value, _ in self
            if isinstance(value, np.ndarray)
            and value.nbytes > SMALL_BUFFER_BYTES
            and value.flags.writeable
        ]

    def signature(self) -> bytes:
        """All that a plan may depend on. marshal serves only as a quick, exact way to bytes."""
        specs = [
            (type(spec) is TensorSpec, spec.dtype.num, spec.shape, lod and [*map(tuple, spec.lod)])
            for _, spec, lod, _, _ in self
        ]
        return marshal.dumps((specs, self.donated()), 2)

    def with_lod(self, spec: TensorSpec) -> TensorSpec:
        """A result's spec, with the real offsets of its LoD."""
        if not spec.lod:
            return spec
        return TensorSpec(spec.dtype, spec.shape, self[spec.lod[0][0]].lod[: len(spec.lod)])

    def offsets(self, level: Level) -> NDArray[np.int64]:
        return np.array(self[level.argument].lod[level.depth], np.int64)
