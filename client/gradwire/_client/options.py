"""Checking a client's arguments, and filling them in from the environment."""

import base64
import os
import re
import secrets
import ssl
from collections.abc import Mapping
from typing import TypeAlias

import httpx

from .._core.errors import InvalidArgumentError, brief

FilePath: TypeAlias = str | os.PathLike[str]
# One PEM file, or the certificate's and the key's, and perhaps the key's password.
Certificate: TypeAlias = FilePath | tuple[FilePath, FilePath] | tuple[FilePath, FilePath, str]

_DEFAULT_URL = "http://127.0.0.1:8000"
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
# One value for every call would break the framing, the format or the routing of some.
_PER_CALL_HEADERS = (
    "accept",
    "content-encoding",
    "content-length",
    "content-type",
    "idempotency-key",
    "transfer-encoding",
    "x-session-id",
)


def _is_printable(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isprintable()


def base_url(url: str | None) -> httpx.URL:
    text = (url or os.environ.get("GRADWIRE_URL") or _DEFAULT_URL).strip()
    try:
        parsed = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.query:
        raise InvalidArgumentError(f"{brief(text)} is not a URL like {_DEFAULT_URL}", "url")
    return parsed


def session_id(session: str | None) -> str:
    if session and not _is_printable(session):
        raise InvalidArgumentError("session must be printable ASCII", "session")
    return session or secrets.token_urlsafe(12)


def _extra_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """No message quotes a value, since it may be a secret."""
    if not isinstance(headers, Mapping):
        raise InvalidArgumentError("headers must be a dict of names and values", "headers")
    checked = {}
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise InvalidArgumentError(f"{brief(name)} is not the name of a header", "headers")
        if name.lower() in _PER_CALL_HEADERS:
            raise InvalidArgumentError(f"the client sets {name} itself, for each call", "headers")
        if not (isinstance(value, str) and _is_printable(value.strip())):
            raise InvalidArgumentError(f"{name} must be a string of printable ASCII", "headers")
        checked[name.lower()] = value.strip()
    return checked


def common_headers(
    url: httpx.URL, api_key: str | None, headers: Mapping[str, str] | None
) -> dict[str, str]:
    """What every request carries."""
    common = {
        "accept-encoding": "identity",
        "user-agent": "gradwire-python",
        **_extra_headers(headers or {}),
    }
    if api_key and "authorization" in common:
        detail = "api_key is sent as the Authorization header, so give only one of the two"
        raise InvalidArgumentError(detail, "headers")
    key = (os.environ.get("GRADWIRE_API_KEY", "") if api_key is None else api_key).strip()
    if not _is_printable(key):
        raise InvalidArgumentError("the API key must be printable ASCII", "api_key")
    if url.userinfo:
        credentials = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        return {**common, "authorization": f"Basic {credentials}"}
    return {"authorization": f"Bearer {key}", **common} if key else common


def tls_context(
    url: httpx.URL, ca_file: FilePath | None, cert: Certificate | None
) -> ssl.SSLContext | None:
    if url.scheme != "https":
        if cert:
            raise InvalidArgumentError("a client certificate needs an https URL", "cert")
        return None
    ca_file = ca_file or os.environ.get("GRADWIRE_CA_FILE")
    context = ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    if cert:
        files = (cert,) if isinstance(cert, str | os.PathLike) else cert
        try:
            context.load_cert_chain(*files)
        except OSError as error:
            names = " and ".join(map(str, files[:2]))
            detail = f"cannot load a PEM certificate and its private key from {names}: {error}"
            raise InvalidArgumentError(detail, "cert") from None
    return context
