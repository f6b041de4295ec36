"""The routes that keep, list, fetch, renew and delete tensors."""

import re
import sys
from collections.abc import Sequence
from typing import Any

from starlette.responses import Response

from gradwire._core import InvalidArgumentError, brief
from gradwire._wire import KeptDescription, count_offsets, plain_reference

from ...runtime.reading import calls
from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram
from ...runtime.store.tensors import Place, Store
from ..handling.context import RequestContext
from ..handling.reply_sizes import ENTRY_BYTES, lod_bytes
from . import requests
from .replies import answer, reply

MAX_PAGE = 10_000
_PAGE_OFFSETS = 1 << 18  # a page ends before the tensor whose LoD would take it past this


async def read_tensor(context: RequestContext, *, keep: bool) -> BoundProgram:
    """For a body that is one tensor: sent, kept or saved."""

    def parse(body: Any, meter: Meter) -> BoundProgram:
        arguments = context.arguments(meter)
        return calls.prepare_move(plain_reference(body), "tensor", arguments, keep=keep)

    return await requests.parsed(context, await requests.receive(context), parse, any_value=True)


async def download(context: RequestContext, key: str, text: str) -> Response:
    """Reply with the tensor that has this id or name."""
    context.service.health.check_serving()
    program = await context.parse(
        lambda meter: calls.prepare_move({key: text}, key, context.arguments(meter), keep=False), 0
    )
    return await answer(context, program)


async def put(context: RequestContext) -> Response:
    context.record.op = "put"
    requests.read_query(context)
    return await answer(context, await read_tensor(context, keep=True))


def _read_number(text: str | None, name: str, accepted: range, expected: str) -> int:
    """0 if it is left out."""
    if text is not None and not (re.fullmatch(r"[0-9]{1,19}", text) and int(text) in accepted):
        raise InvalidArgumentError(f"{name} is {brief(text)}; expected {expected}", name)
    return int(text or 0)


def _page(
    store: Store, places: Sequence[Place], limit: int
) -> tuple[list[KeptDescription], str | None, int]:
    """The tensors, the cursor of the next page if there is one, and the bytes to write the LoDs."""
    tensors: list[KeptDescription] = []
    offsets = size = 0
    for index, place in enumerate(places):
        if tensor := store.describe(place.id):
            offsets += count_offsets(tensor.spec)
        if limit and (index == limit or (tensors and offsets > _PAGE_OFFSETS)):
            return tensors, str(places[index - 1].number), size
        if tensor:
            tensors.append(tensor)
            size += lod_bytes(tensor.spec)
    return tensors, None, size


async def list_tensors(context: RequestContext) -> Response:
    store, (most, cursor) = context.service.store, requests.read_query(context, "limit", "after")
    limit = _read_number(most, "limit", range(1, MAX_PAGE + 1), f"a number from 1 to {MAX_PAGE}")
    after = _read_number(cursor, "after", range(sys.maxsize), "the `next` of an earlier page")
    if not after:
        await store.look_on_disk(context.owner)
    entries = ENTRY_BYTES * min(store.count(context.owner), limit or sys.maxsize)
    await context.reserve(entries)
    places = store.places(context.owner, after, limit + 1 if limit else None)  # to see if it ends
    tensors, cursor, lods = await context.convert(lambda: _page(store, places, limit), entries)
    await context.reserve(lods)
    return await reply(context, {"tensors": tensors, "next": cursor}, entries + lods)


async def fetch(context: RequestContext) -> Response:
    context.record.op = "fetch"
    return await download(context, "id", context.request.path_params["id"])


async def renew(context: RequestContext) -> Response:
    await context.service.store.renew(context.owner, context.request.path_params["id"].split(","))
    context.tell_idle_seconds()
    return Response(status_code=204)


async def delete(context: RequestContext) -> Response:
    await context.service.store.delete(context.owner, context.request.path_params["id"].split(","))
    return Response(status_code=204)


async def delete_many(context: RequestContext) -> Response:
    """All of one caller's tensors, or those that were made under an Idempotency-Key."""
    store, (caller,) = context.service.store, requests.read_query(context, "caller")
    if bool(header := context.headers.get("idempotency-key")) == bool(caller):
        raise InvalidArgumentError(
            "give the Idempotency-Key or the ?caller= whose tensors to delete, and not both; or "
            "give ids, as in /v1/tensors/{id}"
        )
    if header:
        await store.delete(context.owner, store.idempotency_keys.delete(context.owner, header))
    else:
        await store.free(context.acting_for(caller), by_admin=caller != context.owner)
    return Response(status_code=204)
