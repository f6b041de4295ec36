"""Map stages of one shape as a single stage with several outputs.

What they share is then read once, and what one hands to another needs no local buffer.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...formulas.composition import composed, size_of_map
from ...formulas.elements import ADDRESS
from ...ir.kernels import Recipe, Stage
from ...ir.views import FAULT, View

_LOOK_BACK = 16  # stages
_MOST_INSTRUCTIONS = 400
_MOST_ARRAYS = 16  # whose addresses a loop keeps in registers


class Steps(NamedTuple):
    """A Map stage, whose recipe is still the two arguments of `composed`."""

    steps: tuple[tuple[Recipe, tuple[int, ...]], ...]
    results: tuple[int, ...]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]

    @property
    def stage(self) -> Stage:
        return Stage(Recipe(composed, self[:2]), self.inputs, self.outputs, None)

    @property
    def checks(self) -> bool:
        return any(view.buffer == FAULT for view in self.inputs)

    @property
    def instructions(self) -> int:
        return size_of_map(self.stage.recipe, tuple(view.dtype for view in self.inputs)).usual

    @property
    def kind(self) -> tuple[object, ...]:
        """Stages that differ in this are best run by different loops."""
        out, views = self.outputs[0], (*self.inputs, *self.outputs)
        order = sorted(range(1, len(out.shape)), key=lambda k: abs(out.strides[k]))
        of_bytes = all(view.dtype.itemsize == 1 for view in views)
        return out.shape, order, of_bytes, self.checks, out.dtype is ADDRESS


def _squeezed(view: View) -> View:
    """Without the axes of size 1, but for the rows."""
    kept = [k for k, size in enumerate(view.shape) if size > 1 or not k]
    strides = tuple(view.strides[k] * (view.shape[k] > 1) for k in kept)
    return view.strided(tuple(view.shape[k] for k in kept), strides)


def _both(first: Steps, second: Steps) -> Steps | None:
    """None if they share nothing, or if the second needs the first's results at other places."""
    written = {view.buffer for view in first.outputs}
    loads = [view for view in second.inputs if view not in (*first.inputs, *first.outputs)]
    shared = (view for view in second.inputs if view not in loads)
    if not any(any(view.strides) and view.dtype is not ADDRESS for view in shared):
        return None
    if any(view.buffer in written for view in loads):
        return None
    inputs = *first.inputs, *dict.fromkeys(loads)
    number = {view: k for k, view in enumerate(inputs)}
    steps: dict[tuple[Recipe, tuple[int, ...]], int] = {}
    results: list[int] = []
    for part in first, second:
        values = [number[view] for view in part.inputs]
        for recipe, arguments in part.steps:
            step = recipe, tuple(values[k] for k in arguments)
            values.append(steps.setdefault(step, len(inputs) + len(steps)))
        results += (values[k] for k in part.results)
        number |= zip(part.outputs, (values[k] for k in part.results), strict=True)
    both = Steps(tuple(steps), tuple(results), inputs, (*first.outputs, *second.outputs))
    arrays = {v.buffer for v in (*inputs, *both.outputs) if v.buffer > FAULT and any(v.strides)}
    return both if len(arrays) <= _MOST_ARRAYS and both.instructions <= _MOST_INSTRUCTIONS else None


def _feeds(writers: Sequence[Steps | Stage], readers: Sequence[Steps | Stage]) -> bool:
    written = {view.buffer for each in writers for view in each.outputs}
    return any(view.buffer in written for each in readers for view in each.inputs)


def _add(found: list[Steps | Stage], new: Steps) -> None:
    """Merge it with an earlier stage if it can be, in the place of either."""
    for k in reversed(range(max(len(found) - _LOOK_BACK, 0), len(found))):
        old, between = found[k], found[k + 1 :]
        if not isinstance(old, Steps) or old.kind != new.kind:
            continue
        waits = _feeds(between, [new])
        if not (waits and _feeds([old], between)) and (both := _both(old, new)):
            del found[k]
            return found.append(both) if waits else found.insert(k, both)
    return found.append(new)


def merged(stages: Sequence[Steps | Stage]) -> list[Stage]:
    """Each local buffer must have one writer."""
    found: list[Steps | Stage] = []
    for each in stages:
        if isinstance(each, Steps) and each.outputs[0].dtype is not ADDRESS:
            inputs, outputs = (tuple(map(_squeezed, views)) for views in each[2:])
            _add(found, each._replace(inputs=inputs, outputs=outputs))
        else:
            found.append(each)
    read = {view.buffer for each in found for view in each.inputs}

    def finished(each: Steps) -> Stage:
        """An index is checked only if what it leads to is stored."""
        pairs = zip(each.results, each.outputs, strict=True)
        kept = [(k, v) for k, v in pairs if v.buffer >= 0 or v.buffer in read or each.checks]
        results, outputs = zip(*kept, strict=True)
        return each._replace(results=results, outputs=outputs).stage

    return [finished(each) if isinstance(each, Steps) else each for each in found]
