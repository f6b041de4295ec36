"""A row of the table of routes, and how the router is given the rows."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from starlette import routing
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gradwire._core import Op

from .handling.context import SCOPE_KEY, RequestContext

Handler: TypeAlias = Callable[[RequestContext], Awaitable[Response]]


class EachOp(NamedTuple):
    """Has OpenAPI describe a route once for each op, typed from a record."""

    record_of: Callable[[Op], Op | None]  # None for an op that lacks the route
    shapes_only: bool = False


class Route(NamedTuple):
    method: str
    path: str
    handle: Handler
    operation: dict[str, Any] | EachOp | None = None  # as OpenAPI describes it, if it does


class _Endpoint:
    """The handlers of one path.

    Starlette would wrap a plain function in error handling, which is the middleware's job.
    """

    def __init__(self, handlers: dict[str, Handler]) -> None:
        self._handlers = handlers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handle = self._handlers["GET" if scope["method"] == "HEAD" else scope["method"]]
        response = await handle(scope[SCOPE_KEY])
        await response(scope, receive, send)


def for_router(routes: Iterable[Route]) -> list[routing.Route]:
    """One for each path, so that the refusal of a method lists all that the path takes."""
    paths = defaultdict[str, dict[str, Handler]](dict)
    for route in routes:
        paths[route.path][route.method] = route.handle
    return [routing.Route(path, _Endpoint(each), methods=each) for path, each in paths.items()]
