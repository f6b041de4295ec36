"""The async client."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NoReturn, Self, TypeVar

import httpx
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._core.errors import InvalidArgumentError
from .._core.tensors import TensorSpec
from .._http.async_transport import AsyncDirectTransport
from .._http.call import Call
from .._http.deletions import delete
from .._http.httpx_transports import AsyncHttpxTransport
from .._http.senders import AsyncSender
from . import calls, mapping, programs
from .base_client import BaseClient
from .remote_tensor import RemoteTensor
from .snapshots import snapshot
from .tracing import OpCall, evaluate, should_trace

T = TypeVar("T")


async def _raise(error: Exception) -> NoReturn:
    raise error


class AsyncClient(
    BaseClient[AsyncSender, httpx.AsyncBaseTransport, Coroutine[Any, Any, NDArray[Any]]]
):
    """`Client` for asyncio, with the same arguments and methods.

    A method copies its arrays when it is called, so they may be changed before it is awaited.
    """

    _is_async = True

    def _new_sender(self) -> AsyncSender:
        transport: AsyncDirectTransport | AsyncHttpxTransport
        if self._transport is None and not self._proxy:
            transport = AsyncDirectTransport(self._tls, self._timeout)
        else:
            inner = self._transport or httpx.AsyncHTTPTransport(**self._httpx_options)
            transport = AsyncHttpxTransport(inner, self._timeout)
        connect = self._own_transport() if self._transport is None else None
        return self._sender_over(AsyncSender, transport, connect=connect)

    async def _send(self, call: Call[T]) -> T:
        return await self._sender.send(call)

    def _prepare(self, build: Callable[[], Call[T]]) -> Coroutine[Any, Any, T]:
        """Build a call now, and send it when it is awaited. An error is also raised only then."""
        try:
            return self._send(build())
        except Exception as error:
            return _raise(error)

    def _apply(self, op_call: OpCall) -> Any:
        if should_trace(op_call):
            return evaluate(op_call)
        if op_call.in_place:
            return self._overwrite(op_call, op_call.snapshot())
        return self._prepare(lambda: calls.apply(self, op_call.snapshot(skip=op_call.shape_only)))

    async def _overwrite(self, original: OpCall, copied: OpCall) -> Any:
        target = calls.in_place_target(original)
        return calls.overwrite(target, await self._send(calls.apply(self, copied)))

    def _evaluate(self, traced: Any) -> Any:
        return self._compute(traced) if isinstance(traced, tuple) else traced

    async def _compute(self, traced: Any) -> Any:
        return await self._send(programs.compute(self, traced, keep=True))

    def _fetch(self, tensor: RemoteTensor) -> Coroutine[Any, Any, NDArray[Any]]:
        return self._send(calls.fetch(snapshot(tensor)))

    def _delete(self, tensor: RemoteTensor) -> Coroutine[Any, Any, None]:
        return self._send(delete(self.session, tensor.id))

    def put(self, x: ArrayLike) -> Coroutine[Any, Any, RemoteTensor]:
        """Send a tensor once, to stay on the server. Expressions on it run when awaited."""
        return self._prepare(lambda: calls.put(self, snapshot(x)))

    async def tensors(self) -> list[RemoteTensor]:
        """As `Client.tensors`."""
        listing = calls.Listing(self)
        while listing.next_call:
            try:
                await self._send(listing.next_call)
            except InvalidArgumentError as error:
                listing.refused(error)
        return listing.tensors

    async def map(
        self,
        op: str,
        arrays: mapping.Inputs,
        *,
        concurrency: int = mapping.CONCURRENCY,
        progress: bool = False,
        **attributes: Any,
    ) -> list[Any]:
        """As `Client.map`, but an error cancels the calls in flight."""
        catalogue = [] if mapping.has_method(op) else await self.ops()
        call = mapping.caller(self, op, attributes, catalogue)
        return await mapping.in_tasks(call, arrays, concurrency, progress)

    def infer_shape(
        self, op: str, shape: Sequence[int], dtype: DTypeLike = "float64", /, **attributes: Any
    ) -> Coroutine[Any, Any, TensorSpec]:
        """The shape and dtype that `op` would give, without computing. -1 is an unknown size."""
        return self._prepare(lambda: calls.infer_shape(op, shape, dtype, attributes))

    async def ops(self) -> list[dict[str, Any]]:
        """The server's catalogue: each op's inputs, attributes, dtypes, formula and an example."""
        return await self._send(calls.OPS)

    async def info(self) -> dict[str, Any]:
        """The server's version, device and limits."""
        return await self._send(calls.INFO)

    async def aclose(self) -> None:
        """As `Client.close`."""
        if sender := self._sender_to_close():
            await sender.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
