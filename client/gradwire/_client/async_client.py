"""The async client."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NoReturn, Self, TypeVar

import httpx
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._array import saving
from .._array.array import Array, put_array
from .._array.evaluation import finish_async
from .._array.pieces import upload
from .._calls import routes, saved
from .._calls.arguments import OpCall
from .._core.tensors import TensorSpec
from .._http.call import Call
from .._http.senders import AsyncSender
from . import mapping
from .base_client import BaseClient
from .snapshots import snapshot, snapshot_call

T = TypeVar("T")


async def _raise(error: Exception) -> NoReturn:
    raise error


def _raising_later(start: Callable[[], Coroutine[Any, Any, T]]) -> Coroutine[Any, Any, T]:
    """Build a call now, to be sent when it is awaited. An error is also raised only then."""
    try:
        return start()
    except Exception as error:
        return _raise(error)


class AsyncClient(
    BaseClient[AsyncSender, httpx.AsyncBaseTransport, Coroutine[Any, Any, NDArray[Any]]]
):
    """`Client` for asyncio, with the same arguments and methods.

    A method copies its arrays when it is called, so they may be changed before it is awaited.
    """

    _is_async = True
    _sender_type = AsyncSender

    async def _send(self, call: Call[T]) -> T:
        return await self._sender.send(call)

    def _send_op(self, op_call: OpCall) -> Any:
        return _raising_later(lambda: self._send(routes.apply(snapshot_call(op_call))))

    def put(self, x: ArrayLike) -> Coroutine[Any, Any, Array]:
        """Send a tensor once, to stay on the server. Read its results with `await x.numpy()`."""

        async def send(copy: Any) -> Array:
            return Array._of_kept(await finish_async(self, upload(self, copy)))

        if isinstance(x, Array):
            return _raising_later(lambda: finish_async(self, put_array(self, x)))
        return _raising_later(lambda: send(snapshot(x)))

    async def tensors(self) -> list[Array]:
        """List this API key's kept tensors. Dropping one of these arrays frees nothing."""
        return await finish_async(self, self._listing())

    def save(self, name: str, x: ArrayLike) -> Coroutine[Any, Any, None]:
        """Write an array to the server's disk, in place of any that has this name.

        Only this API key can load it, unless the name starts with `shared/`.
        """
        return _raising_later(lambda: finish_async(self, saving.save(self, name, snapshot(x))))

    async def load(self, name: str) -> Array:
        """The array that is saved under this name now. No data is transferred."""
        return await finish_async(self, saving.load(self, name))

    async def saved(self) -> list[dict[str, Any]]:
        """List what this key can load: each `name`, `dtype`, `shape`, `modified` and `maker`."""
        return await self._send(saved.entries())

    async def remove(self, name: str) -> None:
        """Remove saved data. Arrays that were loaded from it keep their values."""
        await self._send(saved.remove(name))

    async def map(
        self,
        op: str,
        arrays: mapping.Inputs,
        *,
        concurrency: int = mapping.CONCURRENCY,
        progress: bool = False,
        **attributes: Any,
    ) -> list[Any]:
        """Apply the op named `op` to each of `arrays`, in order. A dict holds several tensors.

        At most `concurrency` calls run at once. An error cancels those in flight, and is raised.
        """
        catalogue = [] if mapping.has_method(op) else await self.ops()
        call = mapping.caller(self, op, attributes, catalogue)
        return await mapping.in_tasks(call, arrays, concurrency, progress)

    def infer_shape(
        self, op: str, shape: Sequence[int], dtype: DTypeLike = "float64", /, **attributes: Any
    ) -> Coroutine[Any, Any, TensorSpec]:
        """The shape and dtype that `op` would give, without computing. -1 is an unknown size."""
        return _raising_later(lambda: self._send(routes.infer_shape(op, shape, dtype, attributes)))

    async def ops(self) -> list[dict[str, Any]]:
        """The server's catalogue: each op's inputs, attributes, dtypes, formula and an example."""
        return await self._send(routes.OPS)

    async def info(self) -> dict[str, Any]:
        """The server's version, device and limits."""
        return await self._send(routes.INFO)

    async def aclose(self) -> None:
        """Free the tensors that this client has made in this process, and close its connections."""
        if sender := self._sender_to_close():
            await sender.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
