"""The routes of saved data."""

from contextlib import closing
from typing import Any

from starlette.responses import Response

from gradwire._core import ForbiddenError, InvalidArgumentError
from gradwire._wire import describe

from ...runtime.store.saved import ADMINS, SHARED, Entry, Rights, check_name
from ..access.keys_file import ADMIN
from ..handling.computing import compute
from ..handling.context import RequestContext
from ..handling.reply_sizes import ENTRY_BYTES, lod_bytes
from . import requests, tensors
from .replies import reply


def _rights(context: RequestContext, caller: str | None) -> Rights:
    context.lookups.whose_names = whose = context.acting_for(caller)
    return Rights(whose, context.role == ADMIN)


def _named(context: RequestContext, op: str) -> tuple[Rights, str]:
    """The router's own pattern would drop a line end from the name."""
    context.record.op, name = op, context.request.scope["path"].partition("/v1/data/")[2]
    check_name(name)
    return _rights(context, *requests.read_query(context, "caller")), name


def _described(entry: Entry) -> dict[str, Any]:
    contents = describe(entry.spec) if entry.spec else {"error": f"its file {entry.fault}"}
    return {"name": entry.name, **contents, "modified": entry.stamp.modified, "maker": entry.maker}


async def save(context: RequestContext) -> Response:
    rights, name = _named(context, "save")
    outputs = await compute(context, await tensors.read_tensor(context, keep=False))
    entry = await context.service.saved.save(rights, name, outputs[""])
    return await reply(context, _described(entry), lod_bytes(outputs[""].spec))


async def fetch(context: RequestContext) -> Response:
    return await tensors.download(context, "name", _named(context, "fetch")[1])


async def remove(context: RequestContext) -> Response:
    await context.service.saved.remove(*_named(context, "remove"))
    return Response(status_code=204)


async def list_data(context: RequestContext) -> Response:
    caller, name = requests.read_query(context, "caller", "name")
    saved, whose = context.service.saved, _rights(context, caller).caller
    if name is None:
        entries = await saved.listing(whose)
    else:
        with closing(await saved.open(whose, name, "name")) as file:
            maker = file.maker or ADMINS if name.startswith(SHARED) else whose
            entries = [Entry(name, maker, file.stamp, file.spec)]
    size = sum(ENTRY_BYTES + (lod_bytes(each.spec) if each.spec else 0) for each in entries)
    await context.reserve(size)
    described = await context.convert(lambda: list(map(_described, entries)), size)
    return await reply(context, {"data": described}, size)


async def hand_over(context: RequestContext) -> Response:
    if context.role != ADMIN:
        raise ForbiddenError("only an admin's key may hand data over")
    caller, heir = requests.read_query(context, "caller", "to")
    if not caller or heir not in context.service.api_keys.names or heir == caller:
        raise InvalidArgumentError("give ?caller=, and in &to= another caller, which has a key")
    return await reply(context, {"names": await context.service.saved.hand_over(caller, heir)})
