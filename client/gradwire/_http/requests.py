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

        @functools.lru_cache(256)
        def route(method: str, path: str) -> tuple[httpx.URL, dict[str, str]]:
            url = base.copy_with(raw_path=base.raw_path.rstrip(b"/") + path.encode())
            headers = {"host": url.netloc.decode(), **common, "accept": msgpack_format.MEDIA_TYPE}
            if method in ("POST", "PUT"):
                headers["content-type"] = msgpack_format.MEDIA_TYPE
            return url, headers

        self._route = route

    def build(self, call: Call[Any], body: RequestBody) -> Request:
        url, common = self._route(call.method, call.path)
        headers = {**common, **call.headers, **_trace_headers()}
        if body.size or call.method in (
            "POST",
            "PATCH",
        ):  # some gateways refuse a POST with no length
            headers["content-length"] = str(body.size)
        if self.cookies:
            from_jar = httpx.Request(call.method, url, cookies=self.cookies).headers.get("cookie")
            if cookies := "; ".join(filter(None, (headers.get("cookie"), from_jar))):
                headers["cookie"] = cookies
        return Request(call.method, url, headers, body)

    def keep_cookies(self, request: Request, reply: Reply) -> None:
        if b"set-cookie" in reply.headers:
            response = reply.head_for_httpx()
            response.request = request.for_httpx()
            self.cookies.extract_cookies(response)
