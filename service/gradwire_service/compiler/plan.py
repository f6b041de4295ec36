"""A plan: the kernels that a graph becomes, and the memory that they need. It holds no data."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends import Backend, Launch
from ..lowering.kernels import Kernel
from ..lowering.views import View

_STEP_BYTES, _VIEW_BYTES, _AXIS_BYTES = 1024, 256, 64  # roughly, with what a backend adds


class Step(NamedTuple):
    kernel: Kernel
    origin: bytes  # the digest of the node that it computes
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
    traffic_bytes: int  # that the kernels read and write
    _prepared: tuple[Backend | None, list[Launch]] = field(default=(None, []), init=False)

    def __post_init__(self) -> None:
        self.address_table = ctypes.c_int64 * self.buffers

    @property
    def size_bytes(self) -> int:
        """About how much memory the plan itself takes."""
        kernels = [step.kernel for step in self.steps]
        views = [*self.results, *(view for k in kernels for view in (*k.inputs, *k.outputs))]
        views_bytes = sum(_VIEW_BYTES + _AXIS_BYTES * len(view.shape) for view in views)
        return _STEP_BYTES * (len(kernels) + 1) + views_bytes + self.constants.size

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
