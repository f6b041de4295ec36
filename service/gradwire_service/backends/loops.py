"""Loop kernels, for both backends: the table of addresses that a body is given on each step."""

from collections.abc import Set
from typing import NamedTuple

from ..formulas.composition import composed
from ..ir.kernels import Kernel, Loop, Map, Recipe
from ..ir.views import ARENA, CONSTANTS, FAULT, NULL, View


class Binding(NamedTuple):
    """Where one of the body's buffers is on the first step, in terms of the outer plan's."""

    slot: int
    buffer: int
    offset: int
    move: int = 0  # bytes, after each step


class Carry(NamedTuple):
    """Slots. After a step, the result is the next argument, and trades places with the spare."""

    argument: int
    result: int
    spare: int


class Schedule(NamedTuple):
    slots: int
    bindings: list[Binding]
    carries: list[Carry]
    length: int | None
    steps: list[Kernel]  # of the body
    copies: list[Kernel]  # of the final carries, if the length is not known


def _slots(loop: Loop) -> tuple[list[int], list[int], range]:
    """Those of the body's arguments, of its results, and of the loop's further outputs."""
    body = loop.body
    further = range(body.buffers, body.buffers + len(loop.outputs) - 1 - len(body.results))
    return list(body.arguments), list(body.results), further


def _bindings(loop: Loop) -> list[Binding]:
    arguments, results, further = _slots(loop)
    slots, moves = [*arguments, *results, *further, ARENA], [*loop.moves, *[0] * (len(further) + 1)]
    triples = zip(slots, (*loop.inputs, *loop.outputs), moves, strict=True)
    found = [Binding(slot, view.buffer, view.offset, move) for slot, view, move in triples]
    return [*(Binding(shared, shared, 0) for shared in (CONSTANTS, NULL, FAULT)), *found]


def unaligned_slots(loop: Loop, unaligned: Set[int], alignment: int) -> set[int]:
    """The slots whose addresses may not be aligned, given the outer buffers whose may not be."""
    found = {
        slot
        for slot, buffer, offset, move in _bindings(loop)
        if buffer in unaligned or (offset | move) % alignment
    }
    rotating = list(zip(*_slots(loop), strict=False))[: loop.carries]
    return found.union(*(slots for slots in rotating if not found.isdisjoint(slots)))


def has_checks(kernel: Kernel) -> bool:
    """Whether it may refuse an index."""
    if isinstance(kernel, Loop):
        return any(has_checks(step.kernel) for step in kernel.body.steps)
    return any(view.buffer == FAULT for view in kernel.inputs)


def schedule(loop: Loop) -> Schedule:
    (arguments, results, further), count = _slots(loop), loop.carries
    copies: list[Kernel] = [
        Map(
            Recipe(composed, ((), (0,))),
            (View.of(source, view.dtype, view.shape),),
            (View.of(target, view.dtype, view.shape),),
        )
        for source, target, view in zip(arguments, further[count:], loop.outputs, strict=False)
    ]
    return Schedule(
        further.stop,
        _bindings(loop),
        list(map(Carry, arguments[:count], results, further)),
        loop.length,
        [step.kernel for step in loop.body.steps],
        copies,
    )
