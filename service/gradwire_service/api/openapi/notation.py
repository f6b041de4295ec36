"""Short ways to write JSON schemas and OpenAPI operations."""

from collections.abc import Sequence
from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]

JSON = "application/json"
STRING, INTEGER, BOOLEAN = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
ANY_OBJECT = {"type": "object", "additionalProperties": True}


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def list_of(items: Schema, **more: Any) -> Schema:
    return {"type": "array", "items": items, **more}


def map_of(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def nullable(schema: Schema) -> Schema:
    return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}


def record(properties: Schema, required: list[str] | None = None, **more: Any) -> Schema:
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, **more}


def parameter(name: str, place: str, schema: Schema, description: str, **more: Any) -> Schema:
    required = {"required": True} if place == "path" else {}
    fields = {"name": name, "in": place, "schema": schema, "description": description}
    return fields | required | more


def body(schema: Schema, example: object, required: bool = True) -> Schema:
    content = {"schema": schema, "example": example} if example else {"schema": schema}
    return {"required": required, "content": {JSON: content}}


def response(schema: Schema, description: str = "Success.", media_type: str = JSON) -> Schema:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def operation(
    tag: str,
    name: str,
    summary: str,
    reply: Schema | None = None,
    parameters: Sequence[Schema] = (),
    request: Schema | None = None,
    error: str = "Problem",
    media_type: str = JSON,
    **more: Any,
) -> Schema:
    """With no `reply`, success is 204. `error` names one of the document's shared responses."""
    if reply is None:
        success = {"204": {"description": "Success."}}
    else:
        success = {"200": response(reply, media_type=media_type)}
    failure = {"$ref": f"#/components/responses/{error}"}
    return {
        "operationId": name,
        "tags": [tag],
        "summary": summary,
        "parameters": list(parameters),
        "responses": success | {"4XX": failure, "5XX": failure},
        **more,
        **({"requestBody": request} if request else {}),
    }
