"""Errors as RFC 9457 problem documents, or under /v2 as the Open Inference Protocol's."""

import json
import traceback
from http import HTTPStatus

from starlette.responses import Response

from gradwire._core import GradwireError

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
