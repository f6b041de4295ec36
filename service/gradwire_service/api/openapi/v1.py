"""The routes of /v1, with each op's typed from its record, and those that describe the server."""

import json
import textwrap

from gradwire._core import FORWARD_OPS, GRADIENTS, JVPS, REQUIRED, Attribute, Op

from ..v1.listing import MAX_PAGE
from .notation import BOOLEAN, STRING, Schema, body, nullable, operation, parameter, record, ref
from .schemas import DTYPE, NON_FINITE_NAME

_KEEP = parameter("keep", "query", BOOLEAN, "Leave the result on the server.")
_IDEMPOTENCY_KEY = parameter("Idempotency-Key", "header", STRING, "A repeat gives the same ids.")
_SESSION = parameter("X-Session-Id", "header", STRING, "What a gateway routes kept tensors by.")
_LIMIT = {"type": "integer", "minimum": 1, "maximum": MAX_PAGE}
_CURSOR = STRING | {"pattern": "^[0-9]{1,18}$"}
_PAGE = [
    parameter("limit", "query", _LIMIT, "The most in a page; by default all are listed."),
    parameter("after", "query", _CURSOR, "The `next` of the page before."),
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
# Most ops have one of these replies. Shared, each is one generated class and not a hundred.
_SHARED_REPLIES = {
    name: record(dict.fromkeys(outputs, ref(tensor)))
    for name, outputs, tensor in [
        ("ForwardReply", ["out"], "Result"),
        ("GradReply", ["x_grad"], "Result"),
        ("BinaryGradReply", ["x_grad", "y_grad"], "Result"),
        ("JvpReply", ["out_tangent"], "Result"),
        ("ShapeReply", ["out"], "TensorSpec"),
    ]
}
_SHARED = {"DType": DTYPE, "NonFinite": NON_FINITE_NAME, **_SHARED_REPLIES}


def _shared(schema: Schema) -> Schema:
    """`schema`, with a reference in place of each part that the document has by name."""
    if name := next((name for name, each in _SHARED.items() if each == schema), None):
        return ref(name)
    if "anyOf" in schema:
        return schema | {"anyOf": [_shared(each) for each in schema["anyOf"]]}
    return schema | {"items": _shared(schema["items"])} if "items" in schema else schema


def _attribute(each: Attribute) -> Schema:
    schema = _shared(nullable(each.kind.schema) if each.kind.nullable else each.kind.schema)
    default = "" if each.default is REQUIRED else f" Default: `{json.dumps(each.default)}`."
    aliases = dict.fromkeys(each.aliases, schema | {"description": f"Alias of {each.name}."})
    return {each.name: schema | {"description": (each.description + default).strip()}, **aliases}


def _request(op: Op) -> Schema:
    properties = {x.name: ref("InputTensor") | {"description": x.description} for x in op.inputs}
    for each in op.attributes:
        properties |= _attribute(each)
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


def _post(op: Op, route: str, summary: str, tensor: str) -> Schema:
    owner = op.derived_from or op
    post = operation(
        f"{owner.name}_{route}",
        tag_of(owner),
        summary,
        _shared(record(dict.fromkeys(op.outputs, ref(tensor)))),
        [] if route == "shape" else [_KEEP, _IDEMPOTENCY_KEY, _SESSION],
        description=_description(op),
        requestBody=body(ref(f"{op.name}_request"), op.example),
    )
    return {f"/v1/ops/{owner.name}/{route}": {"post": post}}


def _computing(op: Op) -> dict[str, Op]:
    """The record behind each of an op's routes that compute."""
    return {"forward": op} | ({"grad": GRADIENTS[op], "jvp": JVPS[op]} if op in GRADIENTS else {})


def _program_and_tensor_paths() -> Schema:
    result, writing = ref("Result"), [_IDEMPOTENCY_KEY, _SESSION]
    by_id = [parameter("id", "path", STRING, "From the reply that kept it."), _SESSION]
    key = _IDEMPOTENCY_KEY | {"description": "That of the call that made them.", "required": True}
    program = body(ref("Program"), _PROGRAM)
    tensor = body(ref("Tensor"), {"dtype": "float32", "data": [[1, 2], [3, 4]]})
    run = operation(
        "run", "programs", "Run a program.", ref("ProgramReply"), writing, requestBody=program
    )
    return {
        "/v1/run": {"post": run},
        "/v1/tensors": {
            "post": operation(
                "put", "tensors", "Keep a tensor.", result, writing, requestBody=tensor
            ),
            "get": operation(
                "list",
                "tensors",
                "The caller's kept tensors.",
                ref("TensorPage"),
                [*_PAGE, _SESSION],
            ),
            "delete": operation(
                "delete_by_key", "tensors", "Delete what a call has kept.", None, [key, _SESSION]
            ),
        },
        "/v1/tensors/{id}": {
            "get": operation("fetch", "tensors", "A kept tensor's data.", result, by_id),
            "delete": operation("delete", "tensors", "Delete a kept tensor.", None, by_id),
        },
        "/v1/tensors/{id}/renew": {
            "post": operation("renew", "tensors", "Put off a kept tensor's expiry.", None, by_id)
        },
    }


def _server_paths() -> Schema:
    op = parameter("op", "path", STRING, "Its name.", example="diag")
    operations = {
        "/v1/ops": operation("list_ops", "server", "The catalogue.", ref("Catalogue")),
        "/v1/ops/{op}": operation(
            "describe_op", "server", "One op of the catalogue.", ref("Op"), [op]
        ),
        "/v1/info": operation("info", "server", "The version, device and limits.", ref("Info")),
        "/healthz": operation("healthz", "server", "Whether the process works.", ref("Status")),
        "/readyz": operation("readyz", "server", "Whether it should be sent calls.", ref("Status")),
        "/metrics": operation(
            "metrics", "server", "Prometheus metrics.", STRING, media_type="text/plain"
        ),
    }
    return {path: {"get": each} for path, each in operations.items()}


def paths() -> Schema:
    found: Schema = {}
    for op in FORWARD_OPS:
        for route, each in _computing(op).items():
            found |= _post(each, route, each.summary, "Result")
        found |= _post(op, "shape", "The result's shape and dtype; -1 is unknown.", "TensorSpec")
    return found | _program_and_tensor_paths() | _server_paths()


def op_schemas() -> Schema:
    records = (each for op in FORWARD_OPS for each in _computing(op).values())
    return _SHARED_REPLIES | {f"{each.name}_request": _request(each) for each in records}
