"""The step of a scan with one row, as three stages: before its carries, with them, and after them.

Only the middle one has to go step by step. The others take a *stretch* of steps at once, one in
each lane, and values pass between them on a tape. A view of that has the buffer -itemsize.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from gradwire._core import postorder

from ....formulas.composition import composed, size_of_map, symbols_of
from ....formulas.elements import ADDRESS
from ....ir.kernels import Recipe, Stage
from ....ir.views import FAULT, View

STRETCH = 32  # steps
_MOST_TAPED = 256  # values
_LEAST_WORK, _VALUE_WORK = 8, 3  # instructions that repay a phase, and each value that it moves


class Phases(NamedTuple):
    before: list[Stage]  # one or none
    middle: Stage
    after: list[Stage]
    tape_bytes: int


class _Formula:
    """A stage's composed recipe. Its *values* are numbered: the inputs, and the steps' results."""

    def __init__(self, stage: Stage) -> None:
        self.steps, self.results = stage.steps, stage.results
        self.dtypes = [symbols_of(view.dtype)[0].dtype for view in stage.inputs]
        self.makers: dict[int, int] = {}  # the step of each value that is no input
        self.made: list[range] = []
        self.work: list[int] = []
        found: dict[Any, Any] = {}
        for k, (recipe, given) in enumerate(self.steps):
            if (key := (recipe, tuple(self.dtypes[x] for x in given))) not in found:
                results = recipe()(*map(symbols_of, key[1]))
                found[key] = [words[0].dtype for words in results], size_of_map(*key).usual
            dtypes, work = found[key]
            self.made.append(range(len(self.dtypes), len(self.dtypes) + len(dtypes)))
            self.makers |= dict.fromkeys(self.made[-1], k)
            self.dtypes += dtypes
            self.work.append(work)

    def sources(self, values: Collection[int], known: Collection[int] = ()) -> list[int]:
        """These values and all that they are made from, as far back as those that are known."""

        def given(value: int) -> Any:
            is_made = value in self.makers and value not in known
            return self.steps[self.makers[value]][1] if is_made else ()

        return sorted(postorder(values, given))

    def part(self, read: Mapping[int, View], stored: list[tuple[int, View]]) -> tuple[Stage, int]:
        """A stage that stores these values, and its work. It may read those in `read`."""
        values = self.sources([value for value, _ in stored], read)
        loads = [each for each in values if each in read]
        steps = list(dict.fromkeys(self.makers[each] for each in values if each not in read))
        order = [*loads, *(value for k in steps for value in self.made[k])]
        number = {value: at for at, value in enumerate(order)}
        own = tuple((self.steps[k][0], tuple(number[x] for x in self.steps[k][1])) for k in steps)
        recipe = Recipe(composed, (own, tuple(number[value] for value, _ in stored)))
        stage = Stage(
            recipe, tuple(map(read.__getitem__, loads)), tuple(v for _, v in stored), None
        )
        return stage, sum(self.work[k] for k in steps)


def in_phases(stage: Stage, carries: Collection[int], moves: Mapping[int, int]) -> Phases | None:
    """None if neither outer phase is worth it. `moves` has the bytes by which a buffer moves on."""
    formula, inputs = _Formula(stage), dict(enumerate(stage.inputs))
    outputs = list(zip(formula.results, stage.outputs, strict=True))
    carried = {value for value, view in inputs.items() if view.buffer in carries}
    # The lanes past a stretch's end hold nothing, and must not be checked or used as addresses.
    risky = {k for k, view in inputs.items() if view.buffer == FAULT or view.dtype is ADDRESS}
    sliced = {value for value, view in inputs.items() if view.buffer in moves}
    needed = [value for value, view in outputs if view.buffer not in moves]
    for (_, given), made in zip(formula.steps, formula.made, strict=True):
        for marked in carried, sliced:
            marked.update(made if not marked.isdisjoint(given) else ())
        needed += made if not risky.isdisjoint(given) else ()

    taped: dict[int, View] = {}

    def tape(value: int) -> tuple[int, View]:
        dtype = formula.dtypes[value]
        return value, taped.setdefault(
            value, View(-dtype.itemsize, 8 * STRETCH * len(taped), dtype, (), (0,))
        )

    def across_steps(part: Stage, work: int) -> list[Stage]:
        moved = [v for v in (*part.inputs, *part.outputs) if v.buffer < 0 or v.buffer in moves]
        if work < _LEAST_WORK + _VALUE_WORK * len(moved):
            return []
        strides = {v: 1 if v.buffer < 0 else moves[v.buffer] // v.dtype.itemsize for v in moved}
        read, written = (
            tuple(view._replace(strides=(strides.get(view, 0),)) for view in views)
            for views in (part.inputs, part.outputs)
        )
        return [part._replace(inputs=read, outputs=written)]

    # What is made from slices alone can come first, and what no carry is made from can come last.
    early = {value for value in sliced - carried if value in formula.makers}
    frontier = early.intersection(formula.sources(formula.results, early))
    if before := across_steps(*formula.part(inputs, list(map(tape, sorted(frontier))))):
        inputs |= taped
    middle = set(formula.sources(needed, inputs))
    middle.update(x for value in middle - set(inputs) for x in formula.made[formula.makers[value]])
    late = [(value, view) for value, view in outputs if value not in middle and value not in inputs]
    ready = carried & (middle | set(inputs))
    passed = [
        tape(k) for k in formula.sources([k for k, _ in late], {*ready, *inputs}) if k in ready
    ]
    after = across_steps(*formula.part(inputs | dict(passed), late))
    if not (before or after) or len(taped) > _MOST_TAPED:
        return None
    stored = [*(each for each in outputs if each not in late), *passed] if after else outputs
    return Phases(before, formula.part(inputs, stored)[0], after, 8 * STRETCH * len(taped))
