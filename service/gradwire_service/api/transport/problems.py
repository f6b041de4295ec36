"""Errors as RFC 9457 problem documents, or in the form of the protocol that the path is of."""

import json
import traceback
from http import HTTPStatus

from starlette.responses import Response

from gradwire._core import GradwireError

from ..paths import UM_BRIDGE

MEDIA_TYPE = "application/problem+json"
# RFC 9110's names, which Python uses only from 3.13 on.
_RENAMED = {413: "Content Too Large", 422: "Unprocessable Content"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}
# MATLAB sends a password only when it is asked for one.
_UM_BRIDGE_HEADERS = _HEADERS | {401: {"www-authenticate": 'Basic realm="gradwire", Bearer'}}
_INVALID_INPUT = "malformed_body", "invalid_argument", "invalid_dtype", "invalid_shape", "tracing"


def _for_um_bridge(error: GradwireError, status: int) -> Response:
    """The type is the code in CamelCase, but that one type stands for every wrong input."""
    code, status = ("invalid_input", 400) if error.code in _INVALID_INPUT else (error.code, status)
    body = {"error": {"type": code.title().replace("_", ""), "message": str(error)}}
    return Response(json.dumps(body), status, _UM_BRIDGE_HEADERS.get(status), "application/json")


def respond(error: GradwireError, path: str) -> Response:
    status = HTTPStatus(error.status or 500)
    if path in UM_BRIDGE:
        return _for_um_bridge(error, status)
    if f"{path}/".startswith("/v2/"):
        body = json.dumps({"error": str(error)})
        return Response(body, status, _HEADERS.get(status), "application/json")
    title = _RENAMED.get(status, status.phrase)
    problem = {"status": status, "title": title, "detail": str(error), "code": error.code}
    if error.field is not None:
        problem["field"] = error.field.encode(errors="replace").decode()
    return Response(json.dumps(problem), status, _HEADERS.get(status), MEDIA_TYPE)


def drop_locals(error: BaseException | None) -> None:
    """An error that has passed through a future is in a cycle with the frames that it left.

    Their buffers would outlive the call's share of the budget, until the collector came by.
    """
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
