"""A model as a function of arrays."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import array_api
from .._array.array import Array
from .._array.operands import kind_rank
from .._array.values import Value
from .._core import FLOATS, TensorSpec
from .._core.errors import CallError, InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from ._rules import MOST_FOLDED, Rule, Tensor

# These read only their input's shape, which is known while tracing.
OF_SHAPES = "Shape", "Size"


class Step(NamedTuple):
    """A node, with the rule that computes it."""

    op: str
    label: str  # what errors call it
    rule: Rule
    inputs: list[str]  # an input that is left out has an empty name
    is_tensor: list[bool]  # for each input, whether the rule takes it as an array
    attributes: dict[str, Any]
    outputs: list[str]

    def tensors(self, values: Mapping[str, Tensor]) -> list[Tensor]:
        pairs = zip(self.inputs, self.is_tensor, strict=True)
        return [values[name] for name, is_tensor in pairs if name and is_tensor]

    def run(
        self, values: Mapping[str, Tensor], to_array: Callable[[Tensor], Array] | None
    ) -> dict[str, Tensor]:
        """Its results by name. With no `to_array`, they are folded in NumPy."""

        def operand(name: str, is_tensor: bool) -> Any:
            if is_tensor:
                return to_array(values[name]) if to_array else values[name]
            if isinstance(values[name], Array):
                raise ValueError(f"{name} comes from over {MOST_FOLDED} values, so is not folded")
            return values[name].tolist()

        try:
            pairs = zip(self.inputs, self.is_tensor, strict=True)
            operands = [operand(name, is_tensor) if name else None for name, is_tensor in pairs]
            with np.errstate(all="ignore"):
                found = self.rule.compute(
                    array_api if to_array else np, *operands, **self.attributes
                )
                results = [
                    each if isinstance(each, Array) else np.asarray(each)
                    for each in (found if isinstance(found, tuple) else [found])
                ]
                if self.rule.keeps_dtype:
                    results[0] = results[0].astype(values[self.inputs[0]].dtype, copy=False)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            kind = type(error) if isinstance(error, CallError) else InvalidArgumentError
            raise kind(f"{self.label}: {error}") from error
        return dict(zip(self.outputs, results, strict=False))


class Branches(NamedTuple):
    """An If node, whose condition is known while tracing."""

    condition: str
    if_true: "Graph"
    if_false: "Graph"
    outputs: list[str]


class Graph(NamedTuple):
    constants: dict[str, NDArray[Any]]  # which nothing can write to
    steps: list[Step | Branches]
    outputs: list[str]


def _checked(name: str, given: Any, spec: TensorSpec) -> Array:
    x = array_api.asarray(given)
    is_plain = isinstance(given, list | tuple | int | float)  # so it has no dtype of its own
    if is_plain and kind_rank(x.dtype) <= kind_rank(spec.dtype):
        x = array_api.asarray(given, dtype=spec.dtype)
    if x.dtype != spec.dtype and not (x.dtype in FLOATS and spec.dtype in FLOATS):
        raise InvalidDTypeError(f"{name} has dtype {x.dtype}; the model takes {spec.dtype}", name)
    sizes = zip(spec.shape, x.shape, strict=False)
    if x.ndim != len(spec.shape) or any(wanted not in (-1, n) for wanted, n in sizes):
        wanted = str(spec.shape).replace("-1", "any")
        raise InvalidShapeError(f"{name} has shape {x.shape}; the model takes {wanted}", name)
    return x.astype(spec.dtype, copy=False)


class Model:
    """What `gradwire.onnx.load` gives."""

    def __init__(
        self,
        name: str,
        description: str,
        graph: Graph,
        inputs: dict[str, TensorSpec],
        outputs: dict[str, TensorSpec],
    ) -> None:
        self.__name__, self.__doc__ = name, description
        self.inputs, self.outputs, self._graph = inputs, outputs, graph
        # One value for each weight, by its array's id, so that all programs share one upload.
        self._weights: dict[int, Value] = {}
        self._note_weights(graph)

    def _note_weights(self, graph: Graph) -> None:
        for each in graph.constants.values():
            spec = TensorSpec(each.dtype, each.shape)
            self._weights[id(each)] = Value(spec, each, default_device=None)
        for step in graph.steps:
            if isinstance(step, Branches):
                self._note_weights(step.if_true)
                self._note_weights(step.if_false)

    def _to_array(self, x: Tensor) -> Array:
        if isinstance(x, Array):
            return x
        if x.size == 1:  # a number is written in the program, where the compiler sees it
            return array_api.full(x.shape, x.item(), dtype=x.dtype)
        return Array(self._weights[id(x)]) if id(x) in self._weights else array_api.asarray(x)

    def _run(self, graph: Graph, outer: Mapping[str, Tensor]) -> list[Tensor]:
        values = {**outer, **graph.constants}
        for step in graph.steps:
            if isinstance(step, Branches):
                taken = step.if_true if values[step.condition] else step.if_false
                values.update(zip(step.outputs, self._run(taken, values), strict=True))
                continue
            is_small = (
                type(x) is np.ndarray and x.size <= MOST_FOLDED for x in step.tensors(values)
            )
            folds = step.op in OF_SHAPES or (step.rule.folds and all(is_small))
            values |= step.run(values, None if folds else self._to_array)
        return [values[name] for name in graph.outputs]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > len(self.inputs) or kwargs.keys() != set(list(self.inputs)[len(args) :]):
            given = f"{len(args)} by position and {list(kwargs)} by name"
            raise TypeError(f"{self.__name__} takes {list(self.inputs)}, but was given {given}")
        named = dict(zip(self.inputs, args, strict=False)) | kwargs
        inputs = {name: _checked(name, named[name], spec) for name, spec in self.inputs.items()}
        results = [self._to_array(each).copy() for each in self._run(self._graph, inputs)]
        if len(results) == 1:
            return results[0]
        return dict(zip(self._graph.outputs, results, strict=True))
