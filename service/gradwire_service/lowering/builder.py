"""What a lowering rule writes its kernels into."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradwire._core import DType, TensorSpec

from ..formulas.elements import Formula, elementwise
from .kernels import Kernel, Map, Recipe
from .views import View

CONSTANTS = 0  # the buffer that holds them all
_CONSTANT_ALIGNMENT = 16

# By the op's name. A rule takes a builder and the result's spec, and then the inputs and the
# attributes by name. An input is a View if its data is read, and a TensorSpec if not. The rule
# gives a view of the result, which is not empty.
RULES: dict[str, Callable[..., View]] = {}


def lowers(*names: str) -> Callable[[Callable[..., View]], Callable[..., View]]:
    def enter(rule: Callable[..., View]) -> Callable[..., View]:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return enter


class Instruction(NamedTuple):
    kernel: Kernel
    scratch: float  # the most working memory, as a fraction of the bytes read and written
    origin: bytes  # the digest of the node that it computes


class Builder:
    """Each value gets a new buffer here. The compiler later finds which may share memory."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.sizes = [0]  # of each buffer, in bytes
        self.constants = bytearray()
        self.origin = b""
        self._offsets: dict[bytes, int] = {}

    def new(self, spec: TensorSpec | View) -> View:
        view = View.of(len(self.sizes), spec.dtype, spec.shape)
        self.sizes.append(view.nbytes)
        return view

    def add(self, kernel: Kernel, scratch: float = 0) -> None:
        self.instructions.append(Instruction(kernel, scratch, self.origin))

    def constant(self, data: bytes, dtype: DType) -> View:
        """One element. It is read from memory, so kernels do not depend on its value."""
        if data not in self._offsets:
            self._offsets[data] = len(self.constants)
            self.constants += data.ljust(_CONSTANT_ALIGNMENT, b"\0")
            self.sizes[CONSTANTS] = len(self.constants)
        return View(CONSTANTS, self._offsets[data], dtype, (), ())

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

    def contiguous(self, x: View, shape: tuple[int, ...] | None = None) -> View:
        """x in row-major order, and in `shape` if one is given. It is copied only if it must be."""
        return (x if x.is_contiguous else self.copy(x)).packed(x.shape if shape is None else shape)

    def reshape(self, x: View, shape: tuple[int, ...]) -> View:
        return x.reshape(shape) or self.contiguous(x, shape)
