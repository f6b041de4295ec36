"""The call for each route. There is no I/O here, so both clients share it."""

import functools
import secrets
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote, urlencode

import numpy as np
from numpy.typing import NDArray

from .._core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from .._core.tensors import LoDTensor, Tensor, TensorSpec, as_array
from .._http.call import Call
from .._wire import msgpack_format
from .._wire.tensors import FIELDS, read_tensor
from . import arguments
from .remote_tensor import RemoteTensor
from .tracing import OpCall

_PAGE_SIZE = 10_000  # the most that the server gives


def session_headers(
    client: Any, tensors: Iterable[Any] = (), *, makes: bool = False
) -> dict[str, str]:
    """Headers that route a call to the server with its kept tensors, if it uses or makes any."""
    used = next((each for each in tensors if isinstance(each, RemoteTensor)), None)
    if used is None and not makes:
        return {}
    headers = {"x-session-id": (client if used is None else used.client).session}
    return headers | {"idempotency-key": secrets.token_urlsafe(12)} if makes else headers


def _read(value: dict[str, Any], *, unknown_sizes: bool = False) -> Tensor:
    known = {name: value[name] for name in FIELDS if name in value}
    return read_tensor(known, "the reply", unknown_sizes=unknown_sizes)


def _handle(client: Any, value: dict[str, Any]) -> RemoteTensor:
    return RemoteTensor(client, value["id"], _read(value).spec)


def result(client: Any, value: dict[str, Any]) -> Any:
    """A reply's tensor as an array, or as a handle that the client now owns."""
    if "id" in value:
        handle = _handle(client, value)
        handle._lease = client._sender.deletions.lease(handle.id)
        return handle
    tensor = _read(value)
    array = np.asarray(tensor.data)
    if not array.flags.behaved:  # aligned and writable
        array = array.copy()
    return LoDTensor(array, tensor.spec.lod) if tensor.spec.lod else array


def in_place_target(op_call: OpCall) -> Any:
    """The x that an in-place method will overwrite."""
    x = op_call.tensors["x"]
    if not (isinstance(x, RemoteTensor) or (isinstance(x, np.ndarray) and x.flags.writeable)):
        detail = f"{op_call.op}_ overwrites x, which must be a writable ndarray"
        raise InvalidArgumentError(detail, "x")
    return x


def overwrite(target: Any, new: Any) -> Any:
    """Write an in-place method's result into its array, or point its handle at the result."""
    if new.shape != target.shape:
        detail = f"the result has shape {new.shape}, so it cannot replace x of {target.shape}"
        raise InvalidShapeError(detail, "x")
    if new.dtype.name != target.dtype.name:
        detail = f"the result is {new.dtype}, so it cannot replace x of {target.dtype}"
        raise InvalidDTypeError(detail, "x")
    if isinstance(target, RemoteTensor):
        vars(target).update(vars(new))
    else:
        target[...] = new
    return target


@functools.lru_cache(256)
def _op_path(op: str, route: str = "") -> str:
    """Without a `route`, the op's name gives it: `exp_grad` is at exp/grad."""
    if not route:
        forward, _, suffix = op.rpartition("_")
        op, route = (forward, suffix) if suffix in ("grad", "jvp") else (op, "forward")
    return f"/v1/ops/{quote(op, safe='')}/{route}"


def arranged(op: str, results: dict[str, Any]) -> Any:
    """An unknown op's results as its function gave them, or its gradients in order."""
    if len(results) == 1 and (op.endswith("_grad") or results.keys() <= {"out", "out_tangent"}):
        return next(iter(results.values()))
    return tuple(results.values()) if op.endswith("_grad") else results


def _tensors_of(reply: dict[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in reply.items() if isinstance(x, dict) and "dtype" in x}


def apply(client: Any, op_call: OpCall, arrange: Callable[..., Any] = arranged) -> Call[Any]:
    """If the call names no outputs, `arrange` is given the op's name and all that it replied."""
    keep = any(isinstance(each, RemoteTensor) for each in op_call.tensors.values())
    headers = session_headers(client, op_call.tensors.values(), makes=keep)

    def finish(reply: Any) -> Any:
        if not op_call.outputs:
            return arrange(
                op_call.op, {k: result(client, x) for k, x in _tensors_of(reply).items()}
            )
        results = tuple(result(client, reply[name]) for name in op_call.outputs)
        return results if len(results) > 1 else results[0]

    body = msgpack_format.encode(arguments.fields(op_call))
    return Call("POST", _op_path(op_call.op) + "?keep=true" * keep, finish, body, headers, op_call)


def infer_shapes(op_call: OpCall) -> Call[dict[str, TensorSpec]]:
    def finish(reply: Any) -> dict[str, TensorSpec]:
        return {k: _read(x, unknown_sizes=True).spec for k, x in _tensors_of(reply).items()}

    body = msgpack_format.encode(arguments.fields(op_call))
    return Call("POST", _op_path(op_call.op, "shape"), finish, body)


def infer_shape(op: str, shape: Any, dtype: Any, given: dict[str, Any]) -> Call[TensorSpec]:
    others = {name: spec for name, spec in given.items() if isinstance(spec, TensorSpec)}
    attributes = {name: value for name, value in given.items() if name not in others}
    call = infer_shapes(OpCall(op, {"x": TensorSpec(dtype, shape), **others}, attributes))
    return Call("POST", call.path, lambda reply: next(iter(call.finish(reply).values())), call.body)


def describe(op: str) -> Call[dict[str, Any]]:
    return Call("GET", f"/v1/ops/{quote(op, safe='')}", _with_lists)


def put(client: Any, x: Any) -> Call[RemoteTensor]:
    document = arguments.tensor(x if isinstance(x, LoDTensor) else as_array(x, "x"), "x")
    body, headers = msgpack_format.encode(document), session_headers(client, makes=True)
    return Call("POST", "/v1/tensors", functools.partial(result, client), body, headers)


def fetch(tensor: RemoteTensor) -> Call[NDArray[Any]]:
    headers = session_headers(None, [tensor])
    path = f"/v1/tensors/{quote(tensor.id, safe='')}"
    return Call("GET", path, lambda reply: result(None, reply), (), headers, tensor)


class Listing:
    """The calls that list a client's tensors. Send `next_call` until it is None."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.tensors: list[RemoteTensor] = []
        self.next_call: Call[None] | None = self._call(limit=_PAGE_SIZE)

    def _call(self, **query: object) -> Call[None]:
        path = f"/v1/tensors?{urlencode(query)}".removesuffix("?")
        return Call("GET", path, self._add_page, (), {"x-session-id": self._client.session})

    def _add_page(self, reply: Any) -> None:
        self.tensors += [_handle(self._client, each) for each in reply["tensors"]]
        cursor = reply.get("next")
        self.next_call = None if cursor is None else self._call(limit=_PAGE_SIZE, after=cursor)

    def refused(self, error: InvalidArgumentError) -> None:
        """Ask for the whole list if the server is too old to know pages; else raise `error`."""
        if error.field != "limit" or self.next_call == self._call():
            raise error
        self.tensors, self.next_call = [], self._call()


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return [_with_lists(item) for item in value] if isinstance(value, tuple) else value


OPS: Call[list[dict[str, Any]]] = Call("GET", "/v1/ops", lambda reply: _with_lists(reply["ops"]))
INFO: Call[dict[str, Any]] = Call("GET", "/v1/info", _with_lists)
