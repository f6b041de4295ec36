"""What Client and AsyncClient share: their settings, one sender for each process, and methods."""

import math
import os
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import httpx

from .._array.array import Array
from .._array.client_ops import record_op, record_served
from .._array.devices import Device
from .._array.evaluation import carry_out
from .._calls import arguments, routes
from .._calls.arguments import OpCall
from .._core import OPS
from .._core.errors import InvalidArgumentError
from .._http.call import Work
from .._http.endpoint import Endpoint
from .._http.proxies import proxy_for
from .._http.senders import AsyncSender, Sender
from . import options
from .methods import Methods

S = TypeVar("S", Sender, AsyncSender)
Transport = TypeVar("Transport")
R = TypeVar("R")

_CONNECT_SECONDS = 10.0


def _disconnect_inherited(transport: object) -> None:
    """Make a caller's transport safe to use after a fork, or raise if that is not possible."""
    if isinstance(transport, httpx.HTTPTransport):
        transport.close()  # closes only this process's copies of its sockets, and stays usable
    elif not isinstance(transport, httpx.MockTransport | httpx.WSGITransport | httpx.ASGITransport):
        raise InvalidArgumentError(
            "this client's transport was used before a fork, so it may share its connections with "
            "another process. Make a new client, with a new transport, in this one",
            "transport",
        )


class BaseClient(Methods[R], Device, Generic[S, Transport, R]):
    """S is the kind of sender, and R is what an op's method gives."""

    _sender_type: type[S]

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        ca_file: options.FilePath | None = None,
        cert: options.Certificate | None = None,
        session: str | None = None,
        timeout: float | None = 300.0,
        retries: int = 5,
        transport: Transport | None = None,
    ) -> None:
        base = options.base_url(url)
        if cert and transport is not None:
            detail = "a transport makes its own connections, so give the certificate to it"
            raise InvalidArgumentError(detail, "cert")
        connect = min(timeout or math.inf, _CONNECT_SECONDS)
        self._endpoint = Endpoint(
            base.copy_with(userinfo=b""),
            options.common_headers(base, api_key, headers),
            options.tls_context(base, ca_file, cert),
            proxy_for(base) if transport is None else None,
            httpx.Timeout(timeout, connect=connect, pool=None),
            retries,
            transport,
        )
        self._url, self._session = self._endpoint.url, options.session_id(session)
        self._closed = False
        # By process id. A child never uses or closes its parent's, which could disturb the parent.
        self._senders: dict[int, S] = {os.getpid(): self._sender_type(self, self._endpoint)}

    def _apply(self, op_call: OpCall) -> Any:
        for each in op_call.tensors.values():
            if isinstance(each, Array):
                return record_op(self, op_call)
        return self._send_op(op_call)

    @abstractmethod
    def _send_op(self, op_call: OpCall) -> R:
        """Call the op's own route, with tensors that are all in this process."""

    def _listing(self) -> Work[list[Array]]:
        arrays, cursor = [], None
        while True:
            page, cursor = yield routes.list_page(self, cursor)
            arrays += [Array._of_kept(each) for each in page]
            if cursor is None:
                return arrays

    @property
    def _sender(self) -> S:
        return self._senders.get(os.getpid()) or self._sender_after_fork()

    def _sender_after_fork(self) -> S:
        """Make this process's sender, with no lock: the fork may have left any lock held."""
        if self._closed:
            raise RuntimeError("Cannot send a request, as the client has been closed.")
        inherited = [each for pid, each in self._senders.copy().items() if pid != os.getpid()]
        if self._endpoint.given is not None and any(each.has_sent for each in inherited):
            _disconnect_inherited(self._endpoint.given)
        sender = self._sender_type(self, self._endpoint)
        sender.requests.cookies.update(inherited[-1].requests.cookies)
        return self._senders.setdefault(os.getpid(), sender)

    def _sender_to_close(self) -> S | None:
        self._closed = True
        return self._senders.get(os.getpid())

    @property
    def url(self) -> str:
        """The server's URL."""
        return self._url

    @property
    def session(self) -> str:
        """The id that a gateway routes by. Give it to another client to share kept tensors."""
        return self._session

    def call(self, op: str, /, **fields: Any) -> Any:
        """Apply any op of the server by its name. `fields` are its tensors and attributes.

        Several results come as a tuple, or as a dict if the op's own function returns one.
        `f_value_and_grad`, `f_jacobian`, `f_hessian` and `f_hvp` give a dict, for any op f.

        Example:
            alpha_grad, p_grad = remote.call("dirichlet_nll_grad", alpha=a, p=p, out_grad=1)
        """
        if (known := OPS.get(op)) and "wrt" not in fields:
            names = {each.name for each in known.inputs}
            given = {k: x for k, x in fields.items() if known.spellings.get(k) in names}
            attributes = {k: x for k, x in fields.items() if k not in given}
            tensors = {known.spellings[k]: x for k, x in given.items()}
            return self._apply(OpCall(op, tensors, attributes, known.outputs))
        tensors = {name: x for name, x in fields.items() if arguments.is_tensor(x)}
        if any(isinstance(each, Array) for each in tensors.values()):
            return carry_out(self, record_served(self, op, fields))
        attributes = {name: x for name, x in fields.items() if name not in tensors}
        return self._send_op(OpCall(op, tensors, attributes, outputs=()))

    def jvp(self, op: str, /, **fields: Any) -> R:
        """How `op`'s result changes as x moves along `x_tangent` (and y along `y_tangent`).

        `fields` are those tangents, and the op's tensors and attributes.
        """
        return self.call(f"{op}_jvp", **fields)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._url!r})"
