"""The sync and async clients."""

import asyncio
import math
import os
import ssl
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from typing import Any, Self, TypeVar
from urllib.request import getproxies, proxy_bypass

import httpx
from numpy.typing import DTypeLike, NDArray

from . import _calls
from ._buffers import BufferPool
from ._calls import Application, Call
from ._errors import InvalidArgumentError, TransientError, brief
from ._exchange import Exchange, ReplyBody
from ._methods import Methods
from ._tensors import TensorSpec
from ._transport import DirectTransport
from ._wire import chunks

T = TypeVar("T")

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


class _Connection:
    """What the two clients have in common besides the ops."""

    def __init__(
        self,
        url: str | None,
        api_key: str | None,
        ca_file: str | os.PathLike[str] | None,
        timeout: float | None,
        retries: int,
    ) -> None:
        base = _parse_url(url)
        self._url, self._retries = str(base.copy_with(userinfo=b"")).rstrip("/"), retries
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

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._url!r})"


class Client(_Connection, Methods[NDArray[Any]]):
    """A connection to a gradwire server, which threads may share.

    Args:
        url: The server. Defaults to GRADWIRE_URL, then to http://127.0.0.1:8000.
        api_key: Defaults to GRADWIRE_API_KEY.
        ca_file: A PEM file of the authorities to trust for HTTPS. Defaults to GRADWIRE_CA_FILE.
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
        timeout: float | None = 300.0,
        retries: int = 5,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        super().__init__(url, api_key, ca_file, timeout, retries)
        if transport is None and not self._proxied:
            transport = DirectTransport(self._tls)
        self._http = httpx.Client(**self._options, transport=transport)

    def _send(self, call: Call[T]) -> T:
        exchange = Exchange(call, self._url, self._retries)
        while True:
            content: Any = chunks(call.body) if call.body else None
            try:
                with self._http.stream(
                    call.method, call.path, content=content, headers=exchange.headers
                ) as response:
                    body = ReplyBody(response, self._buffers)
                    body.read()
                return exchange.result(response, body.view)
            except (httpx.RequestError, TransientError) as error:
                time.sleep(exchange.delay(error))

    def _apply(self, application: Application) -> NDArray[Any]:
        return self._send(_calls.apply(application))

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
        """Close the connections."""
        self._http.close()
        self._buffers.limit_idle(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


async def _async_chunks(call: Call[Any]) -> AsyncIterator[Any]:
    for chunk in chunks(call.body):
        yield chunk


class AsyncClient(_Connection, Methods[Coroutine[Any, Any, NDArray[Any]]]):
    """`Client` for asyncio, with the same arguments and methods."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float | None = 300.0,
        retries: int = 5,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        super().__init__(url, api_key, ca_file, timeout, retries)
        self._http = httpx.AsyncClient(**self._options, transport=transport)

    async def _send(self, call: Call[T]) -> T:
        exchange = Exchange(call, self._url, self._retries)
        while True:
            content = _async_chunks(call) if call.body else None
            try:
                async with self._http.stream(
                    call.method, call.path, content=content, headers=exchange.headers
                ) as response:
                    body = ReplyBody(response, self._buffers)
                    async for chunk in response.aiter_bytes():
                        body.add(chunk)
                return exchange.result(response, body.view)
            except (httpx.RequestError, TransientError) as error:
                await asyncio.sleep(exchange.delay(error))

    async def _apply(self, application: Application) -> NDArray[Any]:
        return await self._send(_calls.apply(application))

    async def infer_shape(
        self, op: str, shape: Sequence[int], dtype: DTypeLike = "float64", /, **attributes: Any
    ) -> TensorSpec:
        """The shape and dtype that `op` would give, without computing. -1 is an unknown size."""
        return await self._send(_calls.infer_shape(op, shape, dtype, attributes))

    async def ops(self) -> list[dict[str, Any]]:
        """The server's catalogue: each op's inputs, attributes, dtypes, formula and an example."""
        return await self._send(_calls.OPS)

    async def info(self) -> dict[str, Any]:
        """The server's version, device and limits."""
        return await self._send(_calls.INFO)

    async def aclose(self) -> None:
        """Close the connections."""
        await self._http.aclose()
        self._buffers.limit_idle(0)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
