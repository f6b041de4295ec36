"""The OpenAPI document, with each op's routes typed from its record."""

import textwrap
from typing import Any

from gradwire import __version__
from gradwire._core import FORWARD_OPS, GRADIENTS, JVPS, REQUIRED, Op

from . import problems
from .formats import Format
from .listing import MAX_PAGE
from .schemas import SCHEMAS, STRING, Schema, list_of, map_of, nullable, record, ref


def _parameter(name: str, place: str, schema: Schema, description: str) -> Schema:
    return {"name": name, "in": place, "schema": schema, "description": description}


_KEEP = _parameter("keep", "query", {"type": "boolean"}, "Leave the result on the server.")
_IDEMPOTENCY_KEY = _parameter("Idempotency-Key", "header", STRING, "A repeat gives the same ids.")
_SESSION = _parameter("X-Session-Id", "header", STRING, "What a gateway routes kept tensors by.")
_LIMIT = {"type": "integer", "minimum": 1, "maximum": MAX_PAGE}
_CURSOR = STRING | {"pattern": "^[0-9]{1,18}$"}
_PAGE = [
    _parameter("limit", "query", _LIMIT, "The most in a page; by default all are listed."),
    _parameter("after", "query", _CURSOR, "The `next` of the page before."),
]
_PROGRAM = {
    "inputs": {"w": [0.1, 0.2]},
    "steps": [
        {"op": "multiply", "inputs": {"x": "w", "y": 3}, "out": "a"},
        {"op": "logsumexp", "inputs": {"x": "a"}, "out": "loss"},
    ],
    "loss": "loss",
    "fetch": ["loss", "w@GRAD"],
}


def _operation(name: str, tag: str, summary: str, reply: Schema, **more: Any) -> Schema:
    problem = {
        "description": "An error.",
        "content": {problems.MEDIA_TYPE: {"schema": ref("Problem")}},
    }
    success = {"description": "Success.", "content": {f.value: {"schema": reply} for f in Format}}
    responses = {"200": success, "4XX": problem, "5XX": problem}
    return {"operationId": name, "tags": [tag], "summary": summary, "responses": responses, **more}


def _body(schema: Schema, example: object) -> Schema:
    content = {
        Format.JSON.value: {"schema": schema, "example": example},
        Format.MSGPACK.value: {"schema": schema},
    }
    return {"required": True, "content": content}


def _request(op: Op) -> Schema:
    properties: Schema = {}
    for tensor in op.inputs:
        schema = nullable(ref("InputTensor")) | {"description": tensor.description}
        properties[tensor.name] = schema
        properties |= dict.fromkeys(tensor.aliases, schema | {"deprecated": True})
    for each in op.attributes:
        schema = nullable(each.kind.schema) if each.kind.nullable else each.kind.schema
        default = {} if each.default is REQUIRED else {"default": each.default}
        properties[each.name] = schema | {"description": each.description} | default
        properties |= dict.fromkeys(
            each.aliases, schema | {"description": f"Alias of {each.name}."}
        )
    required = [each.name for each in op.inputs if each.required]
    required += [each.name for each in op.attributes if each.default is REQUIRED]
    return record(properties, required, additionalProperties=False)


def tag_of(op: Op) -> str:
    return op.name if op.group in ("main", "own") else op.group


def _description(op: Op) -> str:
    """In Markdown, which shows an indented block as plain text."""
    if op.group == "own":
        return textwrap.indent(op.formula, "    ")
    return f"{op.formula}\n\ndtypes: {', '.join(dtype.name for dtype in op.dtypes)}"


def _post(op: Op, route: str, summary: str, reply: str) -> Schema:
    owner = op.derived_from or op
    operation = _operation(
        f"{owner.name}_{route}",
        tag_of(owner),
        summary,
        record(dict.fromkeys(op.outputs, ref(reply))),
        description=_description(op),
        requestBody=_body(ref(f"{op.name}_request"), op.example),
        parameters=[] if route == "shape" else [_KEEP, _IDEMPOTENCY_KEY, _SESSION],
    )
    return {f"/v1/ops/{owner.name}/{route}": {"post": operation}}


def _deletion(name: str, summary: str, parameters: list[Schema]) -> Schema:
    operation = _operation(name, "tensors", summary, {}, parameters=parameters)
    del operation["responses"]["200"]
    operation["responses"]["204"] = {"description": "It is gone, or never was."}
    return operation


def _kept_tensor_paths() -> Schema:
    kept, writing = ref("KeptTensor"), [_IDEMPOTENCY_KEY, _SESSION]
    by_id = [{"name": "id", "in": "path", "required": True, "schema": STRING}, _SESSION]
    put = _body(ref("InputTensor"), {"dtype": "float32", "data": [[1, 2], [3, 4]]})
    listing = record({"tensors": list_of(kept), "next": nullable(STRING)})
    outputs = record(
        {"outputs": map_of(ref("Result")), "program": STRING, "explanation": STRING}, []
    )
    key = _IDEMPOTENCY_KEY | {"description": "That of the call that made them.", "required": True}
    run = {"requestBody": _body(ref("Program"), _PROGRAM), "parameters": writing}
    return {
        "/v1/run": {"post": _operation("run", "programs", "Run a program.", outputs, **run)},
        "/v1/tensors": {
            "post": _operation(
                "put", "tensors", "Keep a tensor.", kept, requestBody=put, parameters=writing
            ),
            "get": _operation(
                "list",
                "tensors",
                "The caller's kept tensors.",
                listing,
                parameters=[*_PAGE, _SESSION],
            ),
            "delete": _deletion("delete_by_key", "Delete what a call has kept.", [key, _SESSION]),
        },
        "/v1/tensors/{id}": {
            "get": _operation(
                "fetch", "tensors", "A kept tensor's data.", ref("Tensor"), parameters=by_id
            ),
            "delete": _deletion("delete", "Delete a kept tensor.", by_id),
        },
    }


def document() -> Schema:
    paths: Schema = {}
    schemas: Schema = dict(SCHEMAS)
    for op in FORWARD_OPS:
        derived = {"grad": GRADIENTS[op], "jvp": JVPS[op]} if op in GRADIENTS else {}
        for route, each in {"forward": op, **derived}.items():
            paths |= _post(each, route, each.summary, "Result")
            schemas[f"{each.name}_request"] = _request(each)
        paths |= _post(op, "shape", "The result's shape and dtype; -1 is unknown.", "TensorSpec")
    paths |= _kept_tensor_paths()

    op_name = {"name": "op", "in": "path", "required": True, "schema": STRING, "example": "diag"}
    info = record({"version": STRING, "device": STRING, "limits": {"type": "object"}})
    status = record({"status": STRING})
    for path, name, summary, reply in [
        ("/v1/ops", "list_ops", "The catalogue.", record({"ops": list_of(ref("Op"))})),
        ("/v1/ops/{op}", "describe_op", "One op of the catalogue.", ref("Op")),
        ("/v1/info", "info", "The version, device and limits.", info),
        ("/healthz", "healthz", "Whether the process works.", status),
        ("/readyz", "readyz", "Whether it should be sent calls.", status),
    ]:
        parameters = [op_name] if "{op}" in path else []
        paths[path] = {"get": _operation(name, "server", summary, reply, parameters=parameters)}

    first = [op.name for op in FORWARD_OPS if tag_of(op) == op.name]
    tags = *first, "programs", "tensors", *map(tag_of, FORWARD_OPS), "server"
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "gradwire",
            "version": __version__,
            "description": "Tensor ops and their gradients, in JSON or msgpack.",
        },
        "tags": [{"name": name} for name in dict.fromkeys(tags)],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"bearer": []}, {}],
    }
