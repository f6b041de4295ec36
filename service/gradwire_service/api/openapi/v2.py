"""The routes of the Open Inference Protocol, in their JSON form."""

from ..v2 import DATATYPES, MODEL_VERSION
from .notation import (
    ANY_OBJECT,
    BOOLEAN,
    INTEGER,
    STRING,
    Schema,
    body,
    list_of,
    operation,
    parameter,
    record,
    ref,
)
from .schemas import FLAT_VALUES, NESTED_VALUES

TAG = "open inference"

_TENSOR = {"name": STRING, "datatype": ref("Datatype"), "shape": list_of(INTEGER)}
_CONFIGURED = {"name": STRING, "data_type": STRING, "dims": list_of(INTEGER)}
SCHEMAS = {
    "Datatype": {"type": "string", "enum": DATATYPES},
    "InferenceInput": record(_TENSOR | {"data": NESTED_VALUES}, list(_TENSOR)),
    "InferenceOutput": record(_TENSOR | {"data": FLAT_VALUES}),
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

_MODEL = parameter("model", "path", STRING, "An op, or its gradient.", example="cumprod")
_VERSION = parameter("version", "path", STRING, "There is only one.", example=MODEL_VERSION)
_INFERENCE = body(
    ref("InferenceRequest"),
    {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "data": [2, 3, 4]}]},
)
_INDEX = body(ref("IndexRequest"), {"ready": True}, required=False)
# The end of each path, its operation's name, summary and reply, and the body that it takes.
_OF_A_MODEL = [
    ("/infer", "infer", "Apply an op.", ref("InferenceReply"), _INFERENCE),
    ("", "model_metadata", "An op's inputs and outputs.", ref("ModelMetadata"), None),
    ("/config", "model_config", "The same, in Triton's form.", ref("ModelConfig"), None),
    ("/ready", "model_ready", "Whether an op can be called.", ref("ModelReadiness"), None),
]
_OF_THE_SERVER = [
    ("/repository/index", "repository_index", "Every model.", list_of(ref("IndexEntry")), _INDEX),
    ("", "server_metadata", "The server's version and extensions.", ref("ServerMetadata"), None),
    ("/health/live", "server_live", "Whether the process works.", ref("ServerHealth"), None),
    ("/health/ready", "server_ready", "Whether to send it calls.", ref("ServerHealth"), None),
]


def paths() -> Schema:
    found = {}
    for start, suffix, parameters, routes in [
        ("/v2/models/{model}", "", [_MODEL], _OF_A_MODEL),
        ("/v2/models/{model}/versions/{version}", "_by_version", [_MODEL, _VERSION], _OF_A_MODEL),
        ("/v2", "", [], _OF_THE_SERVER),
    ]:
        for end, name, summary, reply, request in routes:
            each = operation(name + suffix, TAG, summary, reply, parameters, "InferenceError")
            post = {"post": each | {"requestBody": request}}
            found[start + end] = post if request else {"get": each}
    return found
