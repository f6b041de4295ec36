"""The JSON schemas that routes share: those of /v1, the Open Inference Protocol and UM-Bridge."""

from gradwire._core import DTYPES, MAX_RANK, NON_FINITE

from ...runtime.reading.steps import MAX_STEPS
from ..v2.datatypes import DATATYPES
from .notation import ANY_OBJECT, BOOLEAN, INTEGER, STRING, list_of, map_of, nullable, record, ref

DTYPE = {"type": "string", "enum": list(DTYPES)}
NON_FINITE_NAME = {"type": "string", "enum": list(NON_FINITE)}

_NUMBER = {"type": "number"}
_SCALARS = [_NUMBER, BOOLEAN, ref("NonFinite")]
_NESTED_VALUES = list_of({}, description="Numbers or booleans, flat or nested to any depth.")
_FLAT_VALUES = list_of({"anyOf": _SCALARS}, description="In row-major order.")

_SHAPE = list_of({"type": "integer", "minimum": -1}, maxItems=MAX_RANK)
_LOD = list_of(list_of(INTEGER), description="Offsets that split axis 0 into nested sequences.")
_SPEC = {"dtype": ref("DType"), "shape": _SHAPE, "lod": _LOD}
_BASE64 = STRING | {"description": "The little-endian, row-major bytes in base64."}
_OPERAND = {"anyOf": [STRING, _NUMBER]}
_FIELD = {"name": STRING, "aliases": list_of(STRING), "description": STRING, "required": BOOLEAN}

V1 = {
    "DType": DTYPE,
    "NonFinite": NON_FINITE_NAME,
    "Tensor": record(
        _SPEC
        | {
            "data": {"anyOf": [_NESTED_VALUES, _NUMBER, BOOLEAN, _BASE64]},
            "id": STRING | {"description": "A tensor kept on the server, in place of the rest."},
            "name": STRING | {"description": "A saved tensor, in place of the rest."},
            "modified": STRING | {"description": "With a name, the only version that will do."},
        },
        [],
        additionalProperties=False,
    ),
    "InputTensor": {
        "description": "A tensor, an earlier result, or just values, which are then float64.",
        "anyOf": [_NESTED_VALUES, _NUMBER, ref("NonFinite"), ref("Tensor"), ref("Result")],
    },
    "Result": record(
        _SPEC | {"data": _FLAT_VALUES, "id": STRING},
        ["dtype", "shape"],
        description="A tensor with its `data`, or with its `id` if it stays on the server.",
    ),
    "TensorSpec": record(_SPEC, ["dtype", "shape"]),
    "TensorPage": record({"tensors": list_of(ref("Result")), "next": nullable(STRING)}),
    "Saved": record(
        _SPEC | dict.fromkeys(["name", "modified", "maker", "error"], STRING),
        ["name", "modified", "maker"],
        description="A file that cannot be used has an `error` in place of its dtype and shape.",
    ),
    "SavedList": record({"data": list_of(ref("Saved"))}),
    "Names": record({"names": list_of(STRING)}),
    "RunningCall": record({"request_id": STRING, "op": STRING, "seconds": _NUMBER}),
    "CallerUsage": record(
        {
            "name": STRING,
            "kept_bytes": INTEGER,
            "saved_bytes": INTEGER,
            "compute_seconds": _NUMBER,
            "running": list_of(ref("RunningCall")),
        }
    ),
    "Usage": record({"callers": list_of(ref("CallerUsage"))}),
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
            "also_fetch": list_of(STRING) | {"description": "Kept names, to get as name@DATA too."},
            "store": BOOLEAN | {"description": "Also store the program, and give its id."},
            "program": STRING | {"description": "A stored program's id, in place of its steps."},
            "explain": BOOLEAN | {"description": "Describe the kernels, and run none."},
            "profile": BOOLEAN | {"description": "Describe and time them, and give no results."},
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
            "version": nullable(STRING),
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

_TENSOR = {"name": STRING, "datatype": ref("Datatype"), "shape": list_of(INTEGER)}
_CONFIGURED = {"name": STRING, "data_type": STRING, "dims": list_of(INTEGER)}
V2 = {
    "Datatype": {"type": "string", "enum": DATATYPES},
    "InferenceInput": record(_TENSOR | {"data": _NESTED_VALUES}, list(_TENSOR)),
    "InferenceOutput": record(_TENSOR | {"data": _FLAT_VALUES}),
    "RequestedOutput": record({"name": STRING}),
    "InferenceRequest": record(
        {
            "id": STRING,
            "parameters": ANY_OBJECT | {"description": "The op's attributes."},
            "inputs": list_of(ref("InferenceInput")),
            "outputs": list_of(ref("RequestedOutput"), description="By default, all of them."),
        },
        ["inputs"],
    ),
    "InferenceReply": record(
        {
            "model_name": STRING,
            "model_version": STRING,
            "id": STRING,
            "outputs": list_of(ref("InferenceOutput")),
        },
        ["model_name", "model_version", "outputs"],
    ),
    "TensorMetadata": record(_TENSOR),
    "ModelMetadata": record(
        {
            "name": STRING,
            "versions": list_of(STRING),
            "platform": STRING,
            "inputs": list_of(ref("TensorMetadata")),
            "outputs": list_of(ref("TensorMetadata")),
        }
    ),
    "TensorConfig": record(_CONFIGURED | {"optional": BOOLEAN}, list(_CONFIGURED)),
    "ModelConfig": record(
        {
            "name": STRING,
            "platform": STRING,
            "max_batch_size": INTEGER,
            "input": list_of(ref("TensorConfig")),
            "output": list_of(ref("TensorConfig")),
        }
    ),
    "ModelReadiness": record({"name": STRING, "ready": BOOLEAN}),
    "IndexRequest": record({"ready": BOOLEAN}, [], additionalProperties=False),
    "IndexEntry": record(dict.fromkeys(["name", "version", "state", "reason"], STRING)),
    "ServerMetadata": record({"name": STRING, "version": STRING, "extensions": list_of(STRING)}),
    "ServerHealth": record({"live": BOOLEAN, "ready": BOOLEAN}, ["live"]),
    "InferenceError": record({"error": STRING}),
}

VECTOR = list_of(_NUMBER)
_OPERATIONS = "Evaluate", "Gradient", "ApplyJacobian", "ApplyHessian"
UM_BRIDGE = {
    "UmInfo": record({"protocolVersion": _NUMBER, "models": list_of(STRING)}),
    "UmSupport": record({"support": record(dict.fromkeys(_OPERATIONS, BOOLEAN))}),
    "UmInputSizes": record({"inputSizes": list_of(INTEGER)}),
    "UmOutputSizes": record({"outputSizes": list_of(INTEGER)}),
    "UmResults": record({"output": list_of(VECTOR)}),
    "UmVector": record({"output": VECTOR}),
    "UmError": record({"error": record({"type": STRING, "message": STRING})}),
}
