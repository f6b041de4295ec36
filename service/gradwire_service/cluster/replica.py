"""The Ray Serve deployment: what `gradwire serve` is to the app on one host."""

import asyncio
import math

import ray
from ray import serve
from ray.serve.context import _get_global_client
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .. import heap, logs
from ..api.app import create_app
from ..api.service import Service
from ..settings import Settings

_POLL_SECONDS = 0.1


def _check_exposure(settings: Settings) -> None:
    # Only the controller knows where the proxies listen, and Ray has no public way to ask it.
    client = _get_global_client()
    host = (client and client.http_config.host) or "0.0.0.0"
    if settings.leaves_open(host):
        raise RuntimeError(
            f"anyone who can reach {host} could call this server. Set GRADWIRE_API_KEYS or "
            "GRADWIRE_API_KEYS_FILE on every node, or GRADWIRE_NO_AUTH=true if you want that"
        )


def _fit_to_node(settings: Settings) -> Settings:
    """The defaults are for a whole machine. A replica takes the share that Ray has given it."""
    context = ray.get_runtime_context()
    assigned = context.get_assigned_resources()  # type: ignore[no-untyped-call]
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    (node,) = (each for each in nodes if each["NodeID"] == context.get_node_id())
    kind = "GPU" if assigned.get("GPU") else "CPU"
    share = assigned[kind] / node["Resources"][kind] if assigned.get(kind) else 1
    defaults = {
        "device": "cuda" if kind == "GPU" else "cpu",  # auto would hide a broken card
        "memory_budget_bytes": int(settings.memory_budget_bytes * share),
        "threads": math.ceil(settings.threads * share),
    }
    unset = defaults.keys() - settings.model_fields_set
    return settings.model_copy(update={name: defaults[name] for name in unset})


class _CopyingReplies:
    """Ray pickles each message, which a view of a result does not allow."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_copy(message: Message) -> None:
            if "body" in message:
                message["body"] = bytes(message["body"])
            await send(message)

        await self._app(scope, receive, send_copy)


class Replica:
    def __init__(self) -> None:
        settings = _fit_to_node(Settings())  # type: ignore[call-arg]
        _check_exposure(settings)
        logs.configure(settings)
        heap.fix_thresholds()
        self._service = Service(settings)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        """A built app does not pickle, so Ray asks each replica for its own."""
        return _CopyingReplies(create_app(self._service))

    async def check_health(self) -> None:
        """Ray sends no calls until the first check returns, and replaces a replica that fails."""
        health = self._service.health
        while health.not_ready:
            if health.failure:
                raise RuntimeError(health.failure)
            await asyncio.sleep(_POLL_SECONDS)


application = serve.deployment(serve.ingress()(Replica), name="replica").bind()
