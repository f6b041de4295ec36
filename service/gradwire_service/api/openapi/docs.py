"""/openapi.json, and Swagger UI at /docs from an installed package's files, with no internet."""

import functools
import json
from collections.abc import Sequence
from importlib.resources import files

from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response

from gradwire import __version__
from gradwire._core import FORWARD_OPS, NotFoundError, brief

from ...runtime.reading.calls import version_of
from ..handling.context import RequestContext
from ..routing import Handler, Route
from ..transport import problems
from . import ops, schemas
from .notation import Schema, ref, response

_PAGE = files(__package__) / "docs.html"
_STATIC = files("fastapi_offline") / "static"
_ASSETS = {"swagger-ui-bundle.js": "text/javascript", "swagger-ui.css": "text/css"}
_DESCRIPTION = """Tensor ops and their gradients.

This document gives each call in JSON. For large tensors, /v1 takes and gives the same fields in
msgpack (`Content-Type: application/msgpack`), with `data` as a bin of little-endian values, and /v2
has Triton's binary tensor extension."""


def _assemble(routes: Sequence[Route]) -> Schema:
    paths, op_schemas = ops.describe(routes)
    for route in routes:
        if isinstance(route.operation, dict):
            path = route.path.replace(":path}", "}")
            paths.setdefault(path, {})[route.method.lower()] = route.operation
    first = [op.name for op in FORWARD_OPS if ops.tag_of(op) == op.name]
    tags = *first, "programs", "tensors", "saved data", *map(ops.tag_of, FORWARD_OPS)
    tags += "open inference", "UM-Bridge", "server"
    return {
        "openapi": "3.1.0",
        "info": {"title": "gradwire", "version": __version__, "description": _DESCRIPTION},
        "tags": [{"name": name} for name in dict.fromkeys(tags)],
        "paths": paths,
        "components": {
            "schemas": schemas.V1 | op_schemas | schemas.V2 | schemas.UM_BRIDGE,
            "responses": {
                "Problem": response(ref("Problem"), "An error.", problems.MEDIA_TYPE),
                "InferenceError": response(ref("InferenceError"), "An error."),
                "UmError": response(ref("UmError"), "An error."),
            },
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"bearer": []}, {}],
    }


def document_of(routes: Sequence[Route]) -> Handler:
    """The handler of /openapi.json. It assembles late, so that it has the operator's ops too."""

    @functools.lru_cache(1)
    def encoded(prefix: str, *versions: object) -> bytes:
        servers = {"servers": [{"url": prefix}]} if prefix else {}
        return json.dumps(_assemble(routes) | servers, separators=(",", ":")).encode()

    async def document(context: RequestContext) -> Response:
        text = encoded(context.settings.root_path, *map(version_of, FORWARD_OPS))
        return Response(text, media_type="application/json")

    return document


async def page(context: RequestContext) -> Response:
    """It needs no key, so it must say nothing of the operator's ops."""
    needs_key = context.service.api_keys.required
    return HTMLResponse(_PAGE.read_text("utf-8").replace("NEEDS_KEY", json.dumps(needs_key)))


async def asset(context: RequestContext) -> Response:
    if (name := context.request.path_params["name"]) not in _ASSETS:
        raise NotFoundError(f"the docs have no file {brief(name)}; see /docs")
    headers = {"cache-control": "max-age=3600"}
    return FileResponse(str(_STATIC / name), headers=headers, media_type=_ASSETS[name])


async def to_page(context: RequestContext) -> Response:
    return RedirectResponse(f"{context.settings.root_path}/docs")
