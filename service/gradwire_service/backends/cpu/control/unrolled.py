"""A loop whose body is unrolled, as one function that keeps the carries in registers.

Its rows do not interact, so each block of rows runs through all the steps by itself, on any thread.
A block of several vectors keeps its carries on the stack instead. As in a Fused kernel, the last
vector is moved back until it fits.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from ....formulas.elements import ADDRESS, Words, word_layout
from ....formulas.symbolic import Value
from ....ir.kernels import Fused, Loop, Stage
from ....ir.views import ARENA, FAULT, View
from ... import Launch
from ...arithmetic import in_float32
from ...cache import refuse_event_loop
from ...llvm import jit
from ...llvm.builder import Int, Register, Variable
from ...loops import has_checks, schedule
from ..expressions import bind, emit, vector_type
from ..fused import access
from ..fused.builder import FusedBuilder
from ..table import Job, divide_up, lanes_for, pack
from ..threads import Threads
from .phases import STRETCH, Phases, in_phases

_BLOCK_BYTES, _MOST_VECTORS = 1 << 15, 64  # of what a block reads and writes in a step
_FEW_VIEWS = 24  # with fewer, there are registers enough for two vectors of each value
_ELEMENT_WORK = 4  # steps of a formula that take as long as an element of a single kernel


def _placed(kernel: Fused, loop: Loop) -> Stage:
    """Its one stage, with views that have only the stride of their rows, on the body's buffers.

    A carry is known by its result's buffer, where it is read too.
    """
    (stage,), whole = kernel.stages, (*kernel.inputs, *kernel.outputs)
    carried = dict(zip(loop.body.arguments[: loop.carries], loop.body.results, strict=False))

    def placed(view: View) -> View:
        (buffer, offset, *_), stride = whole[view.buffer], view.strides[0] * (kernel.rows > 1)
        return View(carried.get(buffer, buffer), offset + view.offset, view.dtype, (), (stride,))

    inputs, outputs = (tuple(map(placed, views)) for views in (stage.inputs, stage.outputs))
    return stage._replace(inputs=inputs, outputs=outputs)


def suits(loop: Loop) -> bool:
    """Whether a row of each result is made only from that row's carries, and from shared ones."""
    kernels = [step.kernel for step in loop.body.steps]
    fused = [
        k for k in kernels if isinstance(k, Fused) and k.work == k.rows and not k.stages[0].then
    ]
    if len(fused) < len(kernels) or len({each.rows for each in fused} - {1}) > 1:
        return False
    read, written = (
        {v.buffer for k in fused for v in getattr(k, x)} for x in ("inputs", "outputs")
    )
    stages, carries = [_placed(each, loop) for each in fused], loop.body.results[: loop.carries]
    reads = {view for stage in stages for view in stage.inputs}
    writes = {view for stage in stages for view in stage.outputs}
    return (
        written <= {ARENA, *loop.body.results} - read
        and all(view.dtype.kind != "c" for view in reads | writes)
        and all(view in writes for view in reads if view.buffer in carries)
    )


def _lanes(stages: list[Stage]) -> int:
    sizes = [view.dtype.itemsize for stage in stages for view in (*stage.inputs, *stage.outputs)]
    is_crowded = len(sizes) >= _FEW_VIEWS and max(sizes) == 8
    return jit.widest_lanes() // (2 if is_crowded else 1)


class _LoopBuilder(FusedBuilder):
    """Its table has the rows, the length, the vectors of a block, and then the loop's bindings."""

    def __init__(self, loop: Loop, stages: list[Stage], lanes: int, most_vectors: int) -> None:
        super().__init__()
        self.lanes, self._stages, self._most_vectors = lanes, stages, most_vectors
        self._rows, self._length, self._vectors = self.read_numbers(3)
        self._loop, self._starts, self._moves = schedule(loop), {}, dict[int, Register]()
        for binding in self._loop.bindings:
            buffer, offset, move = self.read_numbers(3)
            self._starts[binding.slot] = self.address_of(buffer) + offset
            self._moves |= {binding.slot: move} if binding.move else {}
        self._carries = {each.result: each for each in self._loop.carries}
        self._checks = has_checks(loop)
        reads = dict.fromkeys(view for stage in stages for view in stage.inputs)
        self._carried = [v for stage in stages for v in stage.outputs if v.buffer in self._carries]
        fixed = [v for v in reads if v.buffer not in self._moves and v.buffer not in self._carries]
        self._kept = {
            view: self.allocate(f"[{most_vectors} x {self._type(view)}]")
            for view in (*self._carried, *fixed)
            if view.buffer in self._carries or (view.strides[0] and view.dtype is not ADDRESS)
        }

    def _address(self, view: View, slot: int, row: Int, step: Int = 0) -> Register:
        address = self._starts[slot] + self.number(view.offset, 1 << 12)
        if view.strides[0]:
            address += self.number(view.strides[0]) * view.dtype.itemsize * row
        return address + self._moves[slot] * step if slot in self._moves else address

    def _read(self, view: View, row: Int, step: Int) -> Words:
        carry = self._carries.get(view.buffer)
        address = self._address(view, carry.argument if carry else view.buffer, row, step)
        return access.load(self, view.dtype, address, view.strides[0])

    def _type(self, view: View) -> str:
        return vector_type(word_layout(view.dtype)[0], self.lanes)

    def _place(self, view: View, vector: Int) -> Register:
        template = f"getelementptr {self._type(view)}, {{}}, {{}}"
        return self.compute("ptr", template, self._kept[view], vector)

    def _get(self, view: View, vector: Int) -> Words:
        value = self.do(type := self._type(view), f"load {type}, {{}}", self._place(view, vector))
        return bind(self, (Value("input", word_layout(view.dtype)[0]),), [value])

    def _set(self, view: View, vector: Int, words: Words) -> None:
        self.do("void", "store {}, {}", *emit(self, words), self._place(view, vector))

    @contextmanager
    def _each_vector(self, block: Register) -> Iterator[tuple[Int, Register]]:
        """Gives its number within the block, and its first row."""
        first, last_row = block * self._vectors, self._rows - self.lanes
        if self._most_vectors == 1:
            yield 0, self.min(first * self.lanes, last_row)
            return
        left = (self._rows + (self.lanes - 1)) // self.lanes - first
        with self.loop(self.min(self._vectors, left)) as vector:
            yield vector, self.min((first + vector) * self.lanes, last_row)

    def _read_shared(self, stages: list[Stage]) -> dict[View, Words]:
        """What is the same for every row and step."""
        views = dict.fromkeys(view for stage in stages for view in stage.inputs)
        fixed = (v for v in views if v not in self._kept and v.buffer not in self._moves)
        return {view: self._read(view, 0, 0) for view in fixed if not view.strides[0]}

    def _compute(
        self, stages: list[Stage], shared: dict[View, Words], step: Register, vector: Int, row: Int
    ) -> None:
        @functools.cache
        def value(view: View) -> Words:
            if view in self._kept:
                return self._get(view, vector)
            return shared.get(view) or self._read(view, row, step)

        results = [stage.recipe()(*map(value, stage.inputs)) for stage in stages]
        for stage, found in zip(stages, results, strict=True):
            for view, words in zip(stage.outputs, found, strict=True):
                if view.buffer == ARENA:  # it is there only so that a check runs
                    emit(self, words)
                elif view in self._kept:
                    self._set(view, vector, words)
                else:
                    address = self._address(view, view.buffer, row, step)
                    access.store(self, words, address, view.strides[0])

    def _goes_on(self, done: Variable) -> Register:
        if self._loop.length:
            return done.get() < self._length
        (condition,) = (v for v in self._carried if v.buffer == self._loop.carries[-1].result)
        (lanes,) = emit(self, self._get(condition, 0))
        return self.compute("i8", "extractelement {}, {}", lanes, 0).differs(0)

    def _store_carries(self, vector: Int, row: Register) -> None:
        """Where a loop that trades their buffers would leave them: see `Loop`."""
        for view in self._carried:
            _, result, spare = self._carries[view.buffer]
            if self._loop.length:
                odd, even = (self._address(view, slot, row) for slot in (result, spare))
                address = self.select((self._length & 1).equals(1), odd, even)
            else:
                address = self._address(view, spare + len(self._carries), row)
            access.store(self, self._get(view, vector), address, view.strides[0])

    def _stop_if_need_be(self) -> None:
        self.check_cancellation(self._flags)
        if self._checks:
            self.return_if(self.load("i64", self._starts[FAULT]).differs(0))

    def _step_by_step(self, block: Register) -> None:
        done, shared = Variable(self, 0), self._read_shared(self._stages)
        with self.when(self._goes_on(done)), self.repeat(lambda: self._goes_on(done)):
            self._stop_if_need_be()
            step = done.get()
            with self._each_vector(block) as (vector, row):
                self._compute(self._stages, shared, step, vector, row)
            done.set(step + 1)

    def _by_stretches(self, phases: Phases) -> None:
        """The first may be short. What its further lanes store, the second then writes over."""
        tape, short = self.stack(phases.tape_bytes), (self._length - 1) % STRETCH + 1

        def take(stages: list[Stage], lanes: int, end: Register) -> None:
            self.lanes = lanes
            shared = self._read_shared(stages)
            with self.loop(end, lanes, first) as step:
                self._compute(stages, shared, step, 0, 0)
            self.lanes = 1

        with self.loop(self._length + 1, STRETCH, short) as end:
            self._stop_if_need_be()
            first = self.max(end - STRETCH, 0)
            for size in 1, 2, 4, 8:
                self._starts[-size], self._moves[-size] = tape - first * size, self.register(size)
            for stage in phases.before:
                take([stage], _lanes([stage]), end)
            take([phases.middle], 1, end)
            for stage in phases.after:
                take([stage], _lanes([stage]), end)

    def write(self, phases: Phases | None) -> None:
        """A job with no flags to cancel it is one that takes them as a third argument."""
        self.arguments.append(given := self.literal("i64", "%flags"))
        own = self.register(self.job.cancelled)
        self._flags = self.select(own.equals(0), given, own)
        with self.loop(self.job.end, start=self.job.first) as block:
            with self._each_vector(block) as (vector, row):
                for view in self._kept:
                    self._set(view, vector, self._read(view, row, 0))
            self._by_stretches(phases) if phases else self._step_by_step(block)
            with self._each_vector(block) as (vector, row):
                self._store_carries(vector, row)


def prepare(threads: Threads, loop: Loop, avoids_float64: bool) -> Launch:
    refuse_event_loop()
    kernels = [in_float32(s.kernel) if avoids_float64 else s.kernel for s in loop.body.steps]
    fused = [each for each in kernels if isinstance(each, Fused)]
    stages, rows = [_placed(each, loop) for each in fused], max(each.rows for each in fused)
    sizes = [view.dtype.itemsize for stage in stages for view in (*stage.inputs, *stage.outputs)]
    lanes, phases = lanes_for(rows, _lanes(stages)), None
    if rows == 1 and len(stages) == 1 and (loop.length or 0) >= 2 * STRETCH:
        moves = {each.slot: each.move for each in schedule(loop).bindings if each.move}
        phases = in_phases(stages[0], loop.body.results[: loop.carries], moves)
    steps = len(sizes) + sum(len(stage.steps) for stage in stages)
    work, vectors = rows * (loop.length or 1) * steps // _ELEMENT_WORK, divide_up(rows, lanes)
    most = min(max(_BLOCK_BYTES // (lanes * sum(sizes)), 1), _MOST_VECTORS)
    each = min(divide_up(vectors, threads.worth(work)), most)
    b = _LoopBuilder(loop, stages, lanes, most if each > 1 else 1)
    b.write(phases)
    code, blocks = jit.load_written(b), divide_up(vectors, each)
    bindings = (number for binding in schedule(loop).bindings for number in binding[1:])
    table = pack(rows, loop.length or 0, each, *bindings, *b.numbers)
    if min(threads.worth(work), blocks) > 1:
        return threads.launch(code, table, blocks, work)
    return threads.direct(code, pack(*Job(0, blocks, 0, 0)) + table, kept=())
