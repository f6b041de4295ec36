"""One request's way through the server: read, decode, validate, reserve, compute.

Every protocol takes this path. The gate makes the visit, and closes it once the reply has gone.
"""

import random
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import xxhash
from starlette.requests import ClientDisconnect, Request
from starlette.types import Scope

from gradwire._buffers import map_pages
from gradwire._errors import TooLargeError
from gradwire._wire.tensors import KeptTensor

from ..runtime.admission import Ticket
from ..runtime.engine import Outcome
from ..runtime.idempotency import Key, new_ids
from ..runtime.plan import Program
from ..runtime.store import Kept
from .pace import Pace
from .protocol import Protocol
from .service import Service

T = TypeVar("T")

SCOPE_KEY = "gradwire.visit"
_DIRECT_BYTES = 1 << 18
# What a request takes besides its tensors. Counting it bounds the number of small calls too.
_OVERHEAD_BYTES = 1 << 14
# Decoding less than this takes less time than handing it to a thread would.
INLINE_BYTES = 1 << 14
_INLINE_HASH_BYTES = 1 << 20


async def _until_disconnected(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect


class Visit:
    def __init__(self, service: Service, scope: Scope) -> None:
        self.started = time.perf_counter()
        self.service, self.connection = service, Protocol.of(scope)
        self.id = f"{random.getrandbits(64):016x}"
        # Starlette's Headers searches its list at each look-up. As there, the first of a name wins.
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in reversed(scope["headers"])
        }
        self.ticket = Ticket(service.admission)
        self.owner = b""
        # For the log and the metrics. `op` must come from the registry, never from the caller.
        self.op = "none"
        self.error_code: str | None = None
        self.status = self.received = self.sent = 0
        self._queued = 0.0
        self._key: Key | None = None
        self._fingerprint = b""

    @staticmethod
    def of(request: Request) -> "Visit":
        visit: Visit = request.scope[SCOPE_KEY]
        return visit

    def close(self) -> None:
        self.ticket.close()
        if self._key:
            self.service.store.keys.release(self._key)

    def hold_key(self) -> None:
        """From here on, deleting by the call's Idempotency-Key stops it from keeping anything."""
        if header := self.headers.get("idempotency-key"):
            self._key = self.service.store.keys.hold(self.owner, header)

    async def take_fingerprint(self, body: memoryview) -> None:
        """Note what tells a repeat of this call from another one with the same key."""
        if self._key:
            if len(body) <= _INLINE_HASH_BYTES:
                digest = xxhash.xxh3_128_digest(body)
            else:
                digest = await self.service.engine.off_loop(xxhash.xxh3_128_digest, body)
            self._fingerprint = digest + self.op.encode()

    async def read(self, request: Request, limit: int, advice: str) -> memoryview:
        """The body, once there is room for it. `advice` follows the limit in a refusal."""
        self.service.check_serving()
        header = self.headers.get("content-length")
        declared = None if header is None else int(header)
        if declared is not None and declared > limit:
            raise TooLargeError(f"the body has {declared} bytes; the limit is {limit:d} {advice}")
        await self.ticket.admit_body((declared or 0) + _OVERHEAD_BYTES)
        self._queued = time.perf_counter() - self.started
        if declared and self.connection and self.connection.has_whole_body:
            message = await request.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self.received = declared
            return memoryview(message["body"])
        return await self._collect(request, declared, limit, advice)

    async def _collect(
        self, request: Request, declared: int | None, limit: int, advice: str
    ) -> memoryview:
        # Without a length, room for the largest body costs only the pages that get written.
        pool = self.service.buffers
        buffer = memoryview(map_pages(limit)) if declared is None else pool.take(declared).data
        plain = self.connection if self.connection and self.connection.scheme == "http" else None

        def arrived(size: int) -> None:
            self.received += size
            pace.moved(size)

        async with Pace(self.service.settings) as pace:
            async for chunk in request.stream():
                start, self.received = self.received, self.received + len(chunk)
                if self.received > limit:
                    raise TooLargeError(f"the body is past the limit of {limit:d} bytes {advice}")
                if declared is None:
                    self.ticket.grow_body(len(chunk))
                buffer[start : self.received] = chunk
                if self.received == declared:
                    break
                pace.moved(len(chunk))
                if plain and declared and declared - self.received > _DIRECT_BYTES:
                    await plain.receive_into(buffer[self.received :], arrived)
                    break
        return buffer[: self.received]

    async def convert(self, work: Callable[[], T], size: int) -> T:
        """Parse or write `size` bytes, off the event loop unless they are few."""
        return work() if size <= INLINE_BYTES else await self.service.engine.convert(work)

    def find(self, id: str, field: str) -> Kept:
        return self.service.store.find(self.owner, id, field)

    async def reserve(self, request: Request, size: int) -> None:
        """Wait for the room to write a reply that needs no computing."""
        await self.ticket.admit_work(size, 0, False, partial(_until_disconnected, request))

    async def compute(
        self, request: Request, program: Program, encoded_bytes: int = 0
    ) -> tuple[Outcome, dict[str, KeptTensor]]:
        """The outcome and the kept results. The reply will take `encoded_bytes` more."""
        if not (program.keep or program.kept_inputs):
            return await self._run(request, program, encoded_bytes, {}), {}
        store = self.service.store
        if self._key and program.keep:
            self._key.bind(self._fingerprint)
        ids = new_ids(self._key, len(program.keep))
        kept = {
            name: KeptTensor(id, node.spec)
            for (name, node), id in zip(program.keep.items(), ids, strict=True)
        }
        with store.reading(program.kept_inputs), store.making(kept.values()):
            return await self._run(request, program, encoded_bytes, kept), kept

    async def _run(
        self, request: Request, program: Program, encoded_bytes: int, kept: dict[str, KeptTensor]
    ) -> Outcome:
        gone = partial(_until_disconnected, request)
        needs, arrived = self.service.engine.needs(program), time.perf_counter()
        # Lists and steps take more room once they are decoded.
        if (excess := program.host_bytes - self.ticket.held.host) > 0:
            self.ticket.grow_body(excess)
        host = needs.replies + needs.scratch + encoded_bytes
        await self.ticket.admit_work(host, needs.device, needs.large, gone)
        self._queued += time.perf_counter() - arrived
        results, queued, computed = await self.service.run(program, gone)
        if kept:
            if self.connection and self.connection.transport.is_closing():
                raise ClientDisconnect  # nobody would learn the ids
            made = ((tensor, results.kept.pop(name)) for name, tensor in kept.items())
            self.service.store.add(self.owner, self._key, made)
        self.ticket.end_work(needs.scratch)
        return Outcome(results, queued + self._queued, computed)
