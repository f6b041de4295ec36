"""The call for each route. There is no I/O here, so both clients share it."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import numpy as np
from numpy.typing import NDArray

from .._core.dtypes import DTYPES
from .._core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from .._core.tensors import LoDTensor, Tensor, TensorSpec, as_array
from .._http.call import Call
from .._wire import msgpack_format
from . import arguments
from .arguments import OpCall

_PAGE_SIZE = 10_000  # the most that the server gives
_MOST_HELD_PER_BYTE = 8  # of a reply, by a result that is a view of it
_VALUE_AND_GRAD = "_value_and_grad"


@dataclass(eq=False)
class KeptTensor:
    """A tensor that stays on a server."""

    client: Any
    session: str  # by which a gateway finds the replica that has it
    id: str
    spec: TensorSpec

    def own(self) -> None:
        """Have the client renew the tensor while this object lives, and free it afterwards."""
        self.client._sender.deletions.watch(self, self.session, self.id)

    @property
    def reference(self) -> dict[str, str]:
        """What stands for it in a request."""
        return {"id": self.id}


@dataclass(eq=False)
class SavedVersion(KeptTensor):
    """Saved data in place of a kept copy. It has no id, and is refused once its name changes."""

    name: str
    modified: str

    @property
    def reference(self) -> dict[str, str]:
        return {"name": self.name, "modified": self.modified}


def session_headers(session: str, *, keeps: bool = False) -> dict[str, str]:
    """For a call that uses kept tensors or `keeps` new ones, which must reach their replica."""
    headers = {"x-session-id": session}
    return headers | {"idempotency-key": os.urandom(12).hex()} if keeps else headers


def read_spec(value: dict[str, Any]) -> TensorSpec:
    """A server writes a tensor in one way only, so this needs none of `read_tensor`'s leniency."""
    return TensorSpec(DTYPES[value["dtype"]], value["shape"], value.get("lod", ()))


def read_kept(client: Any, session: str, value: dict[str, Any]) -> KeptTensor:
    """A tensor that a call has kept, which the client now owns."""
    kept = KeptTensor(client, session, value["id"], read_spec(value))
    kept.own()
    return kept


def read_array(value: dict[str, Any]) -> NDArray[Any]:
    """A view of the reply, unless it is so small a part that it should not keep the rest alive."""
    data = value["data"]
    array = np.frombuffer(data, DTYPES[value["dtype"]]).reshape(value["shape"])
    # A `behaved` array is aligned and writable.
    if not array.flags.behaved or _MOST_HELD_PER_BYTE * len(data) < len(data.obj):
        array = array.copy()
    return LoDTensor(array, value["lod"]) if "lod" in value else array


def check_replaces(target: Any, new: Any) -> None:
    """Refuse an in-place method's result unless it has the shape and dtype of its x."""
    if new.shape != target.shape:
        detail = f"the result has shape {new.shape}, so it cannot replace x of {target.shape}"
        raise InvalidShapeError(detail, "x")
    if new.dtype.name != target.dtype.name:
        detail = f"the result is {new.dtype}, so it cannot replace x of {target.dtype}"
        raise InvalidDTypeError(detail, "x")


@functools.lru_cache(256)
def _op_path(op: str, route: str = "") -> str:
    """Without a `route`, the op's name gives it: `exp_grad` is at exp/grad.

    `exp_hessian` may be an op of the operator's, so the server is left to tell.
    """
    if not route:
        forward, _, suffix = op.rpartition("_")
        is_route = suffix in ("grad", "jvp") and not op.endswith(_VALUE_AND_GRAD)
        op, route = (forward, suffix) if is_route else (op, "forward")
    return f"/v1/ops/{quote(op, safe='')}/{route}"


def arranged(op: str, results: dict[str, Any]) -> Any:
    """An unknown op's results as its function gave them, or its gradients in order."""
    if op.endswith(_VALUE_AND_GRAD):
        return results
    if len(results) == 1 and (op.endswith("_grad") or results.keys() <= {"out", "out_tangent"}):
        return next(iter(results.values()))
    return tuple(results.values()) if op.endswith("_grad") else results


def _tensors_of(reply: dict[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in reply.items() if isinstance(x, dict) and "dtype" in x}


def apply(op_call: OpCall, arrange: Callable[..., Any] = arranged) -> Call[Any]:
    """If the call names no outputs, `arrange` is given the op's name and all that it replied."""
    target = op_call.target
    if target is not None and not (isinstance(target, np.ndarray) and target.flags.writeable):
        detail = f"{op_call.op}_ overwrites x, which must be a writable ndarray"
        raise InvalidArgumentError(detail, "x")

    def finish(reply: Any) -> Any:
        if not op_call.outputs:
            return arrange(op_call.op, {k: read_array(x) for k, x in _tensors_of(reply).items()})
        results = tuple(read_array(reply[name]) for name in op_call.outputs)
        if target is None:
            return results if len(results) > 1 else results[0]
        check_replaces(target, results[0])
        target[...] = results[0]
        return target

    body = msgpack_format.encode(arguments.fields(op_call))
    return Call("POST", _op_path(op_call.op), finish, body)


def infer_shapes(op_call: OpCall) -> Call[dict[str, TensorSpec]]:
    def finish(reply: Any) -> dict[str, TensorSpec]:
        return {k: read_spec(x) for k, x in _tensors_of(reply).items()}

    body = msgpack_format.encode(arguments.fields(op_call))
    return Call("POST", _op_path(op_call.op, "shape"), finish, body)


def infer_shape(op: str, shape: Any, dtype: Any, given: dict[str, Any]) -> Call[TensorSpec]:
    others = {name: spec for name, spec in given.items() if isinstance(spec, TensorSpec)}
    attributes = {name: value for name, value in given.items() if name not in others}
    call = infer_shapes(OpCall(op, {"x": TensorSpec(dtype, shape), **others}, attributes))
    return Call("POST", call.path, lambda reply: next(iter(call.finish(reply).values())), call.body)


def describe(op: str) -> Call[dict[str, Any]]:
    return Call("GET", f"/v1/ops/{quote(op, safe='')}", with_lists)


def to_tensor(x: Any) -> Tensor:
    """A caller's array as it is sent. It is copied only if its layout must change."""
    tensor: Tensor = arguments.tensor(x if isinstance(x, LoDTensor) else as_array(x, "x"), "x")
    return tensor


def put(client: Any, tensor: Tensor | dict[str, str]) -> Call[KeptTensor]:
    """Keep a tensor that is sent, or a copy of one that a reference names."""
    body, headers = msgpack_format.encode(tensor), session_headers(client.session, keeps=True)
    finish = functools.partial(read_kept, client, client.session)
    return Call("POST", "/v1/tensors", finish, body, headers)


def fetch(kept: KeptTensor) -> Call[NDArray[Any]]:
    path = f"/v1/tensors/{quote(kept.id, safe='')}"
    return Call("GET", path, read_array, (), session_headers(kept.session), kept, urgent=True)


def list_page(client: Any, after: str | None) -> Call[tuple[list[KeptTensor], str | None]]:
    """Gives kept tensors, which the client does not own, and the next page's cursor if any."""

    def finish(reply: Any) -> tuple[list[KeptTensor], str | None]:
        page = (KeptTensor(client, client.session, x["id"], read_spec(x)) for x in reply["tensors"])
        return list(page), reply["next"]

    query = urlencode({"limit": _PAGE_SIZE} | ({"after": after} if after else {}))
    return Call("GET", f"/v1/tensors?{query}", finish, (), session_headers(client.session))


def with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_lists(item) for key, item in value.items()}
    return [with_lists(item) for item in value] if isinstance(value, tuple) else value


OPS: Call[list[dict[str, Any]]] = Call("GET", "/v1/ops", lambda reply: with_lists(reply["ops"]))
INFO: Call[dict[str, Any]] = Call("GET", "/v1/info", with_lists)
