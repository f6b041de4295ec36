"""An array that a function uses, as nodes: a weight, and the steps that give a view of it."""

import numpy as np

from gradwire._core import PARAMETER, Node, TensorSpec, apply, build

from ..reading.weights import WEIGHTS, Array, Weight


def _sliced(x: Node, axis: int, start: int | None, end: int | None, step: int = 1) -> Node:
    return apply("slice", x, axes=(axis,), starts=(start,), ends=(end,), strides=(step,))


def _view(flat: Node, offset: int, view: Array) -> Node | None:
    """`view`, which starts `offset` bytes into `flat`. None if no slices and transposes do."""
    shape, steps = view.shape, [each // view.itemsize for each in view.strides]
    if any(each % view.itemsize for each in (offset, *view.strides)):
        return None
    axes = [k for k in range(view.ndim) if shape[k] > 1 and steps[k]]
    backward = [k for k in axes if steps[k] < 0]
    first = offset // view.itemsize
    first += sum(steps[k] * (shape[k] - 1) for k in backward)
    # Each axis in turn, from the longest step down, is split off the last axis of x.
    x, order = flat, sorted(axes, key=lambda k: -abs(steps[k]))
    for k in order[:-1]:
        span = shape[k] * abs(steps[k])
        if (start := min(first, x.shape[-1] - span)) < 0:
            return None
        x = _sliced(x, -1, start, start + span).reshape((*x.shape[:-1], shape[k], abs(steps[k])))
        first -= start
    size, step = (shape[order[-1]], abs(steps[order[-1]])) if order else (1, 1)
    if (last := first + (size - 1) * step) >= x.shape[-1]:
        return None
    x = _sliced(x, -1, first, last + 1, step)
    if order != axes:
        x = apply("transpose", x, perm=tuple(map(order.index, axes)))
    x = x.reshape(tuple(n if k in axes else 1 for k, n in enumerate(shape)))
    for k in backward:
        x = _sliced(x, k, None, None, -1)
    return x if x.shape == shape else x.broadcast(shape, x.dtype)


def constant_node(array: Array, needed: set[Weight]) -> Node:
    """Nothing changes `array`. Its weight joins `needed`."""
    if not array.size:
        return constant_node(np.zeros((), array.dtype), needed).broadcast(array.shape, array.dtype)
    array.flags.writeable = False
    weight, offset, view = WEIGHTS.hold(array, needed)
    spec = TensorSpec(array.dtype, (weight.nbytes // array.itemsize,))
    flat = build(PARAMETER, {}, {"spec": spec, "source": weight})
    return _view(flat, offset, view) or constant_node(np.array(view, order="C"), needed)
