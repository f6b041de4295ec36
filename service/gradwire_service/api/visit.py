"""One request's way through the server: read, decode, validate, reserve, compute.

Every protocol takes this path. The gate makes the visit, and closes it once the reply has gone.
"""

import random
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Scope

from gradwire._buffers import map_pages
from gradwire._errors import TooLargeError

from ..runtime.admission import Ticket
from ..runtime.engine import Outcome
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

    @staticmethod
    def of(request: Request) -> "Visit":
        visit: Visit = request.scope[SCOPE_KEY]
        return visit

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

    async def compute(
        self, request: Request, program: Program, encoded_bytes: int = 0
    ) -> tuple[Outcome, dict[str, str]]:
        """The outcome and the kept results' ids. The reply will take `encoded_bytes` more."""
        if not (program.keep or program.kept_inputs):
            return await self._run(request, program, encoded_bytes), {}
        store, key = self.service.store, self.headers.get("idempotency-key")
        ids = {name: store.new_id(self.owner, key, self.op, name) for name in program.keep}
        specs = {ids[name]: node.spec for name, node in program.keep.items()}
        with store.reading(program.kept_inputs), store.making(specs):
            outcome = await self._run(request, program, encoded_bytes, ids)
        return outcome, ids

    async def _run(
        self, request: Request, program: Program, encoded_bytes: int, ids: Mapping[str, str] = {}
    ) -> Outcome:
        async def gone() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            raise ClientDisconnect

        needs, arrived = self.service.engine.needs(program), time.perf_counter()
        # Lists and steps take more room once they are decoded.
        if (excess := program.host_bytes - self.ticket.held.host) > 0:
            self.ticket.grow_body(excess)
        host = needs.replies + needs.scratch + encoded_bytes
        await self.ticket.admit_work(host, needs.device, needs.large, gone)
        self._queued += time.perf_counter() - arrived
        outcome = await self.service.run(program)
        for name, id in ids.items():
            self.service.store.add(
                self.owner, id, program.keep[name].spec, outcome.results.kept.pop(name)
            )
        self.ticket.end_work(needs.scratch)
        results, queued, computed = outcome
        return Outcome(results, queued + self._queued, computed)
