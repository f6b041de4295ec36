"""One request's way through the server: read, decode, validate, reserve, compute.

Every protocol takes this path. The middleware makes the context, and closes it after the reply.
"""

import random
import time
from collections.abc import Callable
from typing import TypeVar

import xxhash
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope

from gradwire._core import TooLargeError
from gradwire._wire import KeptTensor

from ..backends.cancellation import Cancellation
from ..runtime.engine import Outcome
from ..runtime.reading.meter import Meter
from ..runtime.reading.programs import BoundProgram
from ..runtime.scheduling.admission import Ticket
from ..runtime.store.idempotency import Key, new_ids
from ..runtime.store.tensors import Kept
from .service import Service
from .telemetry.phases import Phase
from .transport.protocol import Protocol
from .transport.rate_deadline import RateDeadline

T = TypeVar("T")

SCOPE_KEY = "gradwire.context"
_DIRECT_BYTES = 1 << 18
# What a request takes besides its tensors. Counting it bounds the number of small calls too.
_OVERHEAD_BYTES = 1 << 14
_INLINE_HASH_BYTES = 1 << 20


class RequestContext:
    def __init__(self, service: Service, scope: Scope, receive: Receive, traced: bool) -> None:
        self.started = time.perf_counter()
        self.service, self.connection = service, Protocol.of(scope)
        self.id = f"{random.getrandbits(64):016x}"
        # Starlette's Headers searches its list at each look-up. As there, the first of a name wins.
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in reversed(scope["headers"])
        }
        self.ticket = Ticket(service.admission)
        self.owner, self.caller = b"", ""
        # For the log and the metrics. `op` must come from the registry, never from the caller.
        self.op = "none"
        self.error_code: str | None = None
        self.status = self.received = self.sent = 0
        # When each phase began, if the request is traced.
        self.phases: list[tuple[Phase, float]] | None = [] if traced else None
        self._receive, self._queued = receive, 0.0
        self._key: Key | None = None
        self._fingerprint = b""

    @staticmethod
    def of(request: Request) -> "RequestContext":
        context: RequestContext = request.scope[SCOPE_KEY]
        return context

    def close(self) -> None:
        del self._receive  # which leads back here through the scope
        self.ticket.close()
        if self._key:
            self.service.store.keys.release(self._key)

    def begin(self, phase: Phase) -> None:
        """Callers test `phases` first, which spares a request that is not traced the call."""
        if self.phases is not None:
            self.phases.append((phase, time.perf_counter()))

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
        if self.phases is not None:
            self.begin(Phase.QUEUE)
        await self.ticket.admit_body((declared or 0) + _OVERHEAD_BYTES)
        if self.phases is not None:
            self.begin(Phase.RECEIVE)
        self._queued = time.perf_counter() - self.started
        if declared and self.connection and self.connection.has_whole_body:
            message = await request.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self.received = declared
            body = memoryview(message["body"])
        elif declared is None:
            body = await self._collect_chunks(request, limit, advice)
        else:
            body = await self._collect(request, declared)
        if self.phases is not None:
            self.begin(Phase.PARSE)
        return body

    async def _collect_chunks(self, request: Request, limit: int, advice: str) -> memoryview:
        body = bytearray()
        async with RateDeadline(self.service.settings) as deadline:
            async for chunk in request.stream():
                self.received += len(chunk)
                if self.received > limit:
                    raise TooLargeError(f"the body is past the limit of {limit:d} bytes {advice}")
                self.ticket.grow_body(len(chunk))
                body += chunk
                deadline.moved(len(chunk))
        return memoryview(body)

    async def _collect(self, request: Request, declared: int) -> memoryview:
        buffer = self.service.buffers.take(declared).data
        plain = self.connection if self.connection and self.connection.scheme == "http" else None

        def arrived(size: int) -> None:
            self.received += size
            deadline.moved(size)

        async with RateDeadline(self.service.settings) as deadline:
            async for chunk in request.stream():
                start, self.received = self.received, self.received + len(chunk)
                buffer[start : self.received] = chunk
                if self.received == declared:
                    break
                deadline.moved(len(chunk))
                if plain and declared - self.received > _DIRECT_BYTES:
                    await plain.receive_into(buffer[self.received :], arrived)
                    break
        return buffer[: self.received]

    async def _gone(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    async def convert(self, work: Callable[[], T], size: int) -> T:
        return await self.service.engine.convert(work, size, self._gone)

    async def parse(self, work: Callable[[Meter], T], size: int, freed: int = 0) -> T:
        """Parse `size` bytes, and reserve what that builds. `freed` of the body's go afterwards."""
        spare = _OVERHEAD_BYTES + freed

        def metered(most_nodes: int, cancellation: Cancellation) -> tuple[T, int]:
            meter = Meter(most_nodes, cancellation, lambda n: self.ticket.check_body(n - spare))
            return work(meter), meter.size

        parsed, built = await self.service.engine.parse(metered, size, self._gone)
        if built > spare:
            self.ticket.grow_body(built - spare)
        return parsed

    def find(self, id: str, field: str) -> Kept:
        return self.service.store.find(self.owner, id, field)

    async def reserve(self, size: int) -> None:
        """Wait for the room to write a reply that needs no computing."""
        await self.ticket.admit_work(size, 0, False, self._gone)

    async def compute(
        self, program: BoundProgram, encoded_bytes: int = 0
    ) -> tuple[Outcome, dict[str, KeptTensor]]:
        """The outcome and the kept results. The reply will take `encoded_bytes` more."""
        if not (program.keep or program.kept_inputs):
            return await self._run(program, encoded_bytes, {}), {}
        store = self.service.store
        if self._key and program.keep:
            self._key.bind(self._fingerprint)
        ids = new_ids(self._key, len(program.keep))
        kept = {
            name: KeptTensor(id, spec)
            for (name, spec), id in zip(program.keep.items(), ids, strict=True)
        }
        with store.reading(program.kept_inputs), store.making(kept.values()):
            return await self._run(program, encoded_bytes, kept), kept

    async def _run(
        self, program: BoundProgram, encoded_bytes: int, kept: dict[str, KeptTensor]
    ) -> Outcome:
        needs, arrived = self.service.engine.needs(program), time.perf_counter()
        host = needs.replies + needs.scratch + encoded_bytes
        if (phases := self.phases) is not None:
            self.begin(Phase.COMPILE)
        await self.service.engine.compile(program.plan, self._gone)
        if phases:
            self.begin(Phase.QUEUE)
        await self.ticket.admit_work(host, needs.device, needs.large, self._gone)
        self._queued += time.perf_counter() - arrived
        if phases:
            self.begin(Phase.COMPUTE)
        results, queued, computed = await self.service.run(program, self._gone)
        if phases:
            phases[-1] = Phase.COMPUTE, phases[-1][1] + queued  # the wait for a thread is queueing
            self.begin(Phase.ENCODE)
        if kept:
            if self.connection and self.connection.transport.is_closing():
                raise ClientDisconnect  # nobody would learn the ids
            made = ((tensor, results.kept.pop(name)) for name, tensor in kept.items())
            self.service.store.add(self.owner, self._key, made)
        self.ticket.end_work(needs.scratch)
        return Outcome(results, queued + self._queued, computed)
