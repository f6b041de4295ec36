"""Tracing of functions, and the /v1/run requests that compute their results."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.errors import InvalidArgumentError, brief
from .._core.tensors import is_bare
from .._http.call import Call
from .._wire import msgpack_format
from . import arguments
from .calls import result, session_headers
from .remote_tensor import RemoteTensor
from .snapshots import identical, snapshot
from .tracing import TRACING, OpCall, SymbolicTensor, TracedTensor

_SAMPLE_SIZE = 4096


def _is_branch(tree: Any) -> bool:
    """Whether this is a container of tensors. A list of numbers is itself one tensor."""
    if isinstance(tree, list):
        return bool(tree) and (
            isinstance(tree[0], SymbolicTensor | _Name) or getattr(tree[0], "ndim", 0) > 0
        )
    return isinstance(tree, tuple | dict)


def _map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    if not _is_branch(tree):
        return function(tree)
    if isinstance(tree, dict):
        return {key: _map_tree(function, branch) for key, branch in tree.items()}
    branches = [_map_tree(function, branch) for branch in tree]
    return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)


def _is_tensor(value: Any) -> bool:
    return not isinstance(value, bool) and (is_bare(value) or hasattr(value, "__array__"))


class _Name(str):
    """A tensor's name in the tree of results, which may also hold the caller's own strings."""


class _ProgramBuilder:
    """Names the tensors that the results depend on, and lists the steps that compute them.

    Names count from 0 in the order that tensors are found. So one function gives the same steps on
    every call, and the server can reuse its plan.
    """

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}  # encoded, by name
        self._sources: list[Any] = []  # the inputs' values, which must outlive the call
        self._input_names: dict[object, str] = {}
        self._arrays: dict[object, list[NDArray[Any]]] = {}  # by shape and a sample of elements
        self._step_names: dict[OpCall, str] = {}
        self._pending: list[OpCall] = []  # named, but not yet listed as steps

    def _name_input(self, key: object, value: Any, field: str) -> str:
        if key not in self._input_names:
            name = self._input_names[key] = f"input{len(self._inputs)}"
            self._inputs[name] = arguments.tensor(value, field)
            self._sources.append(value)
        return self._input_names[key]

    def _first_identical(self, array: NDArray[Any]) -> NDArray[Any]:
        """Merge equal constants, such as each `a.T` of a loop, wherever they are in memory."""
        sample = array.flat[:: array.size // _SAMPLE_SIZE + 1].tobytes()
        candidates = self._arrays.setdefault((array.shape, sample), [])
        for each in candidates:
            if each is array or identical(each, array):
                return each
        candidates.append(array)
        return array

    def name(self, value: Any, field: str = "a tensor") -> str:
        if type(value) is TracedTensor:
            origin = value.origin
            if type(origin) is not OpCall:
                return self._name_input(id(value), origin, field)
            name = self._step_names.get(origin)
            if name is None:
                name = self._step_names[origin] = f"v{len(self._step_names)}"
                self._pending.append(origin)
            return name if len(origin.outputs) == 1 else f"{name}.{value.position}"
        if isinstance(value, RemoteTensor):
            return self._name_input(value.id, value, field)
        key = id(value), arguments.takes_dtype_from_call(value, field)
        return self._name_input(key, value, field)

    def name_tree(self, tree: Any, suffix: str = "") -> Any:
        """The tree with a name in place of each tensor."""
        return _map_tree(
            lambda leaf: _Name(self.name(snapshot(leaf)) + suffix) if _is_tensor(leaf) else leaf,
            tree,
        )

    def _steps(self) -> list[dict[str, Any]]:
        """The steps that the named tensors need, in the order that they were traced."""
        steps = {}
        while self._pending:
            op_call = self._pending.pop()
            inputs: dict[str, str | float] = {}
            for field, value in op_call.tensors.items():
                if type(value) is TracedTensor:
                    inputs[field] = self.name(value, field)
                elif type(value) is float:
                    inputs[field] = value
                elif isinstance(value, np.ndarray):
                    inputs[field] = self.name(self._first_identical(value), field)
                elif value is not None:
                    inputs[field] = self.name(value, field)
            name = self._step_names[op_call]
            step: dict[str, Any] = {"op": op_call.op, "inputs": inputs, "out": name}
            if len(op_call.outputs) > 1:
                step["out"] = [f"{name}.{k}" for k in range(len(op_call.outputs))]
            if op_call.attributes:
                step["attrs"] = arguments.attributes(op_call.attributes)
            steps[op_call.order] = step
        return [steps[order] for order in sorted(steps)]

    def call(self, client: Any, wanted: Any, keep: bool = False, **fields: Any) -> Call[Any]:
        """The call whose result is `wanted`, a tree from `name_tree`, with values for its names."""
        steps = self._steps()
        names: list[Any] = []
        _map_tree(names.append, wanted)
        document = {
            "inputs": self._inputs,
            "steps": steps,
            "keep" if keep else "fetch": [name for name in names if type(name) is _Name],
            **fields,
        }

        def finish(reply: Any) -> Any:
            outputs = {name: result(client, each) for name, each in reply["outputs"].items()}
            return _map_tree(lambda leaf: outputs[leaf] if type(leaf) is _Name else leaf, wanted)

        headers = session_headers(client, self._sources, makes=keep)
        return Call(
            "POST", "/v1/run", finish, msgpack_format.encode(document), headers, self._sources
        )


def _trace(
    f: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, Any]:
    """Run f on traced arguments. Gives those arguments and its result. Keywords are not traced."""
    traced = _map_tree(
        lambda leaf: TracedTensor(snapshot(leaf)) if _is_tensor(leaf) else leaf, tuple(args)
    )
    outer = TRACING.get()
    try:
        TRACING.set(True)  # inside the try, or a Ctrl-C just here would leave it set
        return traced, f(*traced, **kwargs)
    finally:
        TRACING.set(outer)


def compute(client: Any, tree: Any, keep: bool) -> Call[Any]:
    """The call that computes each tensor in `tree`."""
    builder = _ProgramBuilder()
    return builder.call(client, builder.name_tree(tree), keep)


def function(
    client: Any, f: Callable[..., Any], keep: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Call[Any]:
    return compute(client, _trace(f, args, kwargs)[1], keep)


def value_and_grad(
    client: Any,
    f: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Call[Any]:
    numbers = [argnums] if isinstance(argnums, int) else argnums
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise InvalidArgumentError(
            f"argnums is {argnums}, but there are {len(args)} arguments", "argnums"
        )
    traced, value = _trace(f, args, kwargs)
    if has_aux and not (isinstance(value, tuple | list) and len(value) == 2):
        raise InvalidArgumentError("with has_aux, the function must return (loss, aux)", "has_aux")
    loss = value[0] if has_aux else value
    if _is_branch(loss) or not _is_tensor(loss):
        detail = f"the function returned {brief(loss)}; it must return a 0-d tensor, or use has_aux"
        raise InvalidArgumentError(detail, "loss")
    builder = _ProgramBuilder()
    chosen = traced[argnums] if isinstance(argnums, int) else tuple(traced[k] for k in numbers)
    wanted = (
        builder.name_tree(tuple(value) if has_aux else value),
        builder.name_tree(chosen, "@GRAD"),
    )
    return builder.call(client, wanted, loss=builder.name(loss))
