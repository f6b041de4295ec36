"""The JSON schemas that the routes of /v1 share."""

from gradwire._core import DTYPES, MAX_RANK, NON_FINITE

from ...runtime.reading.steps import MAX_STEPS
from .notation import (
    ANY_OBJECT,
    BOOLEAN,
    INTEGER,
    STRING,
    list_of,
    map_of,
    nullable,
    record,
    ref,
)

DTYPE = {"type": "string", "enum": list(DTYPES)}
NON_FINITE_NAME = {"type": "string", "enum": list(NON_FINITE)}

_NUMBER = {"type": "number"}
_SCALARS = [_NUMBER, BOOLEAN, ref("NonFinite")]
NESTED_VALUES = list_of({}, description="Numbers or booleans, flat or nested to any depth.")
FLAT_VALUES = list_of({"anyOf": _SCALARS}, description="In row-major order.")

_SHAPE = list_of({"type": "integer", "minimum": -1}, maxItems=MAX_RANK)
_LOD = list_of(list_of(INTEGER), description="Offsets that split axis 0 into nested sequences.")
_SPEC = {"dtype": ref("DType"), "shape": _SHAPE, "lod": _LOD}
_BASE64 = STRING | {"description": "The little-endian, row-major bytes in base64."}
_OPERAND = {"anyOf": [STRING, _NUMBER]}
_FIELD = {"name": STRING, "aliases": list_of(STRING), "description": STRING, "required": BOOLEAN}

SCHEMAS = {
    "DType": DTYPE,
    "NonFinite": NON_FINITE_NAME,
    "Tensor": record(
        _SPEC
        | {
            "data": {"anyOf": [NESTED_VALUES, _NUMBER, BOOLEAN, _BASE64]},
            "id": STRING | {"description": "A tensor kept on the server, in place of the rest."},
        },
        [],
        additionalProperties=False,
    ),
    "InputTensor": {
        "description": "A tensor, an earlier result, or just values, which are then float64.",
        "anyOf": [NESTED_VALUES, _NUMBER, ref("NonFinite"), ref("Tensor"), ref("Result")],
    },
    "Result": record(
        _SPEC | {"data": FLAT_VALUES, "id": STRING},
        ["dtype", "shape"],
        description="A tensor with its `data`, or with its `id` if it stays on the server.",
    ),
    "TensorSpec": record(_SPEC, ["dtype", "shape"]),
    "TensorPage": record({"tensors": list_of(ref("Result")), "next": nullable(STRING)}),
    "Step": record(
        {
            "op": STRING,
            "inputs": map_of({"anyOf": [STRING, _NUMBER, list_of(_OPERAND)]}),
            "attrs": ANY_OBJECT,
            "out": {"anyOf": [STRING, list_of(STRING)]},
            "body": ref("Body"),
            "cond": ref("Body"),
        },
        ["op", "out"],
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
            "store": BOOLEAN | {"description": "Also store the program, and give its id."},
            "program": STRING | {"description": "A stored program's id, in place of its steps."},
            "explain": BOOLEAN | {"description": "Describe the kernels, and run none."},
        },
        [],
        additionalProperties=False,
    ),
    "ProgramReply": record(
        {"outputs": map_of(ref("Result")), "program": STRING, "explanation": STRING}, []
    ),
    "OpInput": record(_FIELD | {"reads": STRING, "unless": STRING}, [*_FIELD, "reads"]),
    "OpAttribute": record(_FIELD | {"accepts": STRING, "default": {}}),
    "Op": record(
        {
            "name": STRING,
            "aliases": list_of(STRING),
            "group": STRING,
            "summary": STRING,
            "formula": STRING,
            "inputs": list_of(ref("OpInput")),
            "attributes": list_of(ref("OpAttribute")),
            "outputs": list_of(STRING),
            "dtypes": list_of(ref("DType")),
            "in_place": BOOLEAN,
            "example": ANY_OBJECT,
            "grad": nullable(ref("Op")),
        }
    ),
    "Catalogue": record({"ops": list_of(ref("Op"))}),
    "Info": record({"version": STRING, "device": STRING, "limits": map_of(INTEGER)}),
    "Status": record({"status": STRING}),
    "Problem": record(
        {"status": INTEGER, "title": STRING, "detail": STRING, "code": STRING, "field": STRING},
        ["status", "title", "detail", "code"],
    ),
}
