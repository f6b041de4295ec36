"""Building requests from calls, with the program's trace and the cookies of earlier replies."""

import functools
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import httpx

from .._wire import msgpack_format
from .call import Call
from .messages import Reply, Request, RequestBody

_module = functools.cache(import_module)


def _trace_headers() -> dict[str, str]:
    """OpenTelemetry's. A program that has not imported it has no trace, so it stays unimported."""
    if not (
        "opentelemetry.context" in sys.modules and _module("opentelemetry.context").get_current()
    ):
        return {}
    headers: dict[str, str] = {}
    _module("opentelemetry.propagate").inject(headers)
    return {name.lower(): value for name, value in headers.items()}


class RequestBuilder:
    def __init__(self, base: httpx.URL, common: Mapping[str, str]) -> None:
        self.cookies = httpx.Cookies()  # which a gateway may route by
        self._base, self._prefix = base, base.raw_path.rstrip(b"/").decode()
        self._common = {"host": base.netloc.decode(), **common, "accept": msgpack_format.MEDIA_TYPE}

    def build(self, call: Call[Any], body: RequestBody) -> Request:
        headers = {**self._common, **call.headers, **_trace_headers()}
        if call.method in ("POST", "PUT", "PATCH"):  # some gateways need a length, even of 0
            headers["content-type"] = msgpack_format.MEDIA_TYPE
            headers["content-length"] = str(body.size)
        request = Request(call.method, self._base, self._prefix + call.path, headers, body)
        if self.cookies:
            from_jar = httpx.Request(call.method, request.url, cookies=self.cookies).headers
            if cookies := "; ".join(filter(None, (headers.get("cookie"), from_jar.get("cookie")))):
                headers["cookie"] = cookies
        return request

    def keep_cookies(self, request: Request, reply: Reply) -> None:
        if b"set-cookie" in reply.headers:
            response = reply.head_for_httpx()
            response.request = request.for_httpx()
            self.cookies.extract_cookies(response)
