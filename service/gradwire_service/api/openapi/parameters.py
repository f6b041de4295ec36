"""What the routes take in their paths, queries and headers, and examples of their bodies."""

from ..v1.tensors import MAX_PAGE
from ..v2.models import VERSION
from .notation import (
    ANY_OBJECT,
    BOOLEAN,
    INTEGER,
    STRING,
    Schema,
    body,
    list_of,
    parameter,
    record,
    ref,
)
from .schemas import VECTOR

OP = parameter("op", "path", STRING, "Its name.", example="diag")
KEEP = parameter("keep", "query", BOOLEAN, "Leave the result on the server.")
_KEY = parameter("Idempotency-Key", "header", STRING, "A repeat gives the same ids.")
_SESSION = parameter("X-Session-Id", "header", STRING, "What a gateway routes kept tensors by.")
WRITING = [_KEY, _SESSION]
_DELETE = parameter(
    "X-Delete-Tensors", "header", STRING, "Ids to delete first, with commas between."
)
RUN = [*WRITING, _DELETE]
BY_ID = [parameter("id", "path", STRING, "From the reply that kept it."), _SESSION]
_CALLER = parameter("caller", "query", STRING, "Whose; only an admin may name another.")
BY_KEY = [_KEY | {"description": "That of the call that made them."}, _CALLER, _SESSION]
BY_NAME = [
    parameter("name", "path", STRING, "Private, or shared/ and a name.", example="x"),
    _CALLER,
]
SAVED = [parameter("name", "query", STRING, "To list only this one."), _CALLER]
HEIR = [_CALLER | {"required": True}, parameter("to", "query", STRING, "Its heir.", required=True)]
REQUEST_ID = parameter("request_id", "path", STRING, "From /v1/usage.")
_LIMIT = {"type": "integer", "minimum": 1, "maximum": MAX_PAGE}
_CURSOR = STRING | {"pattern": "^[0-9]{1,18}$"}
PAGE = [
    parameter("limit", "query", _LIMIT, "The most in a page; by default all are listed."),
    parameter("after", "query", _CURSOR, "The `next` of the page before."),
    _SESSION,
]
MODEL = parameter("model", "path", STRING, "An op, or its gradient.", example="cumprod")
MODEL_VERSION = parameter("version", "path", STRING, "There is only one.", example=VERSION)

TENSOR = body(ref("Tensor"), {"dtype": "float32", "data": [[1, 2], [3, 4]]})
PROGRAM = body(
    ref("Program"),
    {
        "inputs": {"w": [0.1, 0.2]},
        "steps": [
            {"op": "multiply", "inputs": {"x": "w", "y": 3}, "out": "a"},
            {"op": "logsumexp", "inputs": {"x": "a"}, "out": "loss"},
        ],
        "loss": "loss",
        "fetch": ["loss", "w@GRAD"],
    },
)
INFERENCE = body(
    ref("InferenceRequest"),
    {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "data": [2, 3, 4]}]},
)
INDEX = body(ref("IndexRequest"), {"ready": True}, required=False)


def um_bridge(fields: list[str]) -> Schema:
    """The body of a request that names a model. Those `fields` that are no vectors are indices."""
    vectors = {"input": list_of(VECTOR), "sens": VECTOR, "vec": VECTOR}
    properties = {"name": STRING} | {name: vectors.get(name, INTEGER) for name in fields}
    config = ANY_OBJECT | {"description": "The op's attributes."}
    return body(record(properties | {"config": config}, list(properties)), None)
