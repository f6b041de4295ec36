"""The whole document, from its parts."""

from gradwire import __version__
from gradwire._core import FORWARD_OPS

from ..transport import problems
from . import v1, v2
from .notation import Schema, ref, response
from .schemas import SCHEMAS

_DESCRIPTION = """Tensor ops and their gradients.

This document gives each call in JSON. For large tensors, /v1 takes and gives the same fields in
msgpack (`Content-Type: application/msgpack`), with `data` as a bin of little-endian values, and /v2
has Triton's binary tensor extension."""


def document() -> Schema:
    first = [op.name for op in FORWARD_OPS if v1.tag_of(op) == op.name]
    tags = *first, "programs", "tensors", *map(v1.tag_of, FORWARD_OPS), v2.TAG, "server"
    return {
        "openapi": "3.1.0",
        "info": {"title": "gradwire", "version": __version__, "description": _DESCRIPTION},
        "tags": [{"name": name} for name in dict.fromkeys(tags)],
        "paths": v1.paths() | v2.paths(),
        "components": {
            "schemas": SCHEMAS | v1.op_schemas() | v2.SCHEMAS,
            "responses": {
                "Problem": response(ref("Problem"), "An error.", problems.MEDIA_TYPE),
                "InferenceError": response(ref("InferenceError"), "An error."),
            },
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"bearer": []}, {}],
    }
