"""Lets Schemathesis send msgpack, and hold msgpack replies to their schemas."""

import base64
import json

import msgpack
import schemathesis


@schemathesis.hook
def before_load_schema(context, document):
    """The document gives only JSON, and /v1 has the same fields in msgpack."""
    result = document["components"]["schemas"]["Result"]["properties"]
    result["data"] = {"anyOf": [result["data"], {"type": "string"}]}
    for path, methods in document["paths"].items():
        for operation in methods.values() if path.startswith("/v1/") else ():
            for message in operation.get("requestBody"), operation["responses"].get("200"):
                if message:
                    content = message["content"]
                    content["application/msgpack"] = {
                        "schema": content["application/json"]["schema"]
                    }


@schemathesis.serializer("application/msgpack")
def pack(context, value):
    """What msgpack has no type for, such as an integer past 64 bits, goes as its text."""
    return msgpack.packb(value, default=str, unicode_errors="surrogatepass")


@schemathesis.deserializer("application/msgpack")
def unpack(context, response):
    document = msgpack.unpackb(response.content)
    return json.loads(json.dumps(document, default=lambda data: base64.b64encode(data).decode()))
