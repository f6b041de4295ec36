"""The sync client."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

import httpx
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._array import saving
from .._array.array import Array, put_array
from .._array.evaluation import finish
from .._array.pieces import upload
from .._calls import routes, saved
from .._calls.arguments import OpCall
from .._core.tensors import TensorSpec
from .._http.call import Call
from .._http.senders import Sender
from . import mapping
from .base_client import BaseClient

T = TypeVar("T")


class Client(BaseClient[Sender, httpx.BaseTransport, NDArray[Any]]):
    """A connection to a gradwire server, which threads and forked processes may share.

    Args:
        url: The server, with any path prefix. Defaults to GRADWIRE_URL, then to 127.0.0.1:8000.
        api_key: Defaults to GRADWIRE_API_KEY.
        headers: More headers for every request, such as those that a gateway asks for.
        ca_file: A PEM file of the authorities to trust for HTTPS. Defaults to GRADWIRE_CA_FILE.
        cert: A client certificate: one PEM file with its key, or the pair (certificate, key).
        session: The `session` of another client, to reach its kept tensors behind a gateway.
        timeout: How many seconds the server may stay silent. None waits for ever.
        retries: How often to try again when the connection fails or the server is busy.
        transport: An httpx transport to send requests through.
    """

    _sender_type = Sender

    def _send(self, call: Call[T]) -> T:
        return self._sender.send(call)

    def _send_op(self, op_call: OpCall) -> Any:
        return self._send(routes.apply(op_call))

    def put(self, x: ArrayLike) -> Array:
        """Send a tensor once, to stay on the server. Ops on the Array run when values are read.

        Example:
            data = remote.put(np.eye(2))
            (2 * data)[0].numpy()  # [2.0, 0.0]
        """
        if isinstance(x, Array):
            return finish(self, put_array(self, x))
        return Array._of_kept(finish(self, upload(self, x)))

    def tensors(self) -> list[Array]:
        """List this API key's kept tensors. Dropping one of these arrays frees nothing."""
        return finish(self, self._listing())

    def save(self, name: str, x: ArrayLike) -> None:
        """Write an array to the server's disk, in place of any that has this name.

        Only this API key can load it, unless the name starts with `shared/`.

        Example:
            remote.save("shared/prices", np.array([2.5, 4.0]))
        """
        finish(self, saving.save(self, name, x))

    def load(self, name: str) -> Array:
        """The array that is saved under this name now. No data is transferred.

        Example:
            remote.load("shared/prices").sum()
        """
        return finish(self, saving.load(self, name))

    def saved(self) -> list[dict[str, Any]]:
        """List what this key can load: each `name`, `dtype`, `shape`, `modified` and `maker`."""
        return self._send(saved.entries())

    def remove(self, name: str) -> None:
        """Remove saved data. Arrays that were loaded from it keep their values."""
        self._send(saved.remove(name))

    def map(
        self,
        op: str,
        arrays: mapping.Inputs,
        *,
        concurrency: int = mapping.CONCURRENCY,
        progress: bool = False,
        **attributes: Any,
    ) -> list[Any]:
        """Apply the op named `op` to each of `arrays`, in order. A dict holds several tensors.

        At most `concurrency` calls run at once, and an input is read only when its call can start.
        After an error no more calls start, and it is raised once the running ones have ended.
        """
        call = mapping.caller(self, op, attributes, [] if mapping.has_method(op) else self.ops())
        # A generator may refill one array while earlier calls are still to be sent.
        copies = not (isinstance(arrays, list | tuple | np.ndarray) or op.endswith("_"))
        return mapping.in_threads(call, arrays, concurrency, progress, copies)

    def infer_shape(
        self, op: str, shape: Sequence[int], dtype: DTypeLike = "float64", /, **attributes: Any
    ) -> TensorSpec:
        """The shape and dtype that `op` would give, without computing. -1 is an unknown size."""
        return self._send(routes.infer_shape(op, shape, dtype, attributes))

    def ops(self) -> list[dict[str, Any]]:
        """The server's catalogue: each op's inputs, attributes, dtypes, formula and an example."""
        return self._send(routes.OPS)

    def info(self) -> dict[str, Any]:
        """The server's version, device and limits."""
        return self._send(routes.INFO)

    def close(self) -> None:
        """Free the tensors that this client has made in this process, and close its connections."""
        if sender := self._sender_to_close():
            sender.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
