"""What the two clients have in common besides the ops."""

import math
import os
import secrets
import ssl
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar
from urllib.request import getproxies, proxy_bypass

import httpx

from .._array.tracing import TRACING, Application, Traced
from .._core.errors import InvalidArgumentError, brief
from .._http.senders import AsyncSender, Sender
from .remote_tensor import RemoteTensor

S = TypeVar("S", Sender, AsyncSender)

_DEFAULT_URL = "http://127.0.0.1:8000"
_CONNECT_SECONDS = 10.0


def _parse_url(url: str | None) -> httpx.URL:
    text = (url or os.environ.get("GRADWIRE_URL") or _DEFAULT_URL).strip()
    try:
        parsed = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InvalidArgumentError(f"{brief(text)} is not a URL like {_DEFAULT_URL}", "url")
    return parsed


def _authorization(api_key: str | None) -> dict[str, str]:
    key = (os.environ.get("GRADWIRE_API_KEY", "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidArgumentError("the API key must be printable ASCII", "api_key")
    return {"authorization": f"Bearer {key}"} if key else {}


def _tls_context(ca_file: str | os.PathLike[str] | None) -> ssl.SSLContext:
    ca_file = ca_file or os.environ.get("GRADWIRE_CA_FILE")
    return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()


def _session(session: str | None) -> str:
    if session and not (session.isascii() and session.isprintable()):
        raise InvalidArgumentError("session must be printable ASCII", "session")
    return session or secrets.token_urlsafe(12)


def _disconnect_inherited(transport: object) -> None:
    """Make a caller's transport, which the parent process has used, safe to use in this one."""
    if isinstance(transport, httpx.HTTPTransport):
        transport.close()  # closes only this process's copies of its sockets, and stays usable
    elif not isinstance(transport, httpx.MockTransport | httpx.WSGITransport | httpx.ASGITransport):
        raise InvalidArgumentError(
            "this client's transport was used before a fork, so it may share its connections with "
            "another process. Make a new client, with a new transport, in this one",
            "transport",
        )


class Connection(ABC, Generic[S]):
    _runs_when_awaited = False  # if so, a call's arguments may change before it is sent

    def __init__(
        self,
        url: str | None,
        api_key: str | None,
        ca_file: str | os.PathLike[str] | None,
        session: str | None,
        timeout: float | None,
        retries: int,
        transport: Any,
    ) -> None:
        base = _parse_url(url)
        self._url, self._retries = str(base.copy_with(userinfo=b"")).rstrip("/"), retries
        self._session, self._transport = _session(session), transport
        self._tls = _tls_context(ca_file) if base.scheme == "https" else None
        # HTTP_PROXY and its kin are meant for other machines.
        remote = base.host not in ("127.0.0.1", "::1", "localhost")
        self._proxied = remote and bool(getproxies()) and not proxy_bypass(base.host)
        connect = min(timeout or math.inf, _CONNECT_SECONDS)
        self._options: dict[str, Any] = {
            "base_url": base,
            "headers": {"accept-encoding": "identity", **_authorization(api_key)},
            "timeout": httpx.Timeout(timeout, connect=connect, pool=None),
            "verify": self._tls or True,
            "trust_env": self._proxied,
        }
        self._closed = False
        # By process id. A child keeps its parent's, unused: to close them could disturb the parent.
        self._senders: dict[int, S] = {os.getpid(): self._new_sender()}

    @abstractmethod
    def _new_sender(self) -> S: ...

    @property
    def _sender(self) -> S:
        return self._senders.get(os.getpid()) or self._sender_after_fork()

    def _sender_after_fork(self) -> S:
        """This takes no lock, since a thread that the fork left behind may hold any of them."""
        if self._closed:
            raise RuntimeError("Cannot send a request, as the client has been closed.")
        inherited = [each for pid, each in self._senders.copy().items() if pid != os.getpid()]
        if self._transport is not None and any(each.has_sent for each in inherited):
            _disconnect_inherited(self._transport)
        sender = self._new_sender()
        sender.http.cookies.update(inherited[-1].http.cookies)
        return self._senders.setdefault(os.getpid(), sender)

    def _sender_to_close(self) -> S | None:
        self._closed = True
        return self._senders.get(os.getpid())

    @property
    def _http(self) -> httpx.Client | httpx.AsyncClient:
        return self._sender.http

    @property
    def url(self) -> str:
        """The server's URL."""
        return self._url

    @property
    def session(self) -> str:
        """What a gateway routes kept tensors by. Give it to a client that shares this one's."""
        return self._session

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._url!r})"


def is_deferred(application: Application) -> bool:
    """Whether a client's method should only record its op, as gradwire.ops does."""
    kinds = set(map(type, application.tensors.values()))
    return Traced in kinds or (RemoteTensor in kinds and TRACING.get())
