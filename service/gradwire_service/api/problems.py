"""Errors as RFC 9457 problem documents."""

import json
from collections.abc import Mapping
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

MEDIA_TYPE = "application/problem+json"
# RFC 9110's names, which Python uses only from 3.13 on.
_RENAMED = {413: "Content Too Large", 422: "Unprocessable Content"}


def respond(error: GradwireError, headers: Mapping[str, str] | None = None) -> Response:
    status = HTTPStatus(error.status or 500)
    title = _RENAMED.get(status, status.phrase)
    problem = {"status": status, "title": title, "detail": str(error), "code": error.code}
    if error.field is not None:
        problem["field"] = error.field.encode(errors="replace").decode()
    if status is HTTPStatus.SERVICE_UNAVAILABLE:
        headers = {"retry-after": "1", **(headers or {})}
    return Response(json.dumps(problem), status, headers, MEDIA_TYPE)


async def _refused(request: Request, error: GradwireError) -> Response:
    return respond(error)


async def _unrouted(request: Request, error: HTTPException) -> Response:
    path = brief(request.scope["path"])
    if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED and error.headers:
        detail = f"{path} takes {error.headers['Allow']}, not {request.method}"
        return respond(MethodNotAllowedError(detail), error.headers)
    return respond(NotFoundError(f"there is no route {path}; /docs lists them"))


async def _cut_short(request: Request, error: ClientDisconnect) -> Response:
    return respond(MalformedBodyError("the connection closed before the body ended"))


def install(app: FastAPI) -> None:
    app.exception_handler(GradwireError)(_refused)
    app.exception_handler(HTTPException)(_unrouted)
    app.exception_handler(ClientDisconnect)(_cut_short)
