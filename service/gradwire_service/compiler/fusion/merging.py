"""Map stages of one shape as a single stage with several outputs.

What they share is then read once, and what one hands to another needs no local buffer.
"""

from collections.abc import Sequence

from ...formulas.elements import ADDRESS
from ...ir.kernels import Recipe, Stage, with_views
from ...ir.views import FAULT, View

_LOOK_BACK = 16  # stages
_MOST_INSTRUCTIONS = 400
_MOST_ARRAYS = 16  # whose addresses a loop keeps in registers


def _checks(stage: Stage) -> bool:
    return any(view.buffer == FAULT for view in stage.inputs)


def _kind(stage: Stage) -> tuple[object, ...]:
    """Stages that differ in this are best run by different loops."""
    out, views = stage.outputs[0], (*stage.inputs, *stage.outputs)
    order = sorted(range(1, len(out.shape)), key=lambda k: abs(out.strides[k]))
    of_bytes = all(view.dtype.itemsize == 1 for view in views)
    return out.shape, order, of_bytes, _checks(stage), out.dtype is ADDRESS


def _squeezed(view: View) -> View:
    """Without the axes of size 1, but for the rows."""
    kept = [k for k, size in enumerate(view.shape) if size > 1 or not k]
    strides = tuple(view.strides[k] * (view.shape[k] > 1) for k in kept)
    return view.strided(tuple(view.shape[k] for k in kept), strides)


def _both(first: Stage, second: Stage) -> Stage | None:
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
    both = Stage.of(steps, results, inputs, (*first.outputs, *second.outputs))
    arrays = {v.buffer for v in (*inputs, *both.outputs) if v.buffer > FAULT and any(v.strides)}
    return both if len(arrays) <= _MOST_ARRAYS and both.size.usual <= _MOST_INSTRUCTIONS else None


def _feeds(writers: Sequence[Stage], readers: Sequence[Stage]) -> bool:
    written = {view.buffer for each in writers for view in each.outputs}
    return any(view.buffer in written for each in readers for view in each.inputs)


def _add(found: list[Stage], new: Stage) -> None:
    """Merge it with an earlier stage if it can be, in the place of either."""
    for k in reversed(range(max(len(found) - _LOOK_BACK, 0), len(found))):
        old, between = found[k], found[k + 1 :]
        if old.then or _kind(old) != _kind(new):
            continue
        waits = _feeds(between, [new])
        if not (waits and _feeds([old], between)) and (both := _both(old, new)):
            del found[k]
            return found.append(both) if waits else found.insert(k, both)
    return found.append(new)


def merged(stages: Sequence[Stage]) -> list[Stage]:
    """Each local buffer must have one writer."""
    found: list[Stage] = []
    for stage in stages:
        if stage.then or stage.outputs[0].dtype is ADDRESS:
            found.append(stage)
        else:
            _add(found, with_views(stage, _squeezed))
    read = {view.buffer for stage in found for view in stage.inputs}

    def without_unread(stage: Stage) -> Stage:
        pairs = zip(stage.results, stage.outputs, strict=True)
        kept = [(k, view) for k, view in pairs if view.buffer >= 0 or view.buffer in read]
        results, outputs = zip(*kept, strict=True)
        return Stage.of(stage.steps, results, stage.inputs, outputs)

    # An index is checked only if what it leads to is stored.
    return [stage if stage.then or _checks(stage) else without_unread(stage) for stage in found]
