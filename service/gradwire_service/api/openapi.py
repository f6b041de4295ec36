"""The OpenAPI document, with each op's routes typed from its record."""

from typing import Any, TypeAlias

from gradwire import __version__
from gradwire._dtypes import DTYPES
from gradwire._wire.lists import MAX_RANK

from ..ops import FORWARD_OPS, GRADIENTS
from ..ops.attributes import NUMBER_SCHEMA
from ..ops.record import Op
from . import problems
from .formats import Format

Schema: TypeAlias = dict[str, Any]

_STRING, _INTEGER, _NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _list(items: Schema, **more: Any) -> Schema:
    return {"type": "array", "items": items, **more}


def _nullable(schema: Schema) -> Schema:
    return {"anyOf": [schema, _NULL]}


def _object(properties: Schema, required: list[str] | None = None, **more: Any) -> Schema:
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, **more}


_DTYPE = {"type": "string", "enum": list(DTYPES)}
_SHAPE = _list({"type": "integer", "minimum": -1}, maxItems=MAX_RANK)
_LOD = _list(_list(_INTEGER), description="Offsets that split axis 0 into nested sequences.")
_BINARY = {
    "type": "string",
    "description": "Little-endian and row-major: a bin in msgpack, base64 in JSON.",
}
_SCHEMAS = {
    "Values": {"anyOf": [*NUMBER_SCHEMA["anyOf"], _list(_ref("Values"))]},
    "InputTensor": {
        "description": "A tensor, or just its values, which are then float64.",
        "anyOf": [
            _ref("Values"),
            _object(
                {
                    "dtype": _nullable(_DTYPE),
                    "shape": _nullable(_SHAPE),
                    "data": {"anyOf": [_ref("Values"), _BINARY]},
                    "lod": _nullable(_LOD),
                    "pad": {"description": "Ignored."},
                },
                [],
                additionalProperties=False,
            ),
        ],
    },
    "Tensor": _object(
        {
            "dtype": _DTYPE,
            "shape": _SHAPE,
            "data": {"anyOf": [_list(NUMBER_SCHEMA), _BINARY]},
            "lod": _LOD,
        },
        ["dtype", "shape", "data"],
    ),
    "TensorSpec": _object({"dtype": _DTYPE, "shape": _SHAPE, "lod": _LOD}, ["dtype", "shape"]),
    "Op": _object(
        {
            "name": _STRING,
            "aliases": _list(_STRING),
            "summary": _STRING,
            "formula": _STRING,
            "inputs": _list({"type": "object"}),
            "attributes": _list({"type": "object"}),
            "output": _STRING,
            "dtypes": _list(_DTYPE),
            "in_place": {"type": "boolean"},
            "example": {"type": "object"},
            "grad": _nullable(_ref("Op")),
        }
    ),
    "Problem": _object(
        {
            "status": _INTEGER,
            "title": _STRING,
            "detail": _STRING,
            "code": _STRING,
            "field": _STRING,
        },
        ["status", "title", "detail", "code"],
    ),
}


def _operation(name: str, tag: str, summary: str, reply: Schema, **more: Any) -> Schema:
    problem = {
        "description": "An error.",
        "content": {problems.MEDIA_TYPE: {"schema": _ref("Problem")}},
    }
    success = {"description": "Success.", "content": {f.value: {"schema": reply} for f in Format}}
    responses = {"200": success, "4XX": problem, "5XX": problem}
    return {"operationId": name, "tags": [tag], "summary": summary, "responses": responses, **more}


def _request(op: Op) -> Schema:
    properties: Schema = {}
    for tensor in op.inputs:
        schema = _nullable(_ref("InputTensor")) | {"description": tensor.description}
        properties[tensor.name] = schema
        properties |= dict.fromkeys(tensor.aliases, schema | {"deprecated": True})
    for each in op.attributes:
        schema = _nullable(each.kind.schema) if each.kind.nullable else each.kind.schema
        properties[each.name] = schema | {"description": each.description, "default": each.default}
        properties |= dict.fromkeys(
            each.aliases, schema | {"description": f"Alias of {each.name}."}
        )
    required = [each.name for each in op.inputs if each.required]
    return _object(properties, required, additionalProperties=False)


def _post(op: Op, route: str, summary: str, reply: str) -> Schema:
    owner, schema = op.gradient_of or op, _ref(f"{op.name}_request")
    content = {
        Format.JSON.value: {"schema": schema, "example": op.example},
        Format.MSGPACK.value: {"schema": schema},
    }
    operation = _operation(
        f"{owner.name}_{route}",
        owner.name,
        summary,
        _object({op.output: _ref(reply)}),
        description=f"{op.formula}\n\ndtypes: {', '.join(dtype.name for dtype in op.dtypes)}",
        requestBody={"required": True, "content": content},
    )
    return {f"/v1/ops/{owner.name}/{route}": {"post": operation}}


def document() -> Schema:
    paths: Schema = {}
    schemas: Schema = dict(_SCHEMAS)
    for op in FORWARD_OPS:
        paths |= _post(op, "forward", op.summary, "Tensor")
        schemas[f"{op.name}_request"] = _request(op)
        if gradient := GRADIENTS.get(op):
            paths |= _post(gradient, "grad", gradient.summary, "Tensor")
            schemas[f"{gradient.name}_request"] = _request(gradient)
        paths |= _post(op, "shape", "The result's shape and dtype; -1 is unknown.", "TensorSpec")

    op_name = {"name": "op", "in": "path", "required": True, "schema": _STRING, "example": "diag"}
    info = _object({"version": _STRING, "device": _STRING, "limits": {"type": "object"}})
    status = _object({"status": _STRING})
    for path, name, summary, reply in [
        ("/v1/ops", "list_ops", "The catalogue.", _object({"ops": _list(_ref("Op"))})),
        ("/v1/ops/{op}", "describe_op", "One op of the catalogue.", _ref("Op")),
        ("/v1/info", "info", "The version, device and limits.", info),
        ("/healthz", "healthz", "Whether the process works.", status),
        ("/readyz", "readyz", "Whether it should be sent calls.", status),
    ]:
        parameters = [op_name] if "{op}" in path else []
        paths[path] = {"get": _operation(name, "server", summary, reply, parameters=parameters)}

    return {
        "openapi": "3.1.0",
        "info": {
            "title": "gradwire",
            "version": __version__,
            "description": "Tensor ops and their gradients, in JSON or msgpack.",
        },
        "paths": paths,
        "components": {"schemas": schemas},
    }
