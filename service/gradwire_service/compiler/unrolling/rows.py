"""Maps as one stage, whose formula has a step for each element of a row of each of them.

Rows must not interact. A buffer's *pitch* is the bytes from one row's elements to the next row's,
or 0 if all the rows share it. It follows from the results, from the last Map to the first.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradwire._core import FLOAT32, FLOAT64, DType, postorder

from ...formulas.composition import Size, composed, literal, size_of_map
from ...formulas.elements import ADDRESS
from ...ir.kernels import Fused, Map, Recipe, Stage, copy_recipe
from ...ir.views import CONSTANTS, NULL, View, coalesce

_LITERALS = 0.5, 1.0, 2.0  # they settle branches. Others stay in memory, so they may change.


class CannotUnroll(Exception):
    """The rows interact, the code would be too long, or an element has no fixed place."""


class Unrolled(NamedTuple):
    kernels: list[Fused]  # for what the rows share, and for the rest
    work: int  # the instructions that run for one row
    code: int  # all of them


def size_of(kernel: Map) -> Size:
    return size_of_map(kernel.recipe, tuple(view.dtype for view in kernel.inputs))


def _coalesced(kernel: Map) -> Map:
    views = *kernel.inputs, *kernel.outputs
    shape, strides = zip(*coalesce(views[0].shape, *(v.strides for v in views)), strict=True)
    found = [
        v.strided(shape, own) for v, own in zip(views, zip(*strides, strict=True), strict=True)
    ]
    count = len(kernel.inputs)
    return kernel._replace(inputs=tuple(found[:count]), outputs=tuple(found[count:]))


class _Split(NamedTuple):
    """The rows are the outer part of this axis of a Map. With no axis, they share its work."""

    axis: int | None
    rows: int

    def pitch(self, view: View) -> int:
        if self.axis is None:
            return 0
        return view.shape[self.axis] // self.rows * view.strides[self.axis] * view.dtype.itemsize

    def offsets(self, view: View) -> list[int]:
        """Of the first row's elements."""
        found, itemsize = [view.offset], view.dtype.itemsize
        for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
            places = range(size // self.rows if axis == self.axis else size)
            found = [each + k * stride * itemsize for each in found for k in places]
        return found


def _splits(maps: Sequence[Map], pitches: dict[int, int], rows: int) -> list[_Split]:
    """This adds the pitch of each buffer that the Maps write."""
    written, splits = {view.buffer for kernel in maps for view in kernel.outputs}, []
    for kernel in reversed(maps):
        own = [view for view in (*kernel.outputs, *kernel.inputs) if view.buffer in written]
        axes = (axis for axis, size in enumerate(own[0].shape) if rows > 1 and not size % rows)
        for split in (_Split(None, 1), *(_Split(axis, rows) for axis in axes)):
            found = {view.buffer: pitches.get(view.buffer, split.pitch(view)) for view in own}
            if all(found[view.buffer] == split.pitch(view) for view in own):
                break
        else:
            raise CannotUnroll
        pitches |= found
        splits.append(split)
    return splits[::-1]


class _Step(NamedTuple):
    recipe: Recipe
    arguments: tuple["_Element", ...]


class _Element:
    """A result of a step, or what a view of memory has."""

    def __init__(self, dtype: DType, source: _Step | View) -> None:
        self.dtype, self.source = dtype, source


class _Row:
    """Follows the first row through the Maps. Equal steps are made once, and a copy is no step."""

    def __init__(self, rows: int, written: Sequence[int], constants: bytes) -> None:
        self._rows, self._constants = rows, constants
        self._made: dict[_Step | View, list[_Element]] = {}
        self.memory: dict[int, dict[int, _Element]] = {buffer: {} for buffer in written}

    def view(self, buffer: int, offset: int, dtype: DType, pitch: int) -> View:
        return View(buffer, offset, dtype, (self._rows, 1), (pitch // dtype.itemsize, 0))

    def _results(self, source: _Step | View, *dtypes: DType) -> list[_Element]:
        if (found := self._made.get(source)) is None:
            found = self._made[source] = [_Element(dtype, source) for dtype in dtypes]
        return found

    def _load(self, view: View) -> _Element:
        source: _Step | View = view
        if view.buffer == CONSTANTS and view.dtype in (FLOAT32, FLOAT64):
            number = np.frombuffer(self._constants, view.dtype, 1, view.offset).item()
            if number in _LITERALS:
                source = _Step(Recipe(literal, (number, view.dtype)), ())
        return self._results(source, view.dtype)[0]

    def _read(self, view: View, split: _Split) -> list[_Element]:
        offsets, pitch = split.offsets(view), split.pitch(view)
        if (held := self.memory.get(view.buffer)) is None:
            held = {k: self._load(self.view(view.buffer, k, view.dtype, pitch)) for k in offsets}
        if not all(k in held and held[k].dtype == view.dtype for k in offsets):
            raise CannotUnroll
        return [held[k] for k in offsets]

    def apply(self, kernel: Map, split: _Split) -> None:
        dtypes = [view.dtype for view in kernel.outputs]
        copies = kernel.recipe == copy_recipe(dtypes[0], dtypes[0])
        found = [
            each if copies else self._results(_Step(kernel.recipe, each), *dtypes)
            for each in zip(*(self._read(view, split) for view in kernel.inputs), strict=True)
        ]
        for out, elements in zip(kernel.outputs, zip(*found, strict=True), strict=True):
            offsets, pitch = split.offsets(out), split.pitch(out)
            if pitch and (pitch < 0 or any(k // pitch % self._rows for k in offsets)):
                raise CannotUnroll  # what it writes for the first row is another row's
            self.memory[out.buffer].update(zip(offsets, elements, strict=True))

    def unrolled(self, stores: dict[View, _Element]) -> Unrolled:
        """A kernel with only the steps that these stores need."""
        sources = postorder(
            (each.source for each in stores.values()),
            lambda source: (x.source for x in source.arguments) if type(source) is _Step else (),
        )
        loads = [each for each in sources if isinstance(each, View)]
        if not loads:  # a stage takes its shape from them
            loads.append(self.view(NULL, 0, ADDRESS, 0))
            self._load(*loads)
        steps = [each for each in sources if isinstance(each, _Step)]
        ordered: list[_Step | View] = [*loads, *steps]
        elements = (each for source in ordered for each in self._made[source])
        number = {each: k for k, each in enumerate(elements)}
        numbered = tuple((recipe, tuple(number[x] for x in given)) for recipe, given in steps)
        recipe = Recipe(composed, (numbered, tuple(number[x] for x in stores.values())))
        sizes = [size_of_map(recipe, tuple(x.dtype for x in given)) for recipe, given in steps]
        work, code = (len(loads) + len(stores) + sum(size[k] for size in sizes) for k in range(2))
        rows = self._rows if next(iter(stores)).strides[0] else 1
        return Unrolled([_kernel(recipe, loads, list(stores), rows)], work, code)


def _kernel(recipe: Recipe, loads: list[View], stores: list[View], rows: int) -> Fused:
    def buffers(views: list[View]) -> dict[int, View]:
        """For each, a view from its start that is as large as what is moved."""
        counts, dtypes = Counter[int](), {view.buffer: view.dtype for view in views}
        for view in views:
            counts[view.buffer] += rows if view.strides[0] else 1
        return {buffer: View.of(buffer, dtypes[buffer], (n,)) for buffer, n in counts.items()}

    inputs, outputs = buffers(loads), buffers(stores)
    numbers = {buffer: k for k, buffer in enumerate([*inputs, *outputs])}
    read, written = (
        tuple(view._replace(buffer=numbers[view.buffer], shape=(rows, 1)) for view in views)
        for views in (loads, stores)
    )
    stage = Stage(recipe, read, written, None)
    return Fused((stage,), tuple(inputs.values()), tuple(outputs.values()), 0)


def unrolled(
    maps: Sequence[Map], results: dict[int, int], rows: int, constants: bytes, most: int
) -> Unrolled:
    """`results` has the pitch of each buffer to store, and `most` limits the code."""
    is_complex = any(view.dtype.kind == "c" for k in maps for view in (*k.inputs, *k.outputs))
    if is_complex or any(kernel.outputs[0].dtype is ADDRESS for kernel in maps):
        raise CannotUnroll
    maps, pitches = list(map(_coalesced, maps)), dict(results)
    pairs = list(zip(maps, _splits(maps, pitches, rows), strict=True))
    # Some of the steps will turn out to be equal, or not to be needed.
    if (
        sum(k.outputs[0].size // split.rows * (size_of(k).total or 1) for k, split in pairs)
        > 2 * most
    ):
        raise CannotUnroll
    row = _Row(rows, list(pitches), constants)
    for kernel, split in pairs:
        row.apply(kernel, split)
    # What a check gives is stored, so that it runs even if nothing needs that.
    checked = [kernel.outputs[-1].buffer for kernel in maps if kernel.checks]
    shared, own = dict[View, _Element](), dict[View, _Element]()
    for buffer in (*checked, *results):
        for offset, element in row.memory[buffer].items():
            view = row.view(buffer, offset, element.dtype, pitches[buffer])
            (own if pitches[buffer] else shared)[view] = element
    kernels, work, code = zip(*map(row.unrolled, filter(None, (shared, own))), strict=True)
    if sum(code) > most:
        raise CannotUnroll
    return Unrolled([kernel for (kernel,) in kernels], sum(work), sum(code))
