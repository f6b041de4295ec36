"""The JSON schemas of the Open Inference Protocol."""

from ..v2.datatypes import DATATYPES
from .notation import (
    ANY_OBJECT,
    BOOLEAN,
    INTEGER,
    STRING,
    list_of,
    record,
    ref,
)
from .v1_schemas import FLAT_VALUES, NESTED_VALUES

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
