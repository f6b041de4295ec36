"""A server as one client reaches it, and the choice of a transport for that."""

import functools
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

import httpx

from .async_transport import AsyncDirectTransport
from .httpx_transports import AsyncHttpxTransport, HttpxTransport
from .transport import DirectTransport


class Endpoint(NamedTuple):
    base: httpx.URL
    headers: Mapping[str, str]  # of every request
    tls: ssl.SSLContext | None
    proxy: str | None
    timeout: httpx.Timeout
    retries: int
    given: Any  # the caller's own httpx transport, if any

    @property
    def url(self) -> str:
        return str(self.base).rstrip("/")

    def _through_proxy(self, kind: Any) -> Any:
        return kind(verify=self.tls or True, proxy=self.proxy, trust_env=False)

    def connect(self) -> DirectTransport | HttpxTransport:
        if self.given is not None:
            return HttpxTransport(self.given, self.timeout)
        if not self.proxy:
            return DirectTransport(self.tls, self.timeout)
        renew = functools.partial(self._through_proxy, httpx.HTTPTransport)
        return HttpxTransport(renew(), self.timeout, renew)

    def connect_async(self) -> AsyncDirectTransport | AsyncHttpxTransport:
        if self.given is None and not self.proxy:
            return AsyncDirectTransport(self.tls, self.timeout)
        inner = self.given or self._through_proxy(httpx.AsyncHTTPTransport)
        return AsyncHttpxTransport(inner, self.timeout)
