"""Serving behind a gateway: a path prefix, and X-Forwarded-* headers from listed addresses."""

import functools
import ipaddress
from collections.abc import Sequence

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send

from ...settings import Network

_MAX_HOPS = 16


def _parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Some gateways add the port, and a listener on :: sees IPv4 peers as ::ffff:a.b.c.d."""
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _items(headers: MutableHeaders, name: str) -> list[str]:
    return [item.strip() for item in ",".join(headers.getlist(name)).split(",") if item.strip()]


class ForwardedHeaders:
    """Gives a request from a listed gateway the host, scheme and address that its caller had."""

    def __init__(self, app: ASGIApp, gateways: Sequence[Network]) -> None:
        @functools.lru_cache(1024)
        def identify(text: str) -> tuple[str | None, bool]:
            """The address in its usual form, and whether it is a listed gateway's."""
            if (address := _parse_address(text)) is None:
                return None, False
            return str(address), any(address in network for network in gateways)

        self._app, self._identify = app, identify

    def _apply(self, scope: Scope) -> None:
        client, listed = self._identify(scope["client"][0])
        if listed:
            headers = MutableHeaders(scope=scope)
            if hosts := _items(headers, "x-forwarded-host"):
                headers["host"] = hosts[0]
            if (schemes := _items(headers, "x-forwarded-proto")[:1]) in (["http"], ["https"]):
                scope["scheme"] = schemes[0]
            # Each gateway appends its peer. Whatever precedes an unlisted one is the caller's word.
            for hop in reversed(_items(headers, "x-forwarded-for")[-_MAX_HOPS:]):
                address, listed = self._identify(hop[:64])
                client = address or client
                if not listed:
                    break
        scope["client"] = client, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("client"):
            self._apply(scope)
        await self._app(scope, receive, send)


class OptionalPrefix:
    """Strips the prefix where the gateway has not, as a Kubernetes Ingress does not."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and f"{scope['path']}/".startswith(f"{self._prefix}/"):
            scope["path"] = scope["path"].removeprefix(self._prefix) or "/"
        await self._app(scope, receive, send)
