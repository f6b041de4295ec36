"""The error for a reply that is not a result, or for a connection that failed."""

import errno
import re
import textwrap
from contextlib import suppress
from typing import Any

import httpx

from .._core.errors import (
    AccessError,
    CallError,
    ConnectionFailedError,
    GradwireError,
    InvalidArgumentError,
    MalformedBodyError,
    RequestTimeoutError,
    ServerError,
    TimedOutError,
    TooLargeError,
    TransientError,
    UnauthorizedError,
    UnavailableError,
    error_class,
)
from .._wire import json_format
from .messages import Reply

_BUSY = 429, 502, 503, 504
_CREDENTIALS = "Give what it asks for in api_key, headers or cert"
# The statuses with which a gateway refuses a call before the server has seen it.
_GATEWAY_REFUSALS: dict[int, tuple[type[GradwireError], str]] = {
    401: (UnauthorizedError, f"A gateway does not know this caller. {_CREDENTIALS}"),
    403: (AccessError, f"A gateway does not allow this caller. {_CREDENTIALS}"),
    407: (AccessError, "The proxy needs a user and a password, which go in its URL"),
    408: (RequestTimeoutError, "The upload was too slow for a gateway"),
    413: (TooLargeError, "The body is past a gateway's limit; raise that, or send less at once"),
    431: (TooLargeError, "The headers are past a gateway's limit"),
}
# OpenSSL's names for the alerts with which the other end refuses our certificate, or its absence.
_CERTIFICATE_ALERT = re.compile(r"ALERT_(CERTIFICATE_|BAD_CERTIFICATE|UNKNOWN_CA)")


def _problem(media_type: str, body: memoryview) -> dict[str, Any] | None:
    """The server's own problem document. A gateway's lacks its fields."""
    with suppress(MalformedBodyError):
        problem = json_format.decode(body) if media_type == "application/problem+json" else None
        if isinstance(problem, dict) and isinstance(problem.get("code"), str):
            return problem
    return None


def _excerpt(body: memoryview) -> str:
    """The first words of an error page, without its markup."""
    text = re.sub(r"<[^<>]*>", " ", bytes(body[:1000]).decode(errors="replace"))
    return repr(textwrap.shorten(text, 120))


def _of_status(
    url: str, response: httpx.Response, media_type: str, body: memoryview
) -> GradwireError:
    status = response.status_code
    refusal, advice = _GATEWAY_REFUSALS.get(status, (None, ""))
    if problem := _problem(media_type, body):
        general = TransientError if status in _BUSY else CallError if status < 500 else ServerError
        kind = error_class(problem["code"]) or refusal or general
        error = kind(problem.get("detail", ""), problem.get("field"))
        error.code = problem["code"]
        return error
    answer = f"{url} answered {status} {response.reason_phrase}"
    if response.has_redirect_location:
        # Following it would hand the API key and the data to an address that the caller never gave.
        return InvalidArgumentError(
            f"{answer}, to {response.headers['location'][:200]!r}. The client follows no redirect: "
            "give it the new URL or, if that is a login page, the credentials in headers",
            "url",
        )
    answer += f": {_excerpt(body)}"
    if refusal:
        return refusal(f"{answer}. {advice}")
    if status in _BUSY:
        return UnavailableError(answer)
    return ServerError(f"{answer}. That is not a gradwire reply; check the URL and any proxy")


def from_reply(url: str, reply: Reply) -> GradwireError:
    response = reply.head_for_httpx()
    error = _of_status(url, response, reply.media_type, reply.body)
    error.status, error.request_id = reply.status, response.headers.get("x-request-id")
    if error.request_id:
        error.add_note(f"The server's log has this as request {error.request_id}.")
    return error


def is_refusal(status: int) -> bool:
    """Whether a reply's status says enough, even if its body never arrives whole."""
    return status in _GATEWAY_REFUSALS or status in _BUSY or status // 100 == 3


def from_transport(url: str, error: httpx.RequestError) -> GradwireError:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        advice = "If it has a private authority, give ca_file or GRADWIRE_CA_FILE"
        return AccessError(f"{url} is not trusted ({error}). {advice}")
    if _CERTIFICATE_ALERT.search(str(error)):
        return AccessError(f"{url} needs a client certificate that it trusts ({error}). Give cert")
    if isinstance(error, httpx.ProxyError) and str(error).startswith(("403", "407")):
        return AccessError(f"the proxy refuses to connect to {url}: {error}")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return ConnectionFailedError(
            f"cannot connect to {url} ({error}). Start a server with `gradwire serve`, "
            "set GRADWIRE_URL to one that is running, or use the client of `gradwire.local()`"
        )
    # The system's own timeout is TCP keep-alive's: the peer is gone, and another may answer.
    if isinstance(error, httpx.TimeoutException) and f"[Errno {errno.ETIMEDOUT}]" not in str(error):
        return TimedOutError(f"{url} was silent for longer than the client's timeout")
    return ConnectionFailedError(f"the connection to {url} broke: {error!r}")
