"""The JSON schemas that the OpenAPI document shares among its routes."""

from typing import Any, TypeAlias

from gradwire._core import DTYPES, MAX_RANK, NUMBER_SCHEMA

from ..runtime.steps import MAX_STEPS

Schema: TypeAlias = dict[str, Any]

STRING, _INTEGER, _NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def list_of(items: Schema, **more: Any) -> Schema:
    return {"type": "array", "items": items, **more}


def map_of(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def nullable(schema: Schema) -> Schema:
    return {"anyOf": [schema, _NULL]}


def record(properties: Schema, required: list[str] | None = None, **more: Any) -> Schema:
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, **more}


_DTYPE = {"type": "string", "enum": list(DTYPES)}
_SHAPE = list_of({"type": "integer", "minimum": -1}, maxItems=MAX_RANK)
_LOD = list_of(list_of(_INTEGER), description="Offsets that split axis 0 into nested sequences.")
_BINARY = {
    "type": "string",
    "description": "Little-endian and row-major: a bin in msgpack, base64 in JSON.",
}
_OPERAND = {"anyOf": [STRING, {"type": "number"}]}
SCHEMAS = {
    "Values": {"anyOf": [*NUMBER_SCHEMA["anyOf"], {"type": "boolean"}, list_of(ref("Values"))]},
    "InputTensor": {
        "description": "A tensor, or just its values, which are then float64.",
        "anyOf": [
            ref("Values"),
            record(
                {
                    "dtype": nullable(_DTYPE),
                    "shape": nullable(_SHAPE),
                    "data": {"anyOf": [ref("Values"), _BINARY]},
                    "lod": nullable(_LOD),
                    "pad": {"description": "Ignored."},
                },
                [],
                additionalProperties=False,
            ),
            record({"id": STRING}, description="A tensor kept on the server."),
        ],
    },
    "KeptTensor": record(
        {"id": STRING, "dtype": _DTYPE, "shape": _SHAPE, "lod": _LOD}, ["id", "dtype", "shape"]
    ),
    "Result": {"anyOf": [ref("Tensor"), ref("KeptTensor")]},
    "Step": record(
        {
            "op": STRING,
            "inputs": map_of({"anyOf": [_OPERAND, list_of(_OPERAND)]}),
            "attrs": {"type": "object"},
            "out": {"anyOf": [STRING, list_of(STRING)]},
            "body": ref("Body"),
            "cond": ref("Body"),
        },
        ["op", "inputs", "out"],
        additionalProperties=False,
    ),
    "Body": record(
        {"inputs": list_of(STRING), "steps": list_of(ref("Step")), "outputs": list_of(_OPERAND)},
        [],
        additionalProperties=False,
        description="A function of `inputs`, which also sees the names around it.",
    ),
    "Program": record(
        {
            "inputs": map_of(ref("InputTensor")),
            "steps": list_of(ref("Step"), maxItems=MAX_STEPS),
            "loss": STRING,
            "out_grads": map_of(STRING),
            "tangents": map_of(STRING),
            "fetch": list_of(STRING),
            "keep": list_of(STRING),
            "store": {"type": "boolean", "description": "Also store the program, and give its id."},
            "program": {**STRING, "description": "A stored program's id, in place of its steps."},
            "explain": {"type": "boolean", "description": "Describe the kernels, and run none."},
        },
        [],
        additionalProperties=False,
    ),
    "Tensor": record(
        {
            "dtype": _DTYPE,
            "shape": _SHAPE,
            "data": {"anyOf": [list_of(NUMBER_SCHEMA), list_of({"type": "boolean"}), _BINARY]},
            "lod": _LOD,
        },
        ["dtype", "shape", "data"],
    ),
    "TensorSpec": record({"dtype": _DTYPE, "shape": _SHAPE, "lod": _LOD}, ["dtype", "shape"]),
    "Op": record(
        {
            "name": STRING,
            "aliases": list_of(STRING),
            "group": STRING,
            "summary": STRING,
            "formula": STRING,
            "inputs": list_of({"type": "object"}),
            "attributes": list_of({"type": "object"}),
            "outputs": list_of(STRING),
            "dtypes": list_of(_DTYPE),
            "in_place": {"type": "boolean"},
            "example": {"type": "object"},
            "grad": nullable(ref("Op")),
        }
    ),
    "Problem": record(
        {
            "status": _INTEGER,
            "title": STRING,
            "detail": STRING,
            "code": STRING,
            "field": STRING,
        },
        ["status", "title", "detail", "code"],
    ),
}
