"""Who may call: API keys, forwarded requests, and the origins of browser pages."""

import base64
import functools
import re
from collections.abc import Mapping
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from gradwire._core import ForbiddenOriginError, UnauthorizedError, brief

from ...runtime.store.losses import NO_KEY
from ...settings import Settings, is_loopback
from ..paths import UM_BRIDGE
from .keys import ApiKeys
from .keys_file import METRICS, Caller

PROBES = ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
_OPEN = (*PROBES, "/", "/docs")
# The headers that gateways, tunnels and CDNs add to what they forward.
_FORWARDING_HEADER = re.compile(
    r"(x-)?(original-)?forwarded(-.*)?|via|cdn-loop|(x-envoy|tailscale)-.*|x-original-(for|host|ur[il])"
    r"|(\w+-){0,2}(real|client|connecting)-?ip"
)
ANYONE = Caller(NO_KEY)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_EXPOSED = (
    "Retry-After",
    "Server-Timing",
    "X-Deleted-Tensors",
    "X-Op-Version",
    "X-Replica",
    "X-Request-Id",
    "X-Tensor-Idle-Seconds",
)


def _name_in(host: str) -> str:
    """A Host header's name or address, without its port."""
    return (host.rpartition("]")[0].lstrip("[") or host.partition(":")[0]).lower().rstrip(".")


def _is_foreign(host: str) -> bool:
    """Whether it is another machine's address, or a name that a site on the internet could have."""
    name = _name_in(host)
    local = is_loopback(name) or name in ("0.0.0.0", "::") or name.endswith(".localhost")
    return not local and ("." in name or ":" in name)


@functools.lru_cache(16)  # which remembers only what passes
def _check_direct(host: str, *headers: str) -> None:
    """Listening on loopback keeps other machines out, until a gateway on this one lets them in.

    A site that points its name at 127.0.0.1 gets in too, and its pages send no Origin with a GET.
    """
    if name := next(filter(_FORWARDING_HEADER.fullmatch, headers), None):
        refused = f"a request that a gateway forwarded (it has the header {brief(name)})"
    elif _is_foreign(host):
        refused = f"a request for the host {brief(host)}"
    else:
        return
    raise UnauthorizedError(
        f"this server has no API keys, so it refuses {refused}. Start the server with "
        "--api-keys-file or GRADWIRE_API_KEYS, or with --no-auth (GRADWIRE_NO_AUTH=true) if a "
        "gateway checks callers itself"
    )


def _key(path: str, authorization: str) -> bytes:
    """Most of UM-Bridge's clients cannot set a header, but send the password that is in a URL."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    if scheme.lower() == "basic" and path in UM_BRIDGE:
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    if path in UM_BRIDGE:
        otherwise = "put it in the URL, percent-encoded, as in https://user:<key>@host"
    else:
        otherwise = "give the SDK api_key or GRADWIRE_API_KEY"
    raise UnauthorizedError(
        f"this server needs an API key: send Authorization: Bearer <key>, or {otherwise}"
    )


class Access:
    def __init__(self, settings: Settings, keys: ApiKeys) -> None:
        self._keys = keys
        self._origins = settings.origins
        self._loopback_only = not keys.required and not settings.no_auth

    def _check_origin(self, origin: str, host: str) -> None:
        scheme, _, authority = origin.partition("://")
        port = _DEFAULT_PORTS.get(scheme, "")  # which browsers leave out, and gateways may add
        same = authority.lower().removesuffix(port) == host.lower().removesuffix(port)
        # Any site can point its own name at 127.0.0.1, and so look like a keyless server's page.
        own = same and (is_loopback(_name_in(host)) or not self._loopback_only)
        if not (own or origin in self._origins or "*" in self._origins):
            detail = f"pages from {brief(origin)} may not call this server"
            raise ForbiddenOriginError(
                f"{detail} at {brief(host)}; list the origin in GRADWIRE_ALLOWED_ORIGINS, or a "
                "gateway that sends X-Forwarded-Host in GRADWIRE_FORWARDED_ALLOW_IPS"
            )

    def check(self, path: str, headers: Mapping[str, str]) -> Caller:
        """Raise unless the request may go on."""
        if (origin := headers.get("origin")) is not None:
            self._check_origin(origin, headers.get("host", ""))
        # A gateway whose probe failed would hide the refusal behind a 503 of its own.
        if self._loopback_only and path not in PROBES:
            _check_direct(headers.get("host", ""), *headers)
        if not self._keys.required or path in _OPEN or path.startswith("/docs/"):
            return ANYONE
        if (caller := self._keys.find(_key(path, headers.get("authorization", "")))) is None:
            raise UnauthorizedError("the API key is not one of this server's")
        if caller.role == METRICS and path != "/metrics":
            raise UnauthorizedError("the API key is for /metrics alone")
        return caller


def with_cors(app: ASGIApp, origins: list[str]) -> ASGIApp:
    """Lets listed origins' pages read replies. Others' preflights go on, for `Access` to refuse."""
    cors = CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=_EXPOSED)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        origin = Headers(scope=scope).get("origin", "") if scope["type"] == "http" else ""
        await (cors if cors.is_allowed_origin(origin) else app)(scope, receive, send)

    return serve
