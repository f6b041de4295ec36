"""Who may call: API keys, and the origins of browser pages."""

import hashlib
import hmac
from collections.abc import Mapping

from gradwire._core import ForbiddenOriginError, UnauthorizedError, brief

from ..settings import Settings, is_loopback

PROBES = ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
_OPEN = (*PROBES, "/", "/docs", "/openapi.json")


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


class Access:
    def __init__(self, settings: Settings) -> None:
        # Digests have one length, so comparing them does not reveal a key's either.
        self._keys = [_digest(key.encode()) for key in settings.accepted_keys]
        self._origins = settings.origins
        self._loopback_only = not self._keys and not settings.no_auth

    def _check_origin(self, origin: str, host: str) -> None:
        # Any site can point its own name at 127.0.0.1, and so look like a keyless server's page.
        name = host.rpartition("]")[0].lstrip("[") or host.partition(":")[0]
        own = origin.partition("://")[2] == host and (is_loopback(name) or not self._loopback_only)
        if not (own or origin in self._origins or "*" in self._origins):
            detail = f"pages from {brief(origin)} may not call this server"
            raise ForbiddenOriginError(f"{detail}; list the origin in GRADWIRE_ALLOWED_ORIGINS")

    def check(self, path: str, headers: Mapping[str, str]) -> bytes:
        """Raise unless the request may go on. Gives a name for its key, empty if none is needed."""
        if (origin := headers.get("origin")) is not None:
            self._check_origin(origin, headers.get("host", ""))
        if not self._keys or path in _OPEN or path.startswith("/docs/"):
            return b""
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthorizedError(
                "this server needs an API key: send Authorization: Bearer <key>, or give the SDK "
                "api_key or GRADWIRE_API_KEY"
            )
        digest = _digest(key.strip().encode("latin-1"))
        if not sum(hmac.compare_digest(digest, known) for known in self._keys):
            raise UnauthorizedError("the API key is not one of this server's")
        return digest
