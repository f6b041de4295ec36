"""Kernels as work on rows, which is how a fused kernel takes them: a block of rows at a time."""

from typing import TypeAlias

from ...formulas.composition import Size, size_of_map
from ...ir.kernels import Map, Reduce, Scan
from ...ir.views import View, coalesce

Fusible: TypeAlias = Map | Reduce | Scan

_FEWEST_ROWS = 8
_LONGEST_ROW = 1 << 21  # elements; a kernel looks whether it is cancelled only between rows
_MOST_TOTALS = 1 << 18  # of a sum across the rows, which each thread keeps apart
_LONGEST_SCAN = 1 << 12
_SHORT_RUN = 32


def in_one_shape(kernel: Fusible) -> Fusible:
    """A reduction's views of one element for each line are broadcast along the lines."""
    if not isinstance(kernel, Reduce):
        return kernel
    (x, *out_grad), (out,) = kernel.inputs, kernel.outputs
    kept = tuple(1 if k in kernel.axes else size for k, size in enumerate(x.shape))
    (per_line,) = (view.packed(kept).broadcast(x.shape) for view in out_grad or [out])
    if out_grad:
        return kernel._replace(inputs=(x, per_line), outputs=(out.packed(x.shape),))
    return kernel._replace(outputs=(per_line,))


def work(kernel: Fusible) -> int:
    return kernel.inputs[0].size


def size(kernel: Fusible) -> Size:
    """About how much code the kernel needs."""
    if isinstance(kernel, Map):
        return size_of_map(kernel.recipe, tuple(view.dtype for view in kernel.inputs))
    if isinstance(kernel, Reduce) and not kernel.recipe().running_max:
        return Size(4, 40)
    return Size(30, 150)


def has_short_runs(kernel: Fusible) -> bool:
    """Whether it is a Map whose innermost axis is so short that it needs code for its own shape."""
    views = *kernel.outputs, *kernel.inputs
    axes = coalesce(views[0].shape, *(view.strides for view in views))
    return isinstance(kernel, Map) and axes[-1].size < _SHORT_RUN


def by_rows(kernel: Fusible, axis: int | None, rows: int) -> Fusible | None:
    """The kernel with a new first axis of `rows`, which is split off `axis`. None if it cannot be.

    With no axis, all of it is one row.
    """
    shape = list(kernel.inputs[0].shape)
    if axis is not None:
        if rows < _FEWEST_ROWS or shape[axis] % rows or work(kernel) > rows * _LONGEST_ROW:
            return None
        shape[axis] //= rows

    def split(view: View) -> View:
        first = 0 if axis is None else view.strides[axis] * shape[axis]
        strides = (stride * (n > 1) for n, stride in zip(shape, view.strides, strict=True))
        return view.strided((rows, *shape), (first, *strides))

    inputs, (out,) = tuple(map(split, kernel.inputs)), map(split, kernel.outputs)
    if isinstance(kernel, Scan) and (axis == 1 or shape[1] > _LONGEST_SCAN):
        return None
    if not isinstance(kernel, Reduce):
        return kernel._replace(inputs=inputs, outputs=(out,))
    axes = tuple(k + 1 for k in kernel.axes)
    if axis in kernel.axes:
        if kernel.recipe().running_max or out.distinct.size > _MOST_TOTALS:
            return None
        axes = 0, *axes
    return Reduce(kernel.recipe, inputs, (out,), axes)


def crosses_rows(kernel: Fusible) -> bool:
    """Whether its result is complete only after the last row."""
    return isinstance(kernel, Reduce) and 0 in kernel.axes


def axis_with_pitch(view: View, rows: int, pitch: int) -> int | None:
    """The axis off which `rows` can be split, so that they lie `pitch` elements apart."""
    pairs = enumerate(zip(view.shape, view.strides, strict=True))
    return next((k for k, (n, s) in pairs if not n % rows and s * n == pitch * rows), None)


def within_rows(view: View, written: View) -> View | None:
    """`view`, if the buffer that is `written` had its rows one after another.

    None unless each row of the view reads only what the same row wrote.
    """
    rows, pitch = written.shape[0], written.strides[0]
    if view.dtype != written.dtype or view.strides[0] != pitch:
        return None
    if rows == 1:
        return view
    outer, first = divmod(view.offset // view.dtype.itemsize, rows * pitch)
    low = high = first
    strides = [written.distinct.size // rows]
    for n, stride in zip(view.shape[1:], view.strides[1:], strict=True):
        is_outer = not stride % (rows * pitch)
        strides.append(stride // rows if is_outer else stride)
        reach = 0 if is_outer else (n - 1) * stride
        low, high = low + min(reach, 0), high + max(reach, 0)
    if low < 0 or high >= pitch:
        return None
    return view._replace(offset=0).strided(view.shape, tuple(strides), outer * pitch + first)
