"""Tensors whose values are not in this process, and the operators on them."""

from __future__ import annotations

import contextvars
import itertools
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from .._core.errors import InvalidArgumentError, InvalidShapeError, TracingError
from .._core.tensors import is_bare
from .indexing import index_steps
from .snapshots import snapshot, snapshot_tree

TRACING = contextvars.ContextVar("gradwire.tracing", default=False)
_numbers = itertools.count()
# What NumPy calls for `array + tensor` and the other operators.
_OPS_OF_UFUNCS: dict[np.ufunc, str] = {
    np.add: "add",
    np.subtract: "subtract",
    np.multiply: "multiply",
    np.divide: "divide",
    np.power: "pow",
    np.matmul: "matmul",
}


@dataclass(frozen=True, eq=False)
class Application:
    """An op and its arguments. A tensor that is None is left out."""

    op: str
    tensors: Mapping[str, Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    shape_only: Sequence[str] = ()
    in_place: bool = False
    outputs: int = 1

    def snapshot(self, but: Sequence[str] = ()) -> Application:
        """With its arguments as they are now, except for the tensors named in `but`."""
        tensors = {k: v if k in but else snapshot(v) for k, v in self.tensors.items()}
        return replace(self, tensors=tensors, attributes=snapshot_tree(self.attributes))


def _operator(op: str, *, swap: bool = False) -> Callable[[Symbolic, Any], Any]:
    def method(self: Symbolic, other: Any) -> Any:
        return evaluate(
            Application(op, {"x": other, "y": self} if swap else {"x": self, "y": other})
        )

    return method


class Symbolic:
    client: Any  # what computes on this tensor outside a traced function, if anything does
    shape: tuple[int, ...]

    def __init__(self, client: Any) -> None:
        self.client = client
        # Ufuncs look this up on the class. Masked arrays look here, and on None call our __radd__.
        vars(self)["__array_ufunc__"] = None

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swap=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swap=True)

    def __neg__(self) -> Any:
        return evaluate(Application("negative", {"x": self}))

    @abstractmethod
    def _refuse(self) -> NoReturn:
        """Raise the TracingError that says why the values cannot be used here."""

    def _require_values(self) -> None:
        self._refuse()

    def _snapshot(self) -> Symbolic:
        return self

    def _compare(self, other: object) -> NoReturn:
        self._refuse()

    __lt__ = __le__ = __gt__ = __ge__ = __contains__ = _compare
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        if is_bare(other) or hasattr(other, "__array__"):
            self._refuse()
        return NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc not in _OPS_OF_UFUNCS or method != "__call__" or options:
            self._refuse()
        return evaluate(Application(_OPS_OF_UFUNCS[ufunc], dict(zip("xy", inputs, strict=True))))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy's functions run as they would without this, but for two that hide any error."""
        if function in (np.array_equal, np.array_equiv):
            self._require_values()
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)

    @property
    def T(self) -> Any:
        return evaluate(Application("transpose", {"x": self}))

    def __getitem__(self, index: Any) -> Any:
        result = self
        for op, tensors, attributes in index_steps(index, getattr(self, "shape", None), Symbolic):
            (result,) = trace(Application(op, {"x": result, **tensors}, attributes))
        return result if result is self else _settle(result)

    def __len__(self) -> int:
        if not self.shape:
            raise InvalidShapeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))


class Traced(Symbolic):
    """An argument of a traced function, or the result of an op that has not run yet."""

    def __init__(self, origin: Any, position: int = 0, client: Any = None) -> None:
        super().__init__(client)
        self.origin, self.position = origin, position
        self.number = next(_numbers)

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "dtype", "ndim"):
            raise AttributeError(f"a traced value has no {name}; use the functions of gradwire.ops")
        if isinstance(self.origin, Application):
            raise AttributeError(f"only the server knows the {name} of a computed value")
        known = self.origin if hasattr(self.origin, "dtype") else np.asarray(self.origin, float)
        return getattr(known, name)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TracingError(
            "a traced value has no numbers yet: the function runs once, here, only to record its "
            "ops, so it cannot branch on a tensor, compare it or hand it to NumPy. Use "
            "gradwire.ops (maximum in place of an if), or decide outside the function"
        )

    __bool__ = __float__ = __int__ = __index__ = __array__ = _refuse

    def __await__(self) -> Generator[Any, None, Any]:
        """An expression on an AsyncClient's tensors runs as one program when it is awaited."""
        if self.client is None:
            self._refuse()
        return self.client._materialise(self).__await__()  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<traced {self.origin.op if isinstance(self.origin, Application) else 'argument'}>"


def trace(application: Application) -> list[Traced]:
    if application.in_place:
        raise TracingError(f"a traced value cannot be changed in place; use {application.op}")
    tensors = application.tensors.values()
    client = next((t.client for t in tensors if isinstance(t, Symbolic) and t.client), None)
    if TRACING.get() or (client and client._runs_when_awaited):
        application = application.snapshot()
    return [Traced(application, position, client) for position in range(application.outputs)]


def _settle(result: Any) -> Any:
    client = (result[0] if isinstance(result, tuple) else result).client
    if TRACING.get():
        return result
    if client is None:
        detail = "gradwire.ops needs a RemoteTensor, or a function given to `function` or"
        raise InvalidArgumentError(
            f"{detail} `value_and_grad`. For arrays, call the client's method"
        )
    return client._settle(result)


def evaluate(application: Application) -> Any:
    """Record an op. Outside a traced function, its tensors' client then runs it."""
    results = trace(application)
    return _settle(results[0] if len(results) == 1 else tuple(results))
