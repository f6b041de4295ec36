"""What a lowering rule writes its kernels into."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from gradwire._core import FLOAT32, FLOAT64, DType, TensorSpec

from ...formulas.elements import ADDRESS, Formula, elementwise
from ...ir.faults import Check
from ...ir.kernels import Call, Map, Recipe, Reduce, Scan
from ...ir.views import CONSTANTS, RESERVED, View
from ..instructions import Instruction, Join, Lowered, LoweredLoop

_CONSTANT_ALIGNMENT = 16

# By the primitive's name. A rule takes a builder and the result's spec, and then the inputs' views
# and the attributes by name. It gives a view of the result, which is not empty. Where there are
# several results, it takes and gives a tuple.
RULES: dict[str, Callable[..., Any]] = {}


def lowers(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def enter(rule: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return enter


def as_addresses(iota: View) -> View:
    """The same numbers, as a Map computes them."""
    return iota._replace(dtype=ADDRESS, offset=iota.offset // iota.dtype.itemsize)


class Builder:
    """Each value gets a new buffer here. The compiler later finds which may share memory."""

    def __init__(self, outer: "Builder | None" = None) -> None:
        """The builder of a loop's body has its own buffers, but `outer`'s constants and checks."""
        self.instructions: list[Instruction] = []
        self.sizes = [0 for _ in RESERVED]  # of each buffer, in bytes
        self.op = ""
        self.checks: list[Check] = outer.checks if outer else []
        self._constants: bytearray = outer._constants if outer else bytearray()
        self._offsets: dict[bytes, int] = outer._offsets if outer else {}

    @classmethod
    def continuing(cls, lowered: Lowered) -> Self:
        """For a pass that writes the instructions again. It may add buffers, but no constants."""
        builder = cls()
        builder.sizes = lowered.sizes
        return builder

    def finish(self, arguments: dict[int, int], results: list[View]) -> Lowered:
        self.sizes[CONSTANTS] = len(self._constants)
        constants = bytes(self._constants)
        return Lowered(self.instructions, self.sizes, constants, self.checks, arguments, results)

    def is_whole(self, view: View) -> bool:
        return view.is_contiguous and view.nbytes == self.sizes[view.buffer]

    def new(self, spec: TensorSpec | View) -> View:
        view = View.of(len(self.sizes), spec.dtype, spec.shape)
        self.sizes.append(view.nbytes)
        return view

    def add(
        self, kernel: Map | Reduce | Scan | Call | Join | LoweredLoop, scratch: float = 0
    ) -> None:
        if any(x.is_positions for x in kernel.inputs):
            readable = as_addresses if isinstance(kernel, Map) else self.in_memory
            inputs = tuple(readable(x) if x.is_positions else x for x in kernel.inputs)
            kernel = kernel._replace(inputs=inputs)
        self.instructions.append(Instruction(kernel, scratch, self.op))

    def constant(self, data: bytes, dtype: DType) -> View:
        """One element. It is read from memory, so kernels do not depend on its value."""
        if data not in self._offsets:
            self._offsets[data] = len(self._constants)
            self._constants += data.ljust(_CONSTANT_ALIGNMENT, b"\0")
        return View(CONSTANTS, self._offsets[data], dtype, (), ())

    def value_of(self, x: View) -> Any:
        """Its one number if it is a constant, or else None."""
        if x.buffer != CONSTANTS:
            return None
        return np.frombuffer(
            self._constants[x.offset : x.offset + x.dtype.itemsize], x.dtype
        ).item()

    def cast_constant(self, x: View, dtype: DType, *, exactly: bool = False) -> View | None:
        """A float64 constant as another, if NumPy is sure to convert it as a kernel would."""
        if x.buffer != CONSTANTS or x.dtype != FLOAT64:
            return None
        (number,) = struct.unpack_from("d", self._constants, x.offset)
        with np.errstate(all="ignore"):
            converted = np.array(number).astype(dtype)
        if converted.item() != number and (exactly or dtype != FLOAT32):
            return None
        return self.constant(converted.tobytes(), dtype).broadcast(x.shape)

    def number(self, value: Any, spec: TensorSpec | View) -> View:
        """`value` at every position of this shape."""
        data = np.array(value, spec.dtype).tobytes()
        return self.constant(data, spec.dtype).broadcast(spec.shape)

    def map(self, formula: Formula | None, inputs: Sequence[View], out: View) -> View:
        """Apply `formula` to inputs that broadcast to `out`. None copies or casts."""
        recipe = Recipe(elementwise, (formula, tuple(each.dtype for each in inputs), out.dtype))
        self.add(Map(recipe, tuple(each.broadcast(out.shape) for each in inputs), (out,)))
        return out

    def filled(self, value: Any, spec: TensorSpec | View) -> View:
        return self.copy(self.number(value, spec))

    def copy(self, x: View) -> View:
        return self.map(None, [x], self.new(x))

    def defensive_copy(self, x: View, out: View) -> View:
        """A copy that is about to be written to. It is dropped if x itself may be."""
        self.map(None, [x], out)
        self.instructions[-1] = self.instructions[-1]._replace(defensive=True)
        return out

    def in_memory(self, x: View) -> View:
        return self.copy(x.distinct).broadcast(x.shape) if x.is_positions else x

    def contiguous(self, x: View, shape: tuple[int, ...] | None = None) -> View:
        """x in row-major order, and in `shape` if one is given. It is copied only if it must be."""
        x = x if x.is_contiguous and not x.is_positions else self.copy(x)
        return x.packed(x.shape if shape is None else shape)

    def reshape(self, x: View, shape: tuple[int, ...]) -> View:
        return x.reshape(shape) or self.contiguous(x, shape)
