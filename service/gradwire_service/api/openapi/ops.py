"""The routes under /v1/ops/{op}/, described for each op from its records."""

import json
import textwrap
from collections.abc import Iterable

from gradwire._core import FORWARD_OPS, GRADIENTS, REQUIRED, Attribute, Op

from ...runtime.reading.derivatives import WITH_RESULTS
from ..routing import EachOp, Route
from .notation import Schema, body, nullable, operation, record, ref
from .parameters import KEEP, WRITING
from .schemas import DTYPE, NON_FINITE_NAME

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
    schema = _shared(nullable(each.type.schema) if each.type.nullable else each.type.schema)
    default = "" if each.default is REQUIRED else f" Default: `{json.dumps(each.default)}`."
    aliases = dict.fromkeys(each.aliases, schema | {"description": f"Alias of {each.name}."})
    return {each.name: schema | {"description": (each.description + default).strip()}, **aliases}


def _request(op: Op, route: str) -> Schema:
    """`grad` is described without `wrt`, so that its reply is sure to have every gradient."""
    properties = {x.name: ref("InputTensor") | {"description": x.description} for x in op.inputs}
    for each in (
        op.derived_from.attributes if op.derived_from and route == "grad" else op.attributes
    ):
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


def _operation(op: Op, route: str, shapes_only: bool) -> Schema:
    owner = op.derived_from or op
    tensor = ref("TensorSpec" if shapes_only else "Result")
    # Where there are several inputs, `wrt` says which of their derivatives come.
    chosen = route in WITH_RESULTS and len(GRADIENTS[owner].outputs) > 1
    return operation(
        tag_of(owner),
        f"{owner.name}_{route}",
        "The result's shape and dtype; -1 is unknown." if shapes_only else op.summary,
        _shared(record(dict.fromkeys(op.outputs, tensor), list(owner.outputs) if chosen else None)),
        [] if shapes_only else [KEEP, *WRITING],
        body(ref(f"{op.name}_request"), op.example),
        description=_description(op),
    )


def describe(routes: Iterable[Route]) -> tuple[Schema, Schema]:
    """The paths of those routes that are described for each op, and the schemas that they name."""
    rows = [(route, route.operation) for route in routes if isinstance(route.operation, EachOp)]
    paths, schemas = {}, dict(_SHARED_REPLIES)
    for op in FORWARD_OPS:
        for route, (record_of, shapes_only) in rows:
            if applied := record_of(op):
                name = route.path.rpartition("/")[2]
                described = _operation(applied, name, shapes_only)
                paths[route.path.format(op=op.name)] = {route.method.lower(): described}
                schemas[f"{applied.name}_request"] = _request(applied, name)
    return paths, schemas
