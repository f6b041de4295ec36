"""Sweeps: routines that apply a formula to a window whose lanes are consecutive in memory."""

from collections.abc import Callable, Sequence
from typing import Any

from ...formulas.elements import Words
from ...formulas.symbolic import leaves
from .access import Kind, Record, symbols
from .lanes import Lanes, on_stack
from .native import View, Window, loop, routine
from .schedule import fixed_conditions, schedule


def sweep(
    formula: Callable[..., Sequence[Words]],
    state: Record,
    outputs: Sequence[Kind],
    inputs: Sequence[Kind],
    fixed: Record = (),
) -> int:
    """A routine for `formula(state, *inputs) -> (state, *outputs)`, on every lane at every step.

    Its views are the states that enter and those that leave, then the outputs, then the inputs.
    A `fixed` record is one more input, which is the same at every step. An output may be an input
    too. Nothing `early` may depend on the state.
    """
    before, given, constants = symbols(state), [symbols(kind) for kind in inputs], symbols(fixed)
    after, *results = formula(before, *given, *[constants] * bool(fixed))
    wanted = [*after, *leaves(results)]
    handed, conditions = schedule(wanted, constants), fixed_conditions(wanted, constants)
    records = [tuple(word.dtype for word in words) for words in handed]

    def emit(builder: Any, window: Window, entering: View, leaving: View, *views: View) -> None:
        rooms = [on_stack(builder, record, window.vectors, window.steps) for record in records]
        sources = list(zip(given, views[len(outputs) :], inputs, strict=False))

        def start(vector: Any) -> Lanes:
            lanes = Lanes(builder, vector, window.steps)
            lanes.assume(constants, lanes.load(views[-1], fixed))
            return lanes

        def read(step: Any) -> None:
            for words, view, kind in sources:
                lanes.assume(words, lanes.load(view, kind, step))

        def hand_on(_: Words, step: Any) -> Words:
            read(step)
            lanes.store(room, record, words, step)
            return ()

        for words, room, record in zip(handed, rooms, records, strict=True):
            with loop(builder, window.vectors) as vector:
                lanes = start(vector)
                lanes.fold((), hand_on)
            sources.append((words, room, record))

        def advance(carried: Words, step: Any) -> Words:
            lanes.assume(before, carried)
            read(step)
            for view, kind, words in zip(views, outputs, results, strict=False):
                lanes.store(view, kind, words, step)
            for view, kind in zip(views, (*outputs, *inputs), strict=False):
                if not isinstance(kind, tuple):
                    lanes.prefetch(view, step)
            return after

        def last_pass() -> None:
            lanes.store(leaving, state, lanes.fold(lanes.load(entering, state), advance))

        with loop(builder, window.vectors) as vector:
            lanes = start(vector)
            lanes.twice(conditions, last_pass)

    return routine(emit, 2 + len(outputs) + len(inputs) + bool(fixed))
