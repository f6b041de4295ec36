"""The sync client."""

import functools
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

import httpx
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _calls, _mapping, _programs
from ._calls import Call
from ._companion_gradients import AllMethods
from ._connection import Connection, is_deferred
from ._errors import GradwireError, TransientError
from ._exchange import Exchange, ReplyBody
from ._remote import RemoteTensor
from ._requests import Requests
from ._symbolic import Application, evaluate
from ._tensors import TensorSpec
from ._transport import DirectTransport

T = TypeVar("T")


def _free_in_background(client: "weakref.ref[Client]", signals: "queue.SimpleQueue[bool]") -> None:
    while signals.get() and (alive := client()):
        alive._free_dropped()
        del alive


class Client(Connection, AllMethods[NDArray[Any]]):
    """A connection to a gradwire server, which threads may share.

    Args:
        url: The server. Defaults to GRADWIRE_URL, then to http://127.0.0.1:8000.
        api_key: Defaults to GRADWIRE_API_KEY.
        ca_file: A PEM file of the authorities to trust for HTTPS. Defaults to GRADWIRE_CA_FILE.
        session: The `session` of another client, to reach its kept tensors behind a gateway.
        timeout: How many seconds the server may stay silent. None waits for ever.
        retries: How often to try again when the connection fails or the server is busy.
        transport: An httpx transport to send requests through.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        session: str | None = None,
        timeout: float | None = 300.0,
        retries: int = 5,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        signals: queue.SimpleQueue[bool] = queue.SimpleQueue()
        super().__init__(
            url, api_key, ca_file, session, timeout, retries, lambda: signals.put(True)
        )
        if transport is None and not self._proxied:
            transport = DirectTransport(self._tls)
        self._http = httpx.Client(**self._options, transport=transport)
        self._requests = Requests(self._http)
        self._freeing = threading.Lock()
        self._stop_freeing = weakref.finalize(self, signals.put, False)
        arguments = weakref.ref(self), signals
        threading.Thread(target=_free_in_background, args=arguments, daemon=True).start()

    def _exchange(self, call: Call[T], retries: int) -> T:
        exchange = Exchange(call, self._url, retries)
        while True:
            try:
                response = self._http.send(self._requests.build(call), stream=True)
                try:
                    body = ReplyBody(response, self._buffers)
                    body.read()
                finally:
                    response.close()
                return exchange.result(response, body.view)
            except (httpx.RequestError, TransientError) as error:
                time.sleep(exchange.delay(error))

    def _free_dropped(self) -> None:
        with self._freeing:
            for ids in self._keeper.batches():
                if not self._http.is_closed:
                    with suppress(GradwireError):  # they will expire instead
                        self._exchange(_calls.delete(self.session, ids), min(self._retries, 1))

    def _send(self, call: Call[T]) -> T:
        self._free_dropped()  # this call may need their room
        return self._exchange(call, self._retries)

    def _apply(self, application: Application) -> Any:
        if is_deferred(application):
            return evaluate(application)
        return self._send(_calls.apply(self, application))

    def _settle(self, traced: Any) -> Any:
        return self._send(_programs.materialise(self, traced, keep=True))

    def _fetch(self, tensor: RemoteTensor) -> NDArray[Any]:
        return self._send(_calls.fetch(tensor))

    def _delete(self, tensor: RemoteTensor) -> None:
        self._send(_calls.delete(self.session, tensor.id))

    def put(self, x: ArrayLike) -> RemoteTensor:
        """Send a tensor once, to stay on the server. Ops on it leave their results there too."""
        return self._send(_calls.put(self, x))

    def tensors(self) -> list[RemoteTensor]:
        """This API key's kept tensors. Dropping one of these handles frees nothing."""
        return self._send(_calls.tensors(self))

    def function(self, f: Callable[..., Any], keep: bool = False) -> Callable[..., Any]:
        """`f`, which is written in gradwire.ops, as one round trip.

        It takes and gives tensors, and tuples and dicts of them. Keyword arguments reach it as they
        are. With `keep` its results are RemoteTensors, and otherwise arrays.
        """
        return functools.wraps(f)(
            lambda *args, **kwargs: self._send(_programs.function(self, f, keep, args, kwargs))
        )

    def value_and_grad(
        self, f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
    ) -> Callable[..., Any]:
        """Like `function`, giving f's 0-d value and its gradient for the arguments `argnums`.

        With `has_aux`, f returns (value, anything), and so that pair takes the value's place.
        """

        @functools.wraps(f)
        def differentiated(*args: Any, **kwargs: Any) -> Any:
            return self._send(_programs.value_and_grad(self, f, argnums, has_aux, args, kwargs))

        return differentiated

    def map(
        self,
        op: str,
        arrays: _mapping.Inputs,
        *,
        concurrency: int = _mapping.CONCURRENCY,
        progress: bool = False,
        **attributes: Any,
    ) -> list[Any]:
        """The op named `op` on each of `arrays`, in order. A dict gives an op several tensors.

        At most `concurrency` calls are in flight, and an input is taken only when there is room.
        After an error no more start, and it is raised once those in flight have ended.
        """
        call = _mapping.caller(self, op, attributes)
        return _mapping.in_threads(call, arrays, concurrency, progress)

    def infer_shape(
        self, op: str, shape: Sequence[int], dtype: DTypeLike = "float64", /, **attributes: Any
    ) -> TensorSpec:
        """The shape and dtype that `op` would give, without computing. -1 is an unknown size."""
        return self._send(_calls.infer_shape(op, shape, dtype, attributes))

    def ops(self) -> list[dict[str, Any]]:
        """The server's catalogue: each op's inputs, attributes, dtypes, formula and an example."""
        return self._send(_calls.OPS)

    def info(self) -> dict[str, Any]:
        """The server's version, device and limits."""
        return self._send(_calls.INFO)

    def close(self) -> None:
        """Free the tensors that this client has made, and close its connections."""
        self._keeper.drop_all()
        self._free_dropped()
        self._stop_freeing()
        with self._freeing:
            self._http.close()
        self._buffers.limit_idle(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
