"""What the two clients have in common besides the ops."""

import math
import os
import ssl
from collections.abc import Callable
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from ._buffers import BufferPool
from ._errors import InvalidArgumentError, brief
from ._remote import Keeper, RemoteTensor
from ._symbolic import TRACING, Application, Traced

_DEFAULT_URL = "http://127.0.0.1:8000"
_CONNECT_SECONDS = 10.0
_IDLE_BUFFER_BYTES = 256 << 20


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


class Connection:
    def __init__(
        self,
        url: str | None,
        api_key: str | None,
        ca_file: str | os.PathLike[str] | None,
        session: str | None,
        timeout: float | None,
        retries: int,
        wake: Callable[[], object],
    ) -> None:
        base = _parse_url(url)
        self._url, self._retries = str(base.copy_with(userinfo=b"")).rstrip("/"), retries
        self._keeper = Keeper(session, wake)
        self._buffers = BufferPool(_IDLE_BUFFER_BYTES)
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

    @property
    def url(self) -> str:
        """The server's URL."""
        return self._url

    @property
    def session(self) -> str:
        """What a gateway routes kept tensors by. Give it to a client that shares this one's."""
        return self._keeper.session

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._url!r})"


def is_deferred(application: Application) -> bool:
    """Whether a client's method should only record its op, as gradwire.ops does."""
    kinds = set(map(type, application.tensors.values()))
    return Traced in kinds or (RemoteTensor in kinds and TRACING.get())
