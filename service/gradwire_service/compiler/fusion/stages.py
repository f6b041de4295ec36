"""A group of kernels as one Fused kernel.

A Map is inlined into what reads it, unless that would compute something costly twice. Each other
kernel becomes a stage, and leaves its result in a local buffer that holds one block of rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradwire._core import FLOAT32, FLOAT64, postorder

from ...formulas.composition import composed, literal
from ...ir.kernels import Fused, Map, Recipe, Scan, Stage, with_views
from ...ir.views import CONSTANTS, View, coalesce
from . import rows, short_lines
from .merging import merged

_CHEAP, _COSTLY = 4, 16  # instructions
# Constants that go into the code, where they settle branches. Others are read from memory, so that
# a new learning rate compiles nothing.
_LITERALS = 0.5, 1.0, 2.0
_ALIGNMENT = 16


class Member(NamedTuple):
    kernel: rows.Fusible  # with the rows as its first axis
    sources: list[int | None]  # for each input, the member that gives it
    stores: bool  # whether its result is needed outside the kernel


def _simplest(member: Member) -> Member:
    if found := short_lines.as_map(member.kernel):
        return Member(found, member.sources * len(found.inputs), member.stores)
    return member


def _through(kernel: Map, view: View) -> list[View] | None:
    """The inputs' elements from which the kernel makes each of `view`, which is of its output."""
    out, inputs = kernel.outputs[0], kernel.inputs
    axes = coalesce(out.shape[1:], *(each.strides[1:] for each in (out, *inputs)))
    left, starts = view.offset // view.dtype.itemsize, []
    for _, (stride, *_) in axes:
        start, left = divmod(left, stride or 1)
        starts.append(start)
    lows, highs, columns = starts.copy(), starts.copy(), [[each.strides[0] for each in inputs]]
    for n, stride in zip(view.shape[1:], view.strides[1:], strict=True):
        k = next(k for k, axis in enumerate(axes) if not stride % (axis.strides[0] or 1))
        step = stride // (axes[k].strides[0] or 1)
        (lows if step < 0 else highs)[k] += (n - 1) * step
        columns.append([step * each for each in axes[k].strides[1:]])
    if min(lows) < 0 or any(high >= axis.size for high, axis in zip(highs, axes, strict=True)):
        return None
    return [
        each.strided(
            view.shape,
            tuple(column[k] for column in columns),
            sum(start * axis.strides[k + 1] for start, axis in zip(starts, axes, strict=True)),
        )
        for k, each in enumerate(inputs)
    ]


def _with_locals(members: Sequence[Member]) -> tuple[list[rows.Fusible], dict[int, View]]:
    """Kernels in which member k writes the buffer ~k, and where some also store their results."""

    def local(view: View, source: int | None) -> View:
        if source is None:
            return view
        found = rows.within_rows(view, members[source].kernel.outputs[0])
        assert found
        return found._replace(buffer=~source)

    kernels, copies, stored = [], [], {}
    read = {source for member in members for source in member.sources}
    for k, (kernel, sources, stores) in enumerate(members):
        (out,) = kernel.outputs
        direct = rows.crosses_rows(kernel) or k not in read
        own = out if direct else local(out, k)
        kernels.append(
            kernel._replace(inputs=tuple(map(local, kernel.inputs, sources)), outputs=(own,))
        )
        if stores and not direct and isinstance(kernel, Map):
            stored[k] = out
        elif stores and not direct:
            copies.append(Map(Recipe(composed, ((), (0,))), (own.distinct,), (out.distinct,)))
    return kernels + copies, stored


def _twins(kernels: list[rows.Fusible]) -> set[int]:
    """Costly Maps of the same values, as a function and its gradient are.

    Those share instructions if they are in one stage, which a Reduce's cannot be.
    """
    readers: dict[View, set[int]] = defaultdict(set)
    for k, kernel in enumerate(kernels):
        if isinstance(kernel, Map) and not kernel.checks and rows.size(kernel).usual >= _COSTLY:
            for view in kernel.inputs:
                if view.dtype.kind == "f" and view.distinct.size == view.size:
                    readers[view].add(k)
    return {k for each in readers.values() if len(each) > 1 for k in each}


def _inline(kernels: list[rows.Fusible], stored: dict[int, View]) -> dict[View, list[View]]:
    """For each view of an inlined Map's result, the views of that Map's inputs."""
    inlined: dict[View, list[View]] = {}
    uses: dict[int, set[tuple[int, View]]] = defaultdict(set)  # (stage, view), by buffer
    twins = _twins(kernels)
    for k, kernel in reversed(list(enumerate(kernels))):
        reads = [(k, list(kernel.inputs))]
        if isinstance(kernel, Map) and uses[~k] and k not in stored and not kernel.checks:
            found = {(stage, view): _through(kernel, view) for stage, view in uses[~k]}
            stage, *others = {stage for stage, _ in found}
            twice = isinstance(kernels[stage], Scan) and len(kernels[stage].inputs) > 1
            from_memory = not any(
                v.buffer < 0 and isinstance(kernels[~v.buffer], Map) for v in kernel.inputs
            )
            cost = rows.size(kernel).usual
            repeats = any(view.distinct.size < view.size for _, view in found)
            # One stage may read it in parts, each of which then takes a copy of its code.
            in_parts = sum(view.size for _, view in found) <= kernel.outputs[0].size
            is_apart = len(found) == 1 or (in_parts and cost <= _CHEAP)
            once = is_apart and not (others or repeats or twice or k in twins)
            cheap = not cost or (cost <= _CHEAP and from_memory and not repeats)
            if all(found.values()) and (once or cheap):
                inlined |= {view: inputs or [] for (_, view), inputs in found.items()}
                reads = [(stage, inlined[view]) for stage, view in found]
        for stage, views in reads:
            for view in views:
                uses[view.buffer].add((stage, view))
    return inlined


def _literal(view: View, constants: bytes) -> Recipe | None:
    if view.buffer != CONSTANTS or view.dtype not in (FLOAT32, FLOAT64):
        return None
    number = np.frombuffer(constants, view.dtype, 1, view.offset).item()
    return Recipe(literal, (number, view.dtype)) if number in _LITERALS else None


def _stages(members: Sequence[Member], constants: bytes) -> list[Stage]:
    kernels, stored = _with_locals(list(map(_simplest, members)))
    inlined = _inline(kernels, stored)
    gone = {view.buffer for view in inlined}
    read = {view.buffer for kernel in kernels for view in kernel.inputs}
    stages: list[Stage] = []
    for k, kernel in enumerate(kernels):
        if ~k in gone:
            continue
        views = postorder(kernel.inputs, lambda view: inlined.get(view, ()))
        literals = {view: recipe for view in views if (recipe := _literal(view, constants))}
        loads = [view for view in views if view not in inlined and view not in literals]
        loads = loads or views[:1]  # a stage takes its shape from its loads
        made = [view for view in views if view not in loads]
        number = {view: at for at, view in enumerate(loads + made)}
        steps = [
            (literals[view], ())
            if view in literals
            else (kernels[~view.buffer].recipe, tuple(number[each] for each in inlined[view]))
            for view in made
        ]
        results, outputs = [number[view] for view in kernel.inputs], list(kernel.outputs)
        if isinstance(kernel, Map):
            if k in stored:
                outputs = [stored[k], *outputs[: ~k in read]]
            steps.append((kernel.recipe, tuple(results)))
            results = [len(number)] * len(outputs)
        found = Stage.of(steps, results, loads, outputs)
        stages.append(found if isinstance(kernel, Map) else found._replace(then=kernel))
    return merged(stages)


def _place_locals(stages: Sequence[Stage], count: int) -> tuple[dict[int, int], int]:
    """Where each local buffer starts in a row's memory, and the bytes of that. Room is reused."""
    last_use = {view.buffer: k for k, stage in enumerate(stages) for view in stage.inputs}
    starts, sizes, total = {}, {}, 0
    vacant: dict[int, list[int]] = defaultdict(list)
    alignment = _ALIGNMENT if count > 1 else 4 * _ALIGNMENT
    for k, stage in enumerate(stages):
        for view in stage.outputs:
            if view.buffer < 0:
                size = -(-view.distinct.nbytes // (count * alignment)) * alignment
                sizes[view.buffer] = size
                if not vacant[size]:
                    vacant[size].append(total)
                    total += size
                starts[view.buffer] = vacant[size].pop()
        for buffer in dict.fromkeys(view.buffer for view in stage.inputs):
            if buffer < 0 and last_use[buffer] == k:
                vacant[sizes[buffer]].append(starts[buffer])
    return starts, total


def fused_kernel(members: Sequence[Member], constants: bytes) -> Fused:
    stages, count = _stages(members, constants), members[0].kernel.inputs[0].shape[0]
    starts, row_bytes = _place_locals(stages, count)

    def buffers(views: list[View]) -> dict[int, View]:
        """For each buffer, a view from its start that is as large as the most that is moved."""
        found: dict[int, View] = {}
        for view in sorted(views, key=lambda view: view.distinct.nbytes):
            found[view.buffer] = View.of(view.buffer, view.dtype, (view.distinct.size,))
        return {view.buffer: found[view.buffer] for view in views if view.buffer >= 0}

    inputs = buffers([view for stage in stages for view in stage.inputs])
    outputs = buffers([view for stage in stages for view in stage.outputs])
    numbers = {buffer: k for k, buffer in enumerate([*inputs, *outputs])}
    numbers |= {buffer: ~start for buffer, start in starts.items()}

    stages = [with_views(s, lambda x: x._replace(buffer=numbers[x.buffer])) for s in stages]
    return Fused(tuple(stages), tuple(inputs.values()), tuple(outputs.values()), row_bytes)
