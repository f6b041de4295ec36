"""Fused kernels. A group is one launch, and its sums across rows are merged by a second.

- nests: a stage as loops, and how a block's threads share them.
- parts: which stages a block runs together, and where it keeps their values.
- long_lines: the one kind of stage that may have to run alone.
- part_source and kernels/fused.cu: the code.
"""

from collections.abc import Mapping, Sequence

from ....ir.kernels import Fused, Stage
from ....ir.views import View
from ...cache import compiled_once, refuse_event_loop
from ..channel import BATCH_BYTES
from ..driver import Driver, Function
from ..interpreter import Word
from ..recorder import Recorder, Table
from ..structs import divide_up
from .long_lines import has_long_lines, record_long_lines, with_stored_operands
from .part_source import Writer
from .parts import LAUNCH_CYCLES, Part, Planner, new_local, room_of


@compiled_once
def load(driver: Driver, source: str, name: str) -> Function:
    return driver.load(source, name)


def with_own_locals(stages: Sequence[Stage], sizes: dict[int, int]) -> list[Stage]:
    """Stages in which each local value has a new buffer, whose bytes are added to `sizes`."""
    found, numbers = [], dict[int, int]()

    def renumbered(views: tuple[View, ...]) -> tuple[View, ...]:
        return tuple(v._replace(buffer=numbers.get(v.buffer, v.buffer)) for v in views)

    for stage in stages:
        inputs = renumbered(stage.inputs)
        for view in (view for view in stage.outputs if view.buffer < 0):
            numbers[view.buffer] = new_local(sizes, view.distinct.nbytes)
        found.append(stage._replace(inputs=inputs, outputs=renumbered(stage.outputs)))
    return found


def _scratch(launches: Sequence[Sequence[Part]], sizes: Mapping[int, int]) -> dict[int, int]:
    """The bytes of each array that the launches need, by the Writer's name for it."""
    found = {}
    for part in (part for parts in launches for part in parts):
        found[id(part)] = part.blocks * part.local_bytes(False)
        buffers = (view.buffer for nest in part.nests for view in nest.stage.outputs)
        found |= {each: sizes[each] for each in buffers if each < 0 and each not in part.places}
    return found


def _plan(kernel: Fused, driver: Driver) -> tuple[list[list[Part]], dict[int, int], bool]:
    """The launches, their scratch arrays, and whether the stages are split."""
    sizes: dict[int, int] = {}
    stages, card, room = with_own_locals(kernel.stages, sizes), driver.card, room_of(driver)
    planner = Planner(stages, sizes, driver)
    whole = planner.whole()
    if any(whole.flaws):
        simpler = [each for stage in stages for each in with_stored_operands(stage, sizes, card)]
        launches = Planner(simpler, sizes, driver).launches(None)
        # A split stores values of every row, such as all the pairwise terms. If those would not
        # stay in the cache, it is better that each block keeps its own in scratch memory.
        most = room if whole.flaws.leaves_idle else min(room, card.cache_bytes // 2)
        if sum((scratch := _scratch(launches, sizes)).values()) <= most:
            return launches, scratch, True
    launches = planner.launches(whole)
    return launches, _scratch(launches, sizes), False


def _record_launch(recorder: Recorder, parts: Sequence[Part], arrays: Mapping[int, Word]) -> None:
    work, writer = sum(part.rows * part.row_work for part in parts), Writer(parts)
    cycles = sum(part.cycles for part in parts)
    turns, blocks = divide_up(cycles, LAUNCH_CYCLES), sum(part.blocks for part in parts)
    function = load(recorder.driver, *writer.kernel("fused", turns))
    moved = max(4 * work, 2 * BATCH_BYTES * cycles // LAUNCH_CYCLES)
    recorder.launch_in_turns(function, blocks, writer.members(arrays), turns, moved)


def record_fused(recorder: Recorder, table: Table, kernel: Fused) -> None:
    refuse_event_loop()
    launches, scratch, is_split = _plan(kernel, recorder.driver)
    unplanned = sum(scratch.values()) - kernel.block_room - kernel.totals_room
    recorder.unplanned_bytes = max(recorder.unplanned_bytes, unplanned)
    with recorder.scratch(*scratch.values()) as addresses:
        arrays = dict(enumerate(map(table.address, (*kernel.inputs, *kernel.outputs))))
        arrays |= zip(scratch, addresses, strict=True)
        for parts in launches:
            others = []
            for part in parts:
                if is_split and has_long_lines(stage := part.nests[0].stage, recorder.driver.card):
                    record_long_lines(recorder, stage, arrays)
                else:
                    others.append(part)
            if others:
                _record_launch(recorder, others, arrays)
