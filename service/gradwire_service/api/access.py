"""Who may call: API keys, and the origins of browser pages."""

from collections.abc import Mapping

from gradwire._core import ForbiddenOriginError, UnauthorizedError, brief

from ..settings import Settings, is_loopback
from .keys import Keys
from .keys_file import Caller

PROBES = ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
_OPEN = (*PROBES, "/", "/docs", "/openapi.json")
_ANYONE = Caller(b"")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Access:
    def __init__(self, settings: Settings, keys: Keys) -> None:
        self._keys = keys
        self._origins = settings.origins
        self._loopback_only = not keys.required and not settings.no_auth

    def _check_origin(self, origin: str, host: str) -> None:
        scheme, _, authority = origin.partition("://")
        port = _DEFAULT_PORTS.get(scheme, "")  # which browsers leave out, and gateways may add
        same = authority.lower().removesuffix(port) == host.lower().removesuffix(port)
        # Any site can point its own name at 127.0.0.1, and so look like a keyless server's page.
        name = host.rpartition("]")[0].lstrip("[") or host.partition(":")[0]
        own = same and (is_loopback(name) or not self._loopback_only)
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
        if not self._keys.required or path in _OPEN or path.startswith("/docs/"):
            return _ANYONE
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthorizedError(
                "this server needs an API key: send Authorization: Bearer <key>, or give the SDK "
                "api_key or GRADWIRE_API_KEY"
            )
        if (caller := self._keys.find(key.strip().encode("latin-1"))) is None:
            raise UnauthorizedError("the API key is not one of this server's")
        if caller.metrics_only and path != "/metrics":
            raise UnauthorizedError("the API key is for /metrics alone")
        return caller
