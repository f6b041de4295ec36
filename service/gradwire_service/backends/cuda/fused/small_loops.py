"""A small loop as one kernel, in which a block takes its rows through many steps.

The body's stages form one part. Its carries are local values, which are copied in before a
launch's first step and out after its last. Rows that never meet take blocks of their own.
"""

from collections.abc import Mapping, Sequence

from ....formulas.elements import ADDRESS
from ....ir.kernels import Fused, Loop, Stage
from ....ir.views import ARENA, View
from ...cache import refuse_event_loop
from ...loops import Schedule, schedule
from ..channel import BATCH_BYTES
from ..interpreter import Word
from ..recorder import Recorder, Table
from ..structs import divide_up
from . import parts
from .groups import load, with_own_locals
from .part_source import Writer
from .parts import COPY, LAUNCH_CYCLES, Part, Planner, new_local

MOST_STEPS = 1 << 10  # in a launch, which cannot be stopped
_ENDLESS = 1 << 62


def _copy(source: View, target: View) -> Stage:
    return Stage(COPY, (source,), (target,), None)


def _stages(
    loop: Loop, plan: Schedule, kernels: Sequence[Fused], sizes: dict[int, int]
) -> tuple[list[Stage], list[View]]:
    """The body, which ends by handing each carry on, and the carries, which are local values.

    Other buffers are the loop's slots. `sizes` gains the bytes of each buffer that is written.
    """
    local: dict[tuple[int, int], int] = {}  # by a slot, and where in it the value starts
    carries, handing_on = [], []
    for (argument, result, _), like in zip(plan.carries, loop.outputs, strict=False):
        old, new = (View.of(new_local(sizes, like.nbytes), like.dtype, (like.size,)) for _ in "ab")
        local[argument, 0], local[result, 0] = old.buffer, new.buffer
        carries.append(old)
        handing_on.append(_copy(new, old))
    given = dict(zip(loop.body.arguments, loop.inputs, strict=True))
    given |= zip(loop.body.results, loop.outputs, strict=False)

    def placed(view: View, starts: Sequence[View]) -> View:
        if view.buffer < 0:
            return view
        slot, start = key = starts[view.buffer][:2]
        if slot == ARENA and key not in local:
            local[key] = new_local(sizes, 0)
        if key in local:
            return view._replace(buffer=local[key])
        return view._replace(buffer=slot, offset=start + view.offset)

    body = []
    for kernel in kernels:
        starts = *kernel.inputs, *kernel.outputs
        for stage in with_own_locals(kernel.stages, sizes):
            inputs = tuple(placed(view, starts) for view in stage.inputs)
            outputs = tuple(placed(view, starts) for view in stage.outputs)
            body.append(stage._replace(inputs=inputs, outputs=outputs))
            for view in outputs:
                if view.buffer >= 0:
                    sizes[view.buffer] = given[view.buffer].nbytes
                elif view.dtype is not ADDRESS:
                    sizes[view.buffer] = max(sizes[view.buffer], _end_of(view))
    return body + handing_on, carries


def _end_of(view: View) -> int:
    last = sum((n - 1) * max(stride, 0) for n, stride in zip(view.shape, view.strides, strict=True))
    return view.offset + (last + 1) * view.dtype.itemsize


class _LoopWriter(Writer):
    """The part's first stages copy the carries in, and its last ones copy them out."""

    def __init__(self, part: Part, loop: Loop, moves: Mapping[int, int], steps: int) -> None:
        super().__init__([part])
        self._loop, self._moves_by, self._steps = loop, moves, steps

    def start_of(self, part: Part, buffer: int) -> str:
        start, move = super().start_of(part, buffer), self._moves_by.get(buffer)
        return f"{start} + tile.step * {self.number(move)}" if move else start

    def work_on_tile(self, part: Part) -> list[str]:
        first, last = self._loop.carries, len(part.nests) - self._loop.carries
        steps, length = self.argument(self._steps), self.argument(self._loop.length or _ENDLESS)
        test = []
        if self._loop.length is None:
            flag = self.start_of(part, part.nests[first - 1].stage.outputs[0].buffer)
            test = [f"if (!*({flag})) break;", "__syncthreads();"]
        return [
            *self.in_order(part, range(first)),
            "__syncthreads();",
            f"const i64 end = minimum((args.turn + 1) * {steps}, {length});",
            "#pragma unroll 1",
            f"for (tile.step = args.turn * {steps}; tile.step < end; tile.step++) {{",
            *(f"  {line}" for line in (*test, *self.in_order(part, range(first, last)))),
            "  __syncthreads();",
            "}",
            *self.in_order(part, range(last, len(part.nests))),
        ]


def _final_slots(loop: Loop, plan: Schedule) -> list[int]:
    if loop.length is None:
        return [copy.outputs[0].buffer for copy in plan.copies]
    return [carry.result if loop.length % 2 else carry.spare for carry in plan.carries]


def _arrays(outer: Table, loop: Loop, plan: Schedule, steps: int) -> dict[int, Word]:
    """For each slot, the address of what that many steps touch."""
    given, found = {view[:2]: view for view in (*loop.inputs, *loop.outputs)}, {}
    for slot, buffer, offset, move in plan.bindings:
        view = given.get((buffer, offset), View(buffer, offset, ADDRESS, (), ()))
        strides = move // view.dtype.itemsize, *view.strides
        found[slot] = outer.address(view.strided((steps, *view.shape), strides))
    return found


def record_small_loop(
    recorder: Recorder, outer: Table, loop: Loop, kernels: Sequence[Fused]
) -> bool:
    """`kernels` are the body's. Gives False if a step needs more blocks, or several launches."""
    refuse_event_loop()
    plan, driver, sizes = schedule(loop), recorder.driver, dict[int, int]()
    body, carries = _stages(loop, plan, kernels, sizes)
    firsts, finals = [carry.argument for carry in plan.carries], _final_slots(loop, plan)
    stages = [
        *(_copy(x._replace(buffer=slot), x) for x, slot in zip(carries, firsts, strict=True)),
        *body,
        *(_copy(x, x._replace(buffer=slot)) for x, slot in zip(carries, finals, strict=True)),
    ]
    part = Planner(stages, sizes, driver, repeats=True).whole()
    most_work = parts.BLOCK_WORK * len(kernels) + 3 * sum(x.size for x in carries) // part.rows
    leaves_idle = part.rows < driver.card.multiprocessors and part.row_work > most_work
    steps = min(LAUNCH_CYCLES // part.cycles, MOST_STEPS)  # in a launch
    if leaves_idle or not steps:
        return False

    moves = {each.slot: each.move for each in plan.bindings}
    writer = _LoopWriter(part, loop, moves, steps)
    function = load(driver, *writer.kernel("loop"))
    arrays = _arrays(outer, loop, plan, min(loop.length or 1, steps))
    turn, scratch = recorder.slots(1), part.blocks * part.local_bytes(False)
    recorder.unplanned_bytes = max(recorder.unplanned_bytes, scratch)

    def launch() -> None:
        recorder.launch(function, part.blocks, [*writer.members(arrays), Word(turn)])
        recorder.move(turn, 1)
        recorder.spend(BATCH_BYTES * min(4 * (loop.length or steps), steps) // steps)

    with recorder.scratch(scratch) as (arrays[id(part)],):
        recorder.set(turn, 0)
        launch()
        # Later launches go on from the carries that the one before has left.
        arrays |= {first: arrays[final] for first, final in zip(firsts, finals, strict=True)}
        if loop.length is None:
            with recorder.repeat_while(arrays[finals[-1]]):
                launch()
        elif loop.length > steps:
            with recorder.repeat(divide_up(loop.length, steps) - 1):
                launch()
    return True
