"""Building httpx requests from calls.

Each route's URL and headers are built once and reused, because httpx's `build_request` takes longer
than the server does to answer a small call.
"""

import functools
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

import httpx

from .._wire import Buffer, chunks, msgpack_format
from .call import Call
from .trace_context import trace_headers


class RequestBody(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, parts: Iterable[Buffer]) -> None:
        self._parts = parts
        self.started = False  # while False, the server cannot have seen the call

    def __iter__(self) -> Iterator[Any]:
        self.started = True
        return chunks(self._parts)

    async def __aiter__(self) -> AsyncIterator[Any]:
        for chunk in self:
            yield chunk


class _Cookies(httpx.Cookies):
    """Cookies, which a gateway may route by. Skips the slow cookie jar for a reply with none."""

    def extract_cookies(self, response: httpx.Response) -> None:
        if "set-cookie" in response.headers:
            super().extract_cookies(response)


# These replace httpx's `cookies` property, whose setter would make a plain copy of a `_Cookies`.
class HttpClient(httpx.Client):
    cookies: Any = None


class AsyncHttpClient(httpx.AsyncClient):
    cookies: Any = None


class RequestBuilder:
    def __init__(self, http: HttpClient | AsyncHttpClient) -> None:
        self._jar = http.cookies = _Cookies()

        @functools.lru_cache(256)
        def template(method: str, path: str) -> httpx.Request:
            headers = {"accept": msgpack_format.MEDIA_TYPE}
            if method == "POST":
                headers["content-type"] = msgpack_format.MEDIA_TYPE
            request = http.build_request(method, path, headers=headers)
            request.headers.pop("cookie", None)
            return request

        self._template = template

    def build(self, call: Call[Any], body: RequestBody) -> httpx.Request:
        template = self._template(call.method, call.path)
        request = httpx.Request(
            call.method,
            template.url,
            headers=template.headers,
            cookies=self._jar,
            stream=body,
            extensions=template.extensions,
        )
        if call.headers:
            request.headers.update(call.headers)
        if trace := trace_headers():
            request.headers.update(trace)
        if call.body:
            request.headers["content-length"] = str(sum(map(len, call.body)))
        return request
