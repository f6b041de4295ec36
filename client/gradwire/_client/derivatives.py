"""An op's first and second derivatives as functions on arrays, for the framework bridges.

A derivative is a path of modes. "jvp" takes the arguments so far and a tangent for each, and gives
the results' tangents. "vjp" takes them and a gradient for each result, and gives their gradients.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from .._array.tracing import Application
from .._core.errors import InvalidArgumentError
from .._http.call import Call
from .._wire import msgpack_format
from . import arguments
from .calls import result
from .sync_client import Client

_FIRST_ORDER = {"vjp": ("grad", "out_grad"), "jvp": ("jvp", "x_tangent")}


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


@dataclass(frozen=True)
class Derivative:
    remote: Client
    op: str
    attributes: tuple[tuple[str, Any], ...]
    path: tuple[str, ...] = ()

    @classmethod
    def of(cls, remote: Client, application: Application) -> "Derivative":
        plain = arguments.attributes(application.attributes)
        return cls(remote, application.op, tuple((k, _frozen(v)) for k, v in plain.items()))

    def then(self, mode: str) -> "Derivative":
        if len(self.path) == 2:
            raise InvalidArgumentError(f"{self.op} has derivatives to second order only")
        return replace(self, path=(*self.path, mode))

    @property
    def transposed(self) -> "Derivative":
        """The same linear map, from its results' side."""
        return replace(self, path=(*self.path[:-1], "jvp" if self.path[-1] == "vjp" else "vjp"))

    @property
    def primals(self) -> int:
        """How many arguments come before those that the last mode is linear in."""
        return max(len(self.path), 1)

    def __call__(self, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        attributes = dict(self.attributes)
        if not self.path:
            return [self.remote._apply(Application(self.op, {"x": arrays[0]}, attributes))]
        suffix, field = _FIRST_ORDER[self.path[0]]
        op = f"{self.op}_{suffix}"
        if len(self.path) == 1:
            return [
                self.remote._apply(Application(op, {"x": arrays[0], field: arrays[1]}, attributes))
            ]
        program: dict[str, Any] = {
            "inputs": {
                name: arguments.tensor(a, name) for name, a in zip("abcd", arrays, strict=False)
            },
            "steps": [
                {"op": op, "inputs": {"x": "a", field: "b"}, "attrs": attributes, "out": "y"}
            ],
        }
        if self.path[1] == "vjp":
            program |= {"out_grads": {"y": "c"}, "fetch": ["a@GRAD", "b@GRAD"]}
        else:
            program |= {"tangents": {"a": "c", "b": "d"}, "fetch": ["y@TANGENT"]}

        def finish(reply: Any) -> list[NDArray[Any]]:
            return [result(None, reply["outputs"][name]) for name in program["fetch"]]

        return self.remote._send(Call("POST", "/v1/run", finish, msgpack_format.encode(program)))
