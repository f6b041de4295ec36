"""A function of arrays as one op of another framework, with its derivatives and its batched form.

Each of those is a `RemoteFunction` too, so they compose to any order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from .._calls import arguments
from .._calls.arguments import OpCall
from .._core import TensorSpec, brief
from .._core.errors import TracingError
from .._core.transforms.autodiff import DIFFERENTIABLE
from . import trees
from .array import Array
from .batching import vmap
from .client_ops import record_op
from .closures import Closure
from .derivatives import jvp, vjp
from .devices import Device, common_device, default_device
from .evaluation import finish
from .jit import MOST_SIGNATURES, Traced
from .operands import from_host, to_value
from .outputs import Outputs
from .static import Static, is_hashable
from .tracing import record_call
from .values import Value

Places = tuple[int, ...]  # among a function's inputs or outputs


def _differentiable(specs: Sequence[TensorSpec]) -> Places:
    return tuple(k for k, spec in enumerate(specs) if spec.dtype in DIFFERENTIABLE)


class RemoteFunction:
    """For one set of input specs, it takes NumPy arrays and gives a list of them, in one call."""

    def __init__(
        self, remote: Device, f: Callable[..., Sequence[Any]], inputs: Sequence[TensorSpec]
    ) -> None:
        self._remote, self._function, self.inputs = remote, f, inputs
        self.closure = Closure()

        def run(values: list[Value]) -> list[Value]:
            with self.closure:
                return [to_value(each) for each in f(*map(Array, values))]

        with default_device(remote):
            self._traced = Traced(run, [Value(spec) for spec in inputs], keeps=False)
        self.closure.refuse_assignments("a framework's op", "return the new value")
        common_device([remote, *(each.device for each in self._traced.body.outputs)])
        self.outputs = [each.spec for each in self._traced.body.outputs]
        self.moving_inputs, self.moving_outputs = map(_differentiable, (inputs, self.outputs))
        self.linearises: tuple[RemoteFunction, Places] | None = None  # if it is that one's jvp
        self.is_derived = False
        self._derived: dict[Any, RemoteFunction] = {}

    def _f(self, *args: Array) -> Sequence[Array]:
        """The function as it was traced, though what it closes over may have changed since."""
        if not self.closure.is_stale():
            return self._function(*(each.copy() for each in args))
        return [*map(Array, record_call(self._traced.body, [each._value for each in args]))]

    def __call__(self, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        inputs = self._traced.inputs([from_host(each, copy=False) for each in arrays])
        results = finish(self._remote, self._traced.run(self._remote, inputs))
        found: list[Any] = [each.data for each in results]
        return [x.copy() if any(x is y for y in found[:k]) else x for k, x in enumerate(found)]

    def _derive(self, key: Any, f: Callable[..., Any], inputs: list[TensorSpec]) -> RemoteFunction:
        if key not in self._derived:
            self._derived[key] = RemoteFunction(self._remote, f, inputs)
            self._derived[key].is_derived = True
        return self._derived[key]

    def _of(self, places: Places, args: Sequence[Array]) -> Callable[..., list[Array]]:
        """The outputs that can move, as a function of the inputs at `places` alone."""

        def f(*chosen: Array) -> list[Array]:
            given = dict(zip(places, chosen, strict=True))
            results = self._f(*(given.get(k, args[k]) for k in range(len(self.inputs))))
            return [results[k] for k in self.moving_outputs]

        return f

    def jvp(self, places: Places) -> RemoteFunction:
        """Takes the inputs, and tangents for those at `places`. Gives the outputs' tangents."""

        def f(*args: Array) -> Any:
            return jvp(self._of(places, args), [args[k] for k in places], args[-len(places) :])[1]

        found = self._derive(("jvp", places), f, [*self.inputs, *(self.inputs[k] for k in places)])
        found.linearises = self, places
        return found

    def vjp(self, places: Places) -> RemoteFunction:
        """Takes the inputs and the moving outputs' gradients. Gives the gradients at `places`."""

        def f(*args: Array) -> Any:
            pull_back = vjp(self._of(places, args), *(args[k] for k in places))[1]
            return pull_back(list(args[len(self.inputs) :]))

        gradients = [self.outputs[k] for k in self.moving_outputs]
        return self._derive(("vjp", places), f, [*self.inputs, *gradients])

    def batched(self, places: Places, size: int) -> RemoteFunction:
        """The inputs at `places`, and all outputs, get a first axis."""

        def f(*args: Array) -> Any:
            axes = [0 if k in places else None for k in range(len(args))]
            return vmap(lambda *rows: list(self._f(*rows)), axes)(*args)

        inputs = [
            TensorSpec(spec.dtype, (size,) * (k in places) + spec.shape)
            for k, spec in enumerate(self.inputs)
        ]
        return self._derive(("batched", places, size), f, inputs)


def _static(leaf: Any) -> Static:
    """A leaf that is no tensor. An Array stands for the value that it has now."""
    if isinstance(leaf, Array):
        return Static(leaf._value)
    if not is_hashable(leaf):
        raise TracingError(f"{brief(leaf)} is neither a tensor nor hashable")
    return Static(leaf)


def _fixed(leaf: Static) -> Any:
    return Array(leaf.value) if isinstance(leaf.value, Value) else leaf.value


class Bridged:
    """A function whose arguments and results are trees, with a framework's tensors among them.

    `spec_of` gives a tensor's spec, and None for a leaf that the function should get as it is.
    """

    def __init__(
        self, remote: Device, f: Callable[..., Any], spec_of: Callable[[Any], TensorSpec | None]
    ) -> None:
        self._remote, self._f, self._spec_of = remote, f, spec_of
        self._known: dict[Any, tuple[RemoteFunction, Outputs]] = {}

    def _trace(self, structure: Any, leaves: tuple[Any, ...]) -> tuple[RemoteFunction, Outputs]:
        outputs = Outputs()

        def flat(*arrays: Array) -> list[Array]:
            given = iter(arrays)
            args, kwargs = trees.unflatten(
                structure,
                (_fixed(x) if isinstance(x, Static) else next(given) for x in leaves),
            )
            return [Array(each) for each in outputs.take(self._f(*args, **kwargs))]

        specs = [each for each in leaves if isinstance(each, TensorSpec)]
        return RemoteFunction(self._remote, flat, specs), outputs

    def call(self, run: Callable[..., Sequence[Any]], args: Any, kwargs: Any) -> Any:
        """`run` takes a RemoteFunction and the framework's tensors, and gives such tensors."""
        leaves, structure = trees.flatten((args, kwargs))
        specs = [self._spec_of(each) for each in leaves]
        pairs = list(zip(leaves, specs, strict=True))
        key = structure, tuple(spec or _static(x) for x, spec in pairs)
        if (found := self._known.pop(key, None)) is None or found[0].closure.is_stale():
            found = self._trace(*key)
        if len(self._known) >= MOST_SIGNATURES:
            self._known.pop(next(iter(self._known)), None)
        function, outputs = self._known[key] = found  # last, as the most recently used
        return outputs.fill(run(function, *(x for x, spec in pairs if spec)))


def apply_op(x: Array, op: str, attributes: dict[str, Any]) -> Any:
    return record_op(None, OpCall(op, {"x": x}, attributes))


def op_arguments(op_call: OpCall, x: Any) -> tuple[Any, ...]:
    """For `apply_op`, with no attribute left that could be taken for a tensor."""
    return x, op_call.op, arguments.attributes(op_call.attributes)
