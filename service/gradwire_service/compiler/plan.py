"""A plan: the kernels that a graph becomes, and the memory that they need. It holds no data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire._core import TooLargeError

from ..backends import Backend, Prepared
from ..ir.faults import Check
from ..ir.kernels import Fused, Kernel, Loop, Step
from ..ir.views import View

_STEP_BYTES, _VIEW_BYTES, _AXIS_BYTES = 1024, 256, 64  # roughly, with what a backend adds
_STAGE_BYTES, _FORMULA_BYTES = 16 << 10, 256  # of loaded code, and for each formula of a stage
# So that offsets fit 64 bits. Admission, which comes later, refuses far less.
_MOST_BYTES = 1 << 56


def _size_of(steps: Sequence[Step], results: Sequence[View] = ()) -> int:
    kernels: list[Any] = [step.kernel for step in steps]
    bodies = sum(_size_of(kernel.body.steps) for kernel in kernels if isinstance(kernel, Loop))
    stages = [stage for kernel in kernels if isinstance(kernel, Fused) for stage in kernel.stages]
    kernels += stages
    views = [*results, *(view for k in kernels for view in (*k.inputs, *k.outputs))]
    views_bytes = sum(_VIEW_BYTES + _AXIS_BYTES * len(view.shape) for view in views)
    code = sum(_STAGE_BYTES + _FORMULA_BYTES * len(stage.steps) for stage in stages)
    return _STEP_BYTES * (len(kernels) + 1) + code + views_bytes + bodies


def _widest(steps: Sequence[Step]) -> int:
    def work(kernel: Kernel) -> int:
        if isinstance(kernel, Loop):
            return _widest(kernel.body.steps)
        sizes = (view.size for view in (*kernel.inputs, *kernel.outputs))
        return kernel.work if isinstance(kernel, Fused) else max(sizes)

    return max((work(step.kernel) for step in steps), default=0)


@dataclass(eq=False)
class Plan:
    steps: list[Step]
    buffers: int  # how many there are
    constants: NDArray[np.uint8]  # the graph's own numbers, which are in the buffer CONSTANTS
    checks: list[Check]
    arguments: dict[int, int]  # for the buffer of each argument that is read, its position
    results: list[View]
    peak_bytes: int  # the most that is held at once, beyond the arguments
    arena_bytes: int
    traffic_bytes: int  # that the kernels read and write, or would if they were not fused
    key: bytes = field(default=b"", init=False)  # in the cache
    _prepared: tuple[Backend, Prepared] | None = field(default=None, init=False)

    @property
    def size_bytes(self) -> int:
        """About how much memory the plan itself takes."""
        return _size_of(self.steps, self.results) + self.constants.size

    @property
    def has_loops(self) -> bool:
        return any(isinstance(step.kernel, Loop) for step in self.steps)

    @cached_property
    def widest(self) -> int:
        """The most elements that one of its kernels works on, which threads could share."""
        return _widest(self.steps)

    def is_prepared(self, backend: Backend) -> bool:
        return self._prepared is not None and self._prepared[0] is backend

    def prepare(self, backend: Backend, progress: Callable[[], None]) -> Prepared:
        """The first call for a backend compiles the steps."""
        if (found := self._prepared) is None or found[0] is not backend:
            if self.peak_bytes > _MOST_BYTES:
                raise TooLargeError(f"the call needs {self.peak_bytes} bytes, which no server has")
            found = self._prepared = backend, self._compile(backend, progress)
        return found[1]

    def _compile(self, backend: Backend, progress: Callable[[], None]) -> Prepared:
        return backend.prepare_steps(self.steps, self.buffers, progress)
