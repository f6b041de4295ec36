"""vmap, which records a step that holds the function. The server gives each op the new axis."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import InvalidArgumentError, TensorSpec, brief
from .._core.transforms.vmap import count_lanes, resolve_axes
from . import trees
from .array import Array
from .operands import to_value
from .outputs import Outputs
from .tracing import conditional, placeholder, trace_body
from .values import Value, add_step


def _is_axis(axis: Any) -> bool:
    return axis is None or isinstance(axis, int | np.integer)


def _axis_of_each_leaf(axes: Any, tree: Any, field: str, whose: str) -> list[int | None]:
    """`axes` has the tree's structure, but one axis or None may stand for a whole part of it."""
    found = trees.spread(axes, tree, _is_axis)
    if found is None or not all(map(_is_axis, found)):
        shown = trees.describe(trees.flatten(tree)[1])
        detail = f"{field} is {brief(axes)}, but the {whose} are {shown}"
        raise InvalidArgumentError(f"{detail}; give an axis or None for each, or for all", field)
    return [None if axis is None else operator.index(axis) for axis in found]


def _without(spec: TensorSpec, axis: int) -> TensorSpec:
    return TensorSpec(spec.dtype, spec.shape[:axis] + spec.shape[axis + 1 :])


def _with(spec: TensorSpec, axis: int, size: int) -> TensorSpec:
    return TensorSpec(spec.dtype, (*spec.shape[:axis], size, *spec.shape[axis:]))


def _shared(leaf: Any) -> Any:
    """A copy of an array. Anything else stays as it is."""
    return Array(to_value(leaf)) if isinstance(leaf, Array | np.ndarray) else leaf


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f`, applied to each slice along an axis of its arguments, with the results stacked.

    `in_axes` has an axis for each positional argument, or None for one that is not mapped. One
    axis stands for all. Keyword arguments are mapped along axis 0. `out_axes` says where the new
    axis goes. No loop runs: each op gets the further axis.

    Example:
        each_gradient = gradwire.vmap(gradwire.grad(loss), in_axes=(None, 0))(w, rows)
    """

    @functools.wraps(f)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        given = _axis_of_each_leaf(in_axes, args, "in_axes", "arguments")
        given += [0] * (len(leaves) - len(given))
        mapped = {k: axis for k, axis in enumerate(given) if axis is not None}
        values = [to_value(leaves[k]) for k in mapped]
        shapes = [each.spec.shape for each in values]
        axes = resolve_axes(list(mapped.values()), list(map(len, shapes)), "in_axes")
        size = count_lanes(shapes, axes)
        rows = [placeholder(x, _without(x.spec, k)) for x, k in zip(values, axes, strict=True)]
        inputs, outputs, results = dict(zip(mapped, rows, strict=True)), Outputs(), []
        placed: dict[int, int] = {}  # the axis of each result that has one

        def run() -> list[Value]:
            own = (Array(inputs[k]) if k in inputs else _shared(x) for k, x in enumerate(leaves))
            positional, named = trees.unflatten(structure, own)
            results.extend(outputs.take(result := f(*positional, **named)))
            wanted = outputs.of_arrays(_axis_of_each_leaf(out_axes, result, "out_axes", "results"))
            placed.update((k, axis) for k, axis in enumerate(wanted) if axis is not None)
            if any(x.trace is rows[0].trace for k, x in enumerate(results) if k not in placed):
                detail = "out_axes has None for a result that depends on a mapped argument"
                raise InvalidArgumentError(f"{detail}; give it an axis", "out_axes")
            return [results[k] for k in placed]

        with conditional(size == 0):
            body = trace_body(run, rows, "vmap's function")
        if placed:
            ranks = [len(each.spec.shape) + 1 for each in body.outputs]
            places = resolve_axes(list(placed.values()), ranks, "out_axes")
            specs = [_with(x.spec, k, size) for x, k in zip(body.outputs, places, strict=True)]
            attributes = {"in_axes": axes, "out_axes": places}
            stacked = add_step("vmap", {"args": values}, attributes, {"body": body}, specs)
            for k, value in zip(placed, stacked, strict=True):
                results[k] = value
        return outputs.rebuild(results)

    return wrapped
