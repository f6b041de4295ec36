"""Symbolic tensors, whose values are not in this process, and the recording of ops on them."""

from __future__ import annotations

import contextvars
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import Any, NoReturn

import numpy as np

from .._core.errors import InvalidArgumentError, InvalidShapeError, TracingError
from .._core.tensors import is_bare
from .indexing import index_steps
from .snapshots import snapshot, snapshot_tree

# True while a traced function runs.
TRACING = contextvars.ContextVar("gradwire.tracing", default=False)
_clock = count()
# NumPy turns `array + tensor` and the other operators into calls of these ufuncs.
_OPS_OF_UFUNCS: dict[np.ufunc, str] = {
    np.add: "add",
    np.subtract: "subtract",
    np.multiply: "multiply",
    np.divide: "divide",
    np.power: "pow",
    np.matmul: "matmul",
}


@dataclass(eq=False, slots=True)
class OpCall:
    """An op and its arguments. A tensor that is None is left out."""

    op: str
    tensors: Mapping[str, Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ("out",)  # none if only the server knows them
    shape_only: Sequence[str] = ()  # the tensors whose data the op does not read
    in_place: bool = False
    order: int = 0  # set by `trace`, and larger for a later call

    def snapshot(self, skip: Sequence[str] = ()) -> OpCall:
        """A copy that later changes to the arguments do not affect, except to those in `skip`."""
        tensors = {k: v if k in skip else snapshot(v) for k, v in self.tensors.items()}
        attributes = {k: snapshot_tree(v) for k, v in self.attributes.items()}
        return OpCall(self.op, tensors, attributes, self.outputs, self.shape_only, self.in_place)


def _operator(op: str, *, swap: bool = False) -> Callable[[SymbolicTensor, Any], Any]:
    def method(self: SymbolicTensor, other: Any) -> Any:
        return evaluate(
            OpCall(op, {"x": other, "y": self} if swap else {"x": self, "y": other}, {})
        )

    return method


class _HiddenFromInstances:
    """A method that is None when it is looked up on an instance."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Any:
        return self._method if instance is None else None


class SymbolicTensor:
    """The operators and indexing that remote and traced tensors share."""

    client: Any  # runs ops on this tensor outside a traced function; None if there is no client
    shape: tuple[int, ...]

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swap=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swap=True)

    def __neg__(self) -> Any:
        return evaluate(OpCall("negative", {"x": self}, {}))

    @abstractmethod
    def _raise_no_values(self) -> NoReturn:
        """Raise the TracingError that says why the values cannot be used here."""

    def _require_values(self) -> None:
        self._raise_no_values()

    def _snapshot(self) -> SymbolicTensor:
        return self

    def _compare(self, other: object) -> NoReturn:
        self._raise_no_values()

    __lt__ = __le__ = __gt__ = __ge__ = __contains__ = _compare
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        if is_bare(other) or hasattr(other, "__array__"):
            self._raise_no_values()
        return NotImplemented

    # Ufuncs look this up on the class. Masked arrays look on the instance, and call our reflected
    # operators only if they find None.
    @_HiddenFromInstances
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc not in _OPS_OF_UFUNCS or method != "__call__" or options:
            self._raise_no_values()
        return evaluate(OpCall(_OPS_OF_UFUNCS[ufunc], dict(zip("xy", inputs, strict=True)), {}))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Run NumPy's own function. Two of them would swallow a TracingError, so raise it first."""
        if function in (np.array_equal, np.array_equiv):
            self._require_values()
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)

    @property
    def T(self) -> Any:
        return evaluate(OpCall("transpose", {"x": self}, {}))

    def __getitem__(self, index: Any) -> Any:
        result = self
        for op, tensors, attributes in index_steps(
            index, getattr(self, "shape", None), SymbolicTensor
        ):
            result = trace(OpCall(op, {"x": result, **tensors}, attributes))
        return result if result is self or TRACING.get() else _run(result)

    def __len__(self) -> int:
        if not self.shape:
            raise InvalidShapeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))


class TracedTensor(SymbolicTensor):
    """An argument of a traced function, or the result of an op that has not run yet."""

    def __init__(self, origin: Any, position: int = 0, client: Any = None) -> None:
        self.origin = origin  # the argument's value, or the OpCall
        self.position = position  # among the op's outputs
        self.client = client

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "dtype", "ndim"):
            raise AttributeError(f"a traced value has no {name}; use the functions of gradwire.ops")
        if isinstance(self.origin, OpCall):
            raise AttributeError(f"only the server knows the {name} of a computed value")
        known = self.origin if hasattr(self.origin, "dtype") else np.asarray(self.origin, float)
        return getattr(known, name)

    def _raise_no_values(self, *_: Any, **__: Any) -> NoReturn:
        raise TracingError(
            "a traced value has no numbers yet: the function runs once, here, only to record its "
            "ops, so it cannot branch on a tensor, compare it or hand it to NumPy. Use "
            "gradwire.ops (maximum in place of an if), or decide outside the function"
        )

    __bool__ = __float__ = __int__ = __index__ = __array__ = _raise_no_values

    def __await__(self) -> Generator[Any, None, Any]:
        """Run an expression on an AsyncClient's tensors, as one program."""
        if self.client is None:
            self._raise_no_values()
        return self.client._compute(self).__await__()  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<traced {self.origin.op if isinstance(self.origin, OpCall) else 'argument'}>"


def trace(op_call: OpCall) -> Any:
    """Record an op, and give a TracedTensor, or a tuple of them if it has several outputs."""
    if op_call.in_place:
        raise TracingError(f"a traced value cannot be changed in place; use {op_call.op}")
    client, may_change = None, bool(op_call.attributes)
    for value in op_call.tensors.values():
        if type(value) is TracedTensor:
            client = client or value.client
        elif type(value) not in (float, int):
            may_change = True
            if isinstance(value, SymbolicTensor):
                client = client or value.client
    if may_change and (TRACING.get() or (client and client._is_async)):
        op_call = op_call.snapshot()
    op_call.order = next(_clock)
    if len(op_call.outputs) == 1:
        return TracedTensor(op_call, 0, client)
    return tuple(map(TracedTensor, repeat(op_call), range(len(op_call.outputs)), repeat(client)))


def _run(traced: Any) -> Any:
    client = (traced[0] if isinstance(traced, tuple) else traced).client
    if client is None:
        raise InvalidArgumentError(
            "gradwire.ops needs a RemoteTensor, or a function given to `function` or "
            "`value_and_grad`. For arrays, call the client's method"
        )
    return client._evaluate(traced)


def lazy_kind(op_call: OpCall) -> Any:
    """The class Array, if any of the tensors is one. It records ops in its own way."""
    for each in op_call.tensors.values():
        if hasattr(type(each), "_record"):
            return type(each)
    return None


def evaluate(op_call: OpCall) -> Any:
    """Record an op. Outside a traced function, its tensors' client then runs it."""
    if lazy := lazy_kind(op_call):
        return lazy._record(op_call)
    traced = trace(op_call)
    return traced if TRACING.get() else _run(traced)


def should_trace(op_call: OpCall) -> bool:
    """Whether a client's method should record its op, as gradwire.ops does, and not send it."""
    kinds = set(map(type, op_call.tensors.values()))
    return (
        TracedTensor in kinds
        or bool(lazy_kind(op_call))
        or (TRACING.get() and any(issubclass(kind, SymbolicTensor) for kind in kinds))
    )
