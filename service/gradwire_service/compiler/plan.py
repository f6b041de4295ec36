"""A plan: the kernels that a graph becomes, and the memory that they need. It holds no data."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends import Backend, Launch
from ..lowering.kernels import Fused, Kernel, Loop
from ..lowering.views import View

_STEP_BYTES, _VIEW_BYTES, _AXIS_BYTES = 1024, 256, 64  # roughly, with what a backend adds
_STAGE_BYTES = 16 << 10  # of formulas and of loaded code


class Step(NamedTuple):
    kernel: Kernel
    op: str  # the ops that it computes
    moved_bytes: int  # that it reads and writes
    allocates: tuple[tuple[int, int], ...]  # before it runs: buffers, with their sizes
    frees: tuple[int, ...]  # after it has run


@dataclass(eq=False)
class Plan:
    steps: list[Step]
    buffers: int  # how many there are
    constants: NDArray[np.uint8]  # the graph's own numbers, which are in the buffer CONSTANTS
    arguments: dict[int, int]  # for the buffer of each argument that is read, its position
    results: list[View]
    peak_bytes: int  # the most that is held at once, beyond the arguments
    arena_bytes: int
    traffic_bytes: int  # that the kernels read and write, or would if they were not fused
    _prepared: tuple[Backend | None, list[Launch]] = field(default=(None, []), init=False)

    def __post_init__(self) -> None:
        self.address_table = ctypes.c_int64 * self.buffers

    @property
    def size_bytes(self) -> int:
        """About how much memory the plan itself takes."""
        kernels: list[Any] = [step.kernel for step in self.steps]
        bodies = sum(kernel.body.size_bytes for kernel in kernels if isinstance(kernel, Loop))
        stages = [
            stage for kernel in kernels if isinstance(kernel, Fused) for stage in kernel.stages
        ]
        kernels += stages
        views = [*self.results, *(view for k in kernels for view in (*k.inputs, *k.outputs))]
        views_bytes = sum(_VIEW_BYTES + _AXIS_BYTES * len(view.shape) for view in views)
        own = _STEP_BYTES * (len(kernels) + 1) + _STAGE_BYTES * len(stages) + self.constants.size
        return int(own + views_bytes + bodies)

    @property
    def has_loops(self) -> bool:
        return any(isinstance(step.kernel, Loop) for step in self.steps)

    def is_prepared(self, backend: Backend) -> bool:
        return self._prepared[0] is backend

    def launches(self, backend: Backend, progress: Callable[[], None]) -> list[Launch]:
        """One for each step. The first call for a backend compiles them."""
        owner, launches = self._prepared
        if owner is not backend:
            launches = []
            for step in self.steps:
                progress()
                launches.append(backend.prepare(step.kernel))
            self._prepared = backend, launches
        return launches
