"""Calls as httpx requests.

httpx's `build_request` merges the same URL and headers anew each time, and that takes longer than
the server does to answer a small call.
"""

import functools
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

import httpx

from .._wire import Buffer, chunks, msgpack_format
from .call import Call


class RequestBody(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, parts: Iterable[Buffer]) -> None:
        self._parts = parts
        self.started = False  # until then the server cannot have seen the call

    def __iter__(self) -> Iterator[Any]:
        self.started = True
        return chunks(self._parts)

    async def __aiter__(self) -> AsyncIterator[Any]:
        for chunk in self:
            yield chunk


class _Cookies(httpx.Cookies):
    """A gateway may route by a cookie. Few do, and the jar is slow to find that there is none."""

    def extract_cookies(self, response: httpx.Response) -> None:
        if "set-cookie" in response.headers:
            super().extract_cookies(response)


# These replace httpx's `cookies` property, whose setter would make a plain copy of a `_Cookies`.
class HttpClient(httpx.Client):
    cookies: Any = None


class AsyncHttpClient(httpx.AsyncClient):
    cookies: Any = None


class Requests:
    def __init__(self, http: HttpClient | AsyncHttpClient) -> None:
        self._cookies = http.cookies = _Cookies()

        @functools.lru_cache(256)
        def model(method: str, path: str) -> httpx.Request:
            headers = {"accept": msgpack_format.MEDIA_TYPE}
            if method == "POST":
                headers["content-type"] = msgpack_format.MEDIA_TYPE
            request = http.build_request(method, path, headers=headers)
            request.headers.pop("cookie", None)
            return request

        self._model = model

    def build(self, call: Call[Any], body: RequestBody) -> httpx.Request:
        model = self._model(call.method, call.path)
        request = httpx.Request(
            call.method,
            model.url,
            headers=model.headers,
            cookies=self._cookies,
            stream=body,
            extensions=model.extensions,
        )
        if call.headers:
            request.headers.update(call.headers)
        if call.body:
            request.headers["content-length"] = str(sum(map(len, call.body)))
        return request
