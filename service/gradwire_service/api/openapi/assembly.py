"""The whole document, from the table of routes."""

from collections.abc import Sequence

from gradwire import __version__
from gradwire._core import FORWARD_OPS

from ..routing import Route
from ..transport import problems
from . import ops, v1_schemas, v2_schemas
from .notation import Schema, ref, response

_DESCRIPTION = """Tensor ops and their gradients.

This document gives each call in JSON. For large tensors, /v1 takes and gives the same fields in
msgpack (`Content-Type: application/msgpack`), with `data` as a bin of little-endian values, and /v2
has Triton's binary tensor extension."""


def assemble(routes: Sequence[Route]) -> Schema:
    paths, op_schemas = ops.describe(routes)
    for route in routes:
        if isinstance(route.operation, dict):
            paths.setdefault(route.path, {})[route.method.lower()] = route.operation
    first = [op.name for op in FORWARD_OPS if ops.tag_of(op) == op.name]
    tags = *first, "programs", "tensors", *map(ops.tag_of, FORWARD_OPS), "open inference", "server"
    return {
        "openapi": "3.1.0",
        "info": {"title": "gradwire", "version": __version__, "description": _DESCRIPTION},
        "tags": [{"name": name} for name in dict.fromkeys(tags)],
        "paths": paths,
        "components": {
            "schemas": v1_schemas.SCHEMAS | op_schemas | v2_schemas.SCHEMAS,
            "responses": {
                "Problem": response(ref("Problem"), "An error.", problems.MEDIA_TYPE),
                "InferenceError": response(ref("InferenceError"), "An error."),
            },
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"bearer": []}, {}],
    }
