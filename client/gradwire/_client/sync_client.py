"""The sync client."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import httpx
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._array.tracing import Application, evaluate
from .._core.errors import InvalidArgumentError
from .._core.tensors import TensorSpec
from .._http.call import Call
from .._http.deletions import delete
from .._http.requests import HttpClient
from .._http.senders import Sender
from .._http.transport import DirectTransport
from . import calls, mapping, programs
from .base_client import Connection, is_deferred
from .companion_gradients import AllMethods
from .remote_tensor import RemoteTensor

T = TypeVar("T")


class Client(Connection[Sender], AllMethods[NDArray[Any]]):
    """A connection to a gradwire server, which threads and forked processes may share.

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
        super().__init__(url, api_key, ca_file, session, timeout, retries, transport)

    def _new_sender(self) -> Sender:
        connect = functools.partial(HttpClient, **self._options)
        if self._proxied and self._transport is None:
            # A Ctrl-C can leave a connection of httpx's own transport half reset, and in its pool.
            return Sender(connect(), self._url, self._session, self._retries, renew=connect)
        http = connect(transport=self._transport or DirectTransport(self._tls))
        return Sender(http, self._url, self._session, self._retries, renew=None)

    def _send(self, call: Call[T]) -> T:
        return self._sender.send(call)

    def _apply(self, application: Application) -> Any:
        if is_deferred(application):
            return evaluate(application)
        if application.in_place:
            target = calls.target_of(application)
            return calls.overwrite(target, self._send(calls.apply(self, application)))
        return self._send(calls.apply(self, application))

    def _settle(self, traced: Any) -> Any:
        return self._send(programs.materialise(self, traced, keep=True))

    def _fetch(self, tensor: RemoteTensor) -> NDArray[Any]:
        return self._send(calls.fetch(tensor))

    def _delete(self, tensor: RemoteTensor) -> None:
        self._send(delete(self.session, tensor.id))

    def put(self, x: ArrayLike) -> RemoteTensor:
        """Send a tensor once, to stay on the server. Ops on it leave their results there too."""
        return self._send(calls.put(self, x))

    def tensors(self) -> list[RemoteTensor]:
        """This API key's kept tensors. Dropping one of these handles frees nothing."""
        listing = calls.Listing(self)
        while listing.next_call:
            try:
                self._send(listing.next_call)
            except InvalidArgumentError as error:
                listing.refused(error)
        return listing.tensors

    def function(self, f: Callable[..., Any], keep: bool = False) -> Callable[..., Any]:
        """`f`, which is written in gradwire.ops, as one round trip.

        It takes and gives tensors, and tuples and dicts of them. Keyword arguments reach it as they
        are. With `keep` its results are RemoteTensors, and otherwise arrays.
        """
        return functools.wraps(f)(
            lambda *args, **kwargs: self._send(programs.function(self, f, keep, args, kwargs))
        )

    def value_and_grad(
        self, f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
    ) -> Callable[..., Any]:
        """Like `function`, giving f's 0-d value and its gradient for the arguments `argnums`.

        With `has_aux`, f returns (value, anything), and so that pair takes the value's place.
        """

        @functools.wraps(f)
        def differentiated(*args: Any, **kwargs: Any) -> Any:
            return self._send(programs.value_and_grad(self, f, argnums, has_aux, args, kwargs))

        return differentiated

    def map(
        self,
        op: str,
        arrays: mapping.Inputs,
        *,
        concurrency: int = mapping.CONCURRENCY,
        progress: bool = False,
        **attributes: Any,
    ) -> list[Any]:
        """The op named `op` on each of `arrays`, in order. A dict gives an op several tensors.

        At most `concurrency` calls are in flight, and an input is taken only when there is room.
        After an error no more start, and it is raised once those in flight have ended.
        """
        call = mapping.caller(self, op, attributes)
        # A generator may refill one array while earlier calls are still to be sent.
        copies = not (isinstance(arrays, list | tuple | np.ndarray) or op.endswith("_"))
        return mapping.in_threads(call, arrays, concurrency, progress, copies)

    def infer_shape(
        self, op: str, shape: Sequence[int], dtype: DTypeLike = "float64", /, **attributes: Any
    ) -> TensorSpec:
        """The shape and dtype that `op` would give, without computing. -1 is an unknown size."""
        return self._send(calls.infer_shape(op, shape, dtype, attributes))

    def ops(self) -> list[dict[str, Any]]:
        """The server's catalogue: each op's inputs, attributes, dtypes, formula and an example."""
        return self._send(calls.OPS)

    def info(self) -> dict[str, Any]:
        """The server's version, device and limits."""
        return self._send(calls.INFO)

    def close(self) -> None:
        """Free the tensors that this client has made in this process, and close its connections."""
        if sender := self._sender_to_close():
            sender.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
