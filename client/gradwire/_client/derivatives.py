"""An op's first and second derivatives as functions on arrays, for the framework bridges.

A derivative's `path` lists the modes applied to the op, in order. Given a function f:
- "jvp" takes f's arguments and a tangent for each, and gives the tangents of f's results.
- "vjp" takes f's arguments and a gradient for each result, and gives the arguments' gradients.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from .._core.errors import InvalidArgumentError
from .._http.call import Call
from .._wire import msgpack_format
from . import arguments
from .calls import result
from .sync_client import Client
from .tracing import OpCall

# For each mode: the suffix of the derived op's name, its second input and its output.
_FIRST_ORDER = {"vjp": ("grad", "out_grad", "x_grad"), "jvp": ("jvp", "x_tangent", "out_tangent")}


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


@dataclass(frozen=True)
class Derivative:
    remote: Client
    op: str
    attributes: tuple[tuple[str, Any], ...]
    path: tuple[str, ...] = ()

    @classmethod
    def of(cls, remote: Client, op_call: OpCall) -> "Derivative":
        plain = arguments.attributes(op_call.attributes)
        return cls(remote, op_call.op, tuple((k, _frozen(v)) for k, v in plain.items()))

    def then(self, mode: str) -> "Derivative":
        if len(self.path) == 2:
            raise InvalidArgumentError(f"{self.op} has derivatives to second order only")
        return replace(self, path=(*self.path, mode))

    @property
    def transposed(self) -> "Derivative":
        """The transpose of this linear map: the last mode swaps between "jvp" and "vjp"."""
        return replace(self, path=(*self.path[:-1], "jvp" if self.path[-1] == "vjp" else "vjp"))

    @property
    def primals(self) -> int:
        """The number of leading arguments that are not tangents or gradients of the last mode."""
        return max(len(self.path), 1)

    def __call__(self, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        attributes = dict(self.attributes)
        if not self.path:
            return [self.remote._apply(OpCall(self.op, {"x": arrays[0]}, attributes))]
        suffix, field, output = _FIRST_ORDER[self.path[0]]
        op = f"{self.op}_{suffix}"
        if len(self.path) == 1:
            tensors = {"x": arrays[0], field: arrays[1]}
            return [self.remote._apply(OpCall(op, tensors, attributes, (output,)))]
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
