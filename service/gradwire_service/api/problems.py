"""Errors as RFC 9457 problem documents, or under /v2 as the Open Inference Protocol's."""

import json
import traceback
from http import HTTPStatus

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from gradwire._errors import (
    GradwireError,
    MalformedBodyError,
    MethodNotAllowedError,
    NotFoundError,
    brief,
)

from .visit import Visit

MEDIA_TYPE = "application/problem+json"
# RFC 9110's names, which Python uses only from 3.13 on.
_RENAMED = {413: "Content Too Large", 422: "Unprocessable Content"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def respond(error: GradwireError, path: str) -> Response:
    status = HTTPStatus(error.status or 500)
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


async def _refused(request: Request, error: GradwireError) -> Response:
    drop_locals(error)
    Visit.of(request).error_code = error.code
    return respond(error, request.scope["path"])


async def _unrouted(request: Request, error: HTTPException) -> Response:
    path = brief(request.scope["path"])
    if error.status_code != HTTPStatus.METHOD_NOT_ALLOWED:
        return await _refused(request, NotFoundError(f"there is no route {path}; see /docs"))
    allowed = (error.headers or {}).get("Allow", "GET, HEAD")
    detail = f"{path} takes {allowed}, not {request.method}"
    response = await _refused(request, MethodNotAllowedError(detail))
    response.headers["allow"] = allowed
    return response


async def _cut_short(request: Request, error: ClientDisconnect) -> Response:
    drop_locals(error)
    response = await _refused(request, MalformedBodyError("the connection closed mid-call"))
    Visit.of(request).error_code = "disconnected"
    return response


def install(app: FastAPI) -> None:
    app.exception_handler(GradwireError)(_refused)
    app.exception_handler(HTTPException)(_unrouted)
    app.exception_handler(ClientDisconnect)(_cut_short)
