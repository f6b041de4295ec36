"""Reductions and scans of contiguous lines so short that each is best taken as one element.

They become a Map, whose formula for the whole line needs no loop and no stored state.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...formulas.elements import Words
from ...formulas.lines import reduced
from ...formulas.scans import OneWayScan, TwoWayScan
from ...formulas.symbolic import constant, leaves
from ...ir.kernels import Kernel, Map, Recipe, Reduce, Scan
from ...ir.views import View, coalesce, row_major
from . import shortcuts
from .expressions import branched

_LONGEST_REDUCED, _LONGEST_SCANNED = 8, 4


def _lines(view: View, n: int, shape: tuple[int, ...], strides: Sequence[int]) -> View:
    """With n elements as one. `strides` count single elements."""
    dtype = np.dtype((view.dtype, (n,)))
    return View(view.buffer, view.offset, dtype, shape, tuple([each // n for each in strides]))


def _elements(line: Words, n: int) -> list[Words]:
    words = len(line) // n
    return [line[k * words : (k + 1) * words] for k in range(n)]


def _reducing(recipe: Recipe, n: int) -> Callable[..., tuple[Words]]:
    function = reduced(functools.partial(recipe.make, *recipe.arguments), n)
    return lambda line, *out_grad: (tuple(leaves(function(*_elements(line, n), *out_grad))),)


def _reduce_as_map(kernel: Reduce) -> Map | None:
    (x, *grads), (out,) = kernel.inputs, kernel.outputs
    shape = tuple([size for k, size in enumerate(x.shape) if k not in kernel.axes])
    sizes = [size if k in kernel.axes else 1 for k, size in enumerate(x.shape)]
    n = math.prod(sizes)
    if n > _LONGEST_REDUCED or n == x.size:
        return None
    strides = [stride for k, stride in enumerate(x.strides) if k not in kernel.axes]
    is_apart = all(size == 1 or not stride % n for size, stride in zip(shape, strides, strict=True))
    if not is_apart or (n > 1 and coalesce(sizes, x.strides) != [(n, (1,))]):
        return None
    (one_each,) = (each.strided(shape, row_major(shape)) for each in grads or [out])
    recipe, lines = Recipe(_reducing, (kernel.recipe, n)), _lines(x, n, shape, strides)
    if grads:
        return Map(recipe, (lines, one_each), (_lines(out, n, shape, strides),))
    return Map(recipe, (lines,), (one_each,))


def _states(scan: OneWayScan, steps: Sequence[Sequence[Words]], short: bool) -> list[Words]:
    """Before the first step, and after each."""
    start = tuple(map(constant, scan.start))
    if short and (shortcut := scan.shortcut):
        scan, start = shortcut.scan, shortcut.enter(start)
    step, inputs = scan.step, len(scan.inputs)
    return list(itertools.accumulate(steps, lambda s, e: step(s, *e[:inputs]), initial=start))


def _scanned(
    formulas: OneWayScan | TwoWayScan,
    steps: Sequence[Sequence[Words]],
    exclusive: bool,
    short: bool,
) -> list[Words]:
    if isinstance(formulas, OneWayScan):
        finish = (formulas.shortcut.scan if short and formulas.shortcut else formulas).finish
        states = _states(formulas, steps, short)
        return list(map(finish, states[:-1] if exclusive else states[1:]))
    meet = (short and formulas.shortcut_meet) or formulas.meet
    before = _states(formulas.before, steps, short)[:-1]
    after = _states(formulas.after, steps[::-1], short)[-2::-1]
    return [meet(*states, *step) for *states, step in zip(before, after, steps, strict=True)]


def _scanning(recipe: Recipe, n: int, way: int, exclusive: bool) -> Callable[..., tuple[Words]]:
    formulas = recipe()
    shortcut = (formulas if isinstance(formulas, OneWayScan) else formulas.after).shortcut

    def apply(*lines: Words) -> tuple[Words]:
        steps = list(zip(*(_elements(line, n) for line in lines), strict=True))[::way]

        def results(short: bool) -> Words:
            return tuple(itertools.chain(*_scanned(formulas, steps, exclusive, short)[::way]))

        quick = results(short=True)
        if not shortcut:
            return (quick,)
        admitted = shortcuts.admits_line(shortcut, steps, quick)
        return (branched(admitted, quick, results(short=False)),)

    return apply


def _scan_as_map(kernel: Scan) -> Map | None:
    (out,) = kernel.outputs
    (outer, n, inner), (apart, way, _) = out.shape, out.strides
    if not (outer > 1 and inner == abs(way) == 1 and apart == n <= _LONGEST_SCANNED):
        return None
    forward = (each.slice(1, slice(None, None, way)) for each in (*kernel.inputs, out))
    *inputs, out = (_lines(each, n, (outer,), (n,)) for each in forward)
    return Map(Recipe(_scanning, (kernel.recipe, n, way, kernel.exclusive)), tuple(inputs), (out,))


def as_map(kernel: Kernel) -> Map | None:
    """None unless the kernel is a reduction or a scan of short lines."""
    if isinstance(kernel, Reduce):
        return _reduce_as_map(kernel)
    return _scan_as_map(kernel) if isinstance(kernel, Scan) else None
