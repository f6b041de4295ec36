"""Traced functions, as the programs of /v1/run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._array.snapshots import snapshot
from .._array.tracing import TRACING, Application, Symbolic, Traced
from .._core.errors import InvalidArgumentError, brief
from .._core.tensors import is_bare
from .._http.call import Call
from .._wire import msgpack_format
from . import arguments
from .calls import result, session_headers
from .remote_tensor import RemoteTensor


def _is_branch(tree: Any) -> bool:
    """A list of numbers is one tensor, but a list of tensors is a list."""
    if isinstance(tree, list):
        return bool(tree) and (
            isinstance(tree[0], Symbolic | _Name) or getattr(tree[0], "ndim", 0) > 0
        )
    return isinstance(tree, tuple | dict)


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    if not _is_branch(tree):
        return function(tree)
    if isinstance(tree, dict):
        return {key: map_tree(function, branch) for key, branch in tree.items()}
    branches = [map_tree(function, branch) for branch in tree]
    return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)


def _is_tensor(value: Any) -> bool:
    return not isinstance(value, bool) and (is_bare(value) or hasattr(value, "__array__"))


class _Name(str):
    """Stands for a tensor among the results, which may also hold plain strings."""


class _Builder:
    """Names the values that the results need, and writes their steps."""

    def __init__(self) -> None:
        self.inputs: dict[str, Any] = {}
        self._sources: list[Any] = []
        self._input_names: dict[object, str] = {}
        self._steps: dict[Application, tuple[int, dict[str, Any]]] = {}
        self._pending: list[Traced] = []

    def _input(self, key: object, value: Any, field: str) -> str:
        if key not in self._input_names:
            name = self._input_names[key] = f"input{len(self.inputs)}"
            self.inputs[name] = arguments.tensor(value, field)
            self._sources.append(value)
        return self._input_names[key]

    def name(self, value: Any, field: str = "a tensor") -> str:
        if isinstance(value, RemoteTensor):
            return self._input(value.id, value, field)
        if not isinstance(value, Traced):
            key = id(value), arguments.takes_dtype_from_call(value, field)
            return self._input(key, value, field)
        if not isinstance(value.origin, Application):
            return self._input(value.number, value.origin, field)
        self._pending.append(value)
        return f"v{value.number}"

    def _add_step(self, value: Traced) -> None:
        application, first = value.origin, value.number - value.position
        inputs = {
            field: each if type(each) is float else self.name(each, field)
            for field, each in application.tensors.items()
            if each is not None
        }
        names = [f"v{first + k}" for k in range(application.outputs)]
        step = {"op": application.op, "inputs": inputs, "out": names if names[1:] else names[0]}
        if application.attributes:
            step["attrs"] = arguments.attributes(application.attributes)
        self._steps[application] = first, step

    def call(self, client: Any, wanted: Any, keep: bool = False, **fields: Any) -> Call[Any]:
        """`wanted` is a tree that `names` gave."""
        while self._pending:
            if (value := self._pending.pop()).origin not in self._steps:
                self._add_step(value)
        names: list[Any] = []
        map_tree(names.append, wanted)
        document = {
            "inputs": self.inputs,
            "steps": [step for _, step in sorted(self._steps.values(), key=lambda pair: pair[0])],
            "keep" if keep else "fetch": [name for name in names if type(name) is _Name],
            **fields,
        }

        def finish(reply: Any) -> Any:
            outputs = {name: result(client, each) for name, each in reply["outputs"].items()}
            return map_tree(lambda leaf: outputs[leaf] if type(leaf) is _Name else leaf, wanted)

        headers = session_headers(client, self._sources, makes=keep)
        return Call(
            "POST", "/v1/run", finish, msgpack_format.encode(document), headers, self._sources
        )

    def names(self, tree: Any, suffix: str = "") -> Any:
        """The tree with a name in place of each tensor."""
        return map_tree(
            lambda leaf: _Name(self.name(snapshot(leaf)) + suffix) if _is_tensor(leaf) else leaf,
            tree,
        )


def _trace(
    f: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, Any]:
    """The positional arguments as f saw them, and what it gave. Keywords are passed as they are."""
    traced = map_tree(
        lambda leaf: Traced(snapshot(leaf)) if _is_tensor(leaf) else leaf, tuple(args)
    )
    outer = TRACING.get()
    try:
        TRACING.set(True)  # inside the try, or a Ctrl-C just here would leave it set
        return traced, f(*traced, **kwargs)
    finally:
        TRACING.set(outer)


def materialise(client: Any, tree: Any, keep: bool) -> Call[Any]:
    builder = _Builder()
    return builder.call(client, builder.names(tree), keep)


def function(
    client: Any, f: Callable[..., Any], keep: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Call[Any]:
    return materialise(client, _trace(f, args, kwargs)[1], keep)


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
    builder = _Builder()
    chosen = traced[argnums] if isinstance(argnums, int) else tuple(traced[k] for k in numbers)
    wanted = builder.names(tuple(value) if has_aux else value), builder.names(chosen, "@GRAD")
    return builder.call(client, wanted, loss=builder.name(loss))
