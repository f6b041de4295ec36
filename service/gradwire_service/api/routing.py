"""A row of the table of routes, and how the router is given the rows."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

from starlette import routing
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from gradwire._core import MethodNotAllowedError, NotFoundError, Op, brief

from .handling.context import SCOPE_KEY, RequestContext
from .transport import problems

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

    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {}

    async def _refuse_method(self, context: RequestContext) -> Response:
        allowed, scope = ", ".join(self.handlers), context.request.scope
        detail = f"{brief(scope['path'])} takes {allowed}, not {scope['method']}"
        context.record.error_code = MethodNotAllowedError.code
        response = problems.respond(MethodNotAllowedError(detail), scope["path"])
        response.headers["allow"] = allowed
        return response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handle = self.handlers.get(scope["method"], self._refuse_method)
        response = await handle(scope[SCOPE_KEY])
        await response(scope, receive, send)


def for_router(routes: Iterable[Route]) -> list[routing.Route]:
    """One for each path, so that the refusal of a method lists all that the path takes."""
    endpoints = defaultdict[str, _Endpoint](_Endpoint)
    for method, path, handle, _ in routes:
        endpoints[path].handlers[method] = handle
        if method == "GET":
            endpoints[path].handlers["HEAD"] = handle
    return [routing.Route(path, endpoint) for path, endpoint in endpoints.items()]


async def no_route(scope: Scope, receive: Receive, send: Send) -> None:
    """Answers a path that matches no route. If it does without its last slash, it leads there.

    Starlette's own redirect is a whole URL, with the scheme and host that the gateway used.
    """
    path, query = scope["path"].rstrip("/"), scope["query_string"].decode("latin-1")
    if not any(route.path_regex.match(path) for route in scope["router"].routes):
        raise NotFoundError(f"there is no route {brief(scope['path'])}; see /docs")
    location = scope[SCOPE_KEY].settings.root_path + quote(path) + (query and f"?{query}")
    await RedirectResponse(location)(scope, receive, send)
