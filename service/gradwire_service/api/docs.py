"""Swagger UI at /docs, from an installed package's files, so that it needs no internet."""

import json
from importlib.resources import files

from fastapi.openapi.docs import get_swagger_ui_html
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from gradwire._core import FORWARD_OPS, NotFoundError, brief

from .context import RequestContext
from .openapi import tag_of

_STATIC = files("fastapi_offline") / "static"
_ASSETS = {"swagger-ui-bundle.js": "text/javascript", "swagger-ui.css": "text/css"}
_OPTIONS = {
    "validatorUrl": None,  # by default, a public service is given the document's address
    "filter": True,
    "displayRequestDuration": True,
    "defaultModelsExpandDepth": 0,
    "docExpansion": "none",  # hundreds of open operations make the page slow
    "deepLinking": False,  # opening a tag would change the address, and scroll to it
}


async def page(request: Request) -> Response:
    swagger = get_swagger_ui_html(
        title="gradwire",
        openapi_url="openapi.json",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="data:,",
        swagger_ui_parameters=_OPTIONS,
    )
    tags = json.dumps([*(op.name for op in FORWARD_OPS if tag_of(op) == op.name), "programs"])
    show = "ui.layoutActions.show(['operations-tag', tag], true)"
    end = f"<script>for (const tag of {tags}) {show}</script></body>"
    return HTMLResponse(bytes(swagger.body).replace(b"</body>", end.encode()))


async def asset(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _ASSETS:
        raise NotFoundError(f"the docs have no file {brief(name)}; see /docs")
    headers = {"cache-control": "max-age=3600"}
    return FileResponse(str(_STATIC / name), headers=headers, media_type=_ASSETS[name])


async def to_page(request: Request) -> Response:
    return RedirectResponse(f"{RequestContext.of(request).service.settings.root_path}/docs")


ROUTES = [Route("/", to_page), Route("/docs", page), Route("/docs/{name}", asset)]
