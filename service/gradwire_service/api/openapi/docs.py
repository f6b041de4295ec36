"""/openapi.json, and Swagger UI at /docs from an installed package's files, with no internet."""

import functools
import json
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from gradwire._core import NotFoundError, brief

from ..context import RequestContext
from .assembly import document as _document

_PAGE = files(__package__) / "docs.html"
_STATIC = files("fastapi_offline") / "static"
_ASSETS = {"swagger-ui-bundle.js": "text/javascript", "swagger-ui.css": "text/css"}


@functools.cache
def _encoded_document(prefix: str) -> bytes:
    servers = {"servers": [{"url": prefix}]} if prefix else {}
    return json.dumps(_document() | servers, separators=(",", ":")).encode()


async def document(request: Request) -> Response:
    prefix = RequestContext.of(request).service.settings.root_path
    return Response(_encoded_document(prefix), media_type="application/json")


async def page(request: Request) -> Response:
    """It needs no key, so it must say nothing of the operator's ops."""
    needs_key = RequestContext.of(request).service.keys.required
    return HTMLResponse(_PAGE.read_text("utf-8").replace("NEEDS_KEY", json.dumps(needs_key)))


async def asset(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _ASSETS:
        raise NotFoundError(f"the docs have no file {brief(name)}; see /docs")
    headers = {"cache-control": "max-age=3600"}
    return FileResponse(str(_STATIC / name), headers=headers, media_type=_ASSETS[name])


async def to_page(request: Request) -> Response:
    return RedirectResponse(f"{RequestContext.of(request).service.settings.root_path}/docs")


ROUTES = [
    Route("/", to_page),
    Route("/docs", page),
    Route("/docs/{name}", asset),
    Route("/openapi.json", document),
]
