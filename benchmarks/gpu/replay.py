"""Replays a program's script, at its full size, against a driver that only counts."""

import math
import mmap
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np

from benchmarks.gpu import float64
from emulation import EmulatedDriver
from gradwire_service.backends import Buffer, cuda
from gradwire_service.backends.cuda import steps
from gradwire_service.backends.cuda.driver import Card, Function
from gradwire_service.backends.cuda.interpreter import Word
from gradwire_service.backends.cuda.recorder import Recorder, Table
from gradwire_service.buffers import BufferPool
from gradwire_service.formulas.elements import ADDRESS
from gradwire_service.ir.kernels import Call, Fused, Kernel, Loop
from gradwire_service.ir.views import NULL
from gradwire_service.runtime.devices import avoids_float64
from gradwire_service.runtime.execution import execute


@dataclass(eq=False)
class Work:
    """A kernel of the plan. It may take several launches."""

    kernel: Kernel
    runs: int  # the steps of the loops around it

    @property
    def elements(self):
        """Of its widest stage."""
        parts = self.kernel.stages if isinstance(self.kernel, Fused) else [self.kernel]
        return max(view.size for part in parts for view in (*part.inputs, *part.outputs))


@dataclass(eq=False)
class Launch:
    """A launch in the script, which a loop may run many times."""

    name: str
    source: str
    work: Work | None  # a whole loop in one launch has none
    bytes: int  # the distinct ones of every array that it is given
    blocks: int = 0
    runs: int = 0
    float64: float = 0  # instructions in one run


@dataclass
class Replay:
    launches: list[Launch] = field(default_factory=list)
    products: int = 0  # calls of cuBLAS
    routines: int = 0  # calls of CuPy's
    copies: int = 0  # and fills, within the script
    waits: int = 0  # for the stream to drain, within the script


class _Array(Word):
    """An address, which knows how many bytes lie there."""

    def sized(self, size):
        self.bytes = size
        return self

    def plus(self, offset):
        return _Array(*super().plus(offset)).sized(max(self.bytes - offset, 0))


class CountingDriver(EmulatedDriver):
    """Fresh memory holds zeros. Nothing is computed, except where `replay` samples float64."""

    def __init__(self, card: Card, samples: float = math.inf):
        super().__init__()
        self.card, self.samples, self.found, self.sources = card, samples, Replay(), {}
        library = self.library
        self.entry_points = self.entry_points._replace(
            copy=library.export(self._count_copy),
            fill=library.export(self._count_copy),
            synchronize=library.export(self._count_wait),
        )

    def _count_copy(self):
        self.found.copies += 1

    def _count_wait(self):
        self.found.waits += 1

    def allocate(self, size):
        block = np.frombuffer(mmap.mmap(-1, size or 1), np.uint8)
        self.current.stream.synchronize()  # so that no queued copy outlives its memory
        return Buffer(block, block.ctypes.data)

    def load(self, source, name):
        self.sources[name] = source
        return Function(0, name)

    def launch(self, stream, handle, blocks, struct):
        launch = self.found.launches[handle - 1]
        if launch.work and launch.work.elements >= self.samples and not launch.runs:
            stream.synchronize()
            launch.float64 = float64.instructions(launch, blocks, struct)
        launch.blocks, launch.runs = blocks, launch.runs + 1

    def matmul(self, *_):
        self.found.products += 1

    def arrays(self, addresses, views):
        """Stand-ins with no memory, since the routine is not run."""
        self.found.routines += 1
        return nullcontext((np, []))


class _Recording:
    """Stands for `steps.record`, and knows which of the plan's kernels it is recording."""

    def __init__(self):
        self.work, self.runs, self._record = None, 1, steps.record

    def __call__(self, recorder, table, kernel):
        before = self.work, self.runs
        if isinstance(kernel, Loop):
            self.runs *= kernel.length or 0
        elif not isinstance(kernel, Call):
            self.work = self.work or Work(kernel, self.runs)
        self._record(recorder, table, kernel)
        self.work, self.runs = before


@contextmanager
def _noting_launches(driver):
    """Each launch in the script gets a handle of its own, which is its place in `launches`."""
    record = _Recording()
    address, scratch, launch = Table.address, Recorder.scratch, Recorder.launch

    def sized_address(table, view):
        return _Array(*address(table, view)).sized(_distinct_bytes(view))

    @contextmanager
    def sized_scratch(recorder, *sizes):
        with scratch(recorder, *sizes) as words:
            yield [_Array(*word).sized(size) for word, size in zip(words, sizes, strict=True)]

    def noted_launch(recorder, function, blocks, members):
        if not function.handle:  # a launch with a large struct comes here again
            sizes = {(each, each.bytes) for each in members if isinstance(each, _Array)}
            name, moved = function.name, sum(size for _, size in sizes)
            driver.found.launches.append(Launch(name, driver.sources[name], record.work, moved))
            function = Function(len(driver.found.launches), name)
        launch(recorder, function, blocks, members)

    with (
        patch.object(steps, "record", record),
        patch.object(Table, "address", sized_address),
        patch.multiple(Recorder, scratch=sized_scratch, launch=noted_launch),
        patch.object(cuda.library.RoutineCall, "run"),
    ):
        yield


def _distinct_bytes(view):
    """A view of addresses has its strides in bytes. Windows that overlap count once."""
    axes = [(n, abs(stride)) for n, stride in zip(view.shape, view.strides, strict=True) if stride]
    count, span = math.prod(n for n, _ in axes), 1 + sum((n - 1) * stride for n, stride in axes)
    if view.dtype is ADDRESS:
        return 0 if view.buffer == NULL else min(8 * count, span)
    return min(count, span) * view.dtype.itemsize


def replay(program, card: Card, samples=math.inf) -> Replay:
    """Float64 instructions are counted in the kernels that have at least `samples` elements."""
    driver = CountingDriver(card, samples)
    backend = cuda.CudaBackend(driver, BufferPool(0), avoids_float64(card))
    with _noting_launches(driver):
        execute(backend, program)
    return driver.found
