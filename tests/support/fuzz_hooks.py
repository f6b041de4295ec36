"""Lets Schemathesis send msgpack, and hold msgpack replies to their schemas."""

import base64
import json

import msgpack
import schemathesis


@schemathesis.serializer("application/msgpack")
def pack(context, value):
    """What msgpack has no type for, such as an integer past 64 bits, goes as its text."""
    return msgpack.packb(value, default=str, unicode_errors="surrogatepass")


@schemathesis.deserializer("application/msgpack")
def unpack(context, response):
    document = msgpack.unpackb(response.content)
    return json.loads(json.dumps(document, default=lambda data: base64.b64encode(data).decode()))
