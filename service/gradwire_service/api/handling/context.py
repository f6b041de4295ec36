"""What a handler is given: the request, who sent it, and what it holds until its reply has gone."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope

from gradwire._core import CallCancelledError, ForbiddenError, Op

from ...backends.cancellation import Cancellation
from ...runtime.reading.calls import version_of
from ...runtime.reading.meter import Meter
from ...runtime.scheduling.admission import Ticket
from ...runtime.store.cache import Kept
from ...runtime.store.idempotency import IdempotencyKey
from ..access.checks import ANYONE
from ..access.keys_file import ADMIN, Caller
from ..service import Service
from ..telemetry.record import RequestRecord
from ..transport import problems
from ..transport.protocol import HttpProtocol
from .lookups import Lookups, NotLookedUp

T = TypeVar("T")

SCOPE_KEY = "gradwire.context"
# What a request takes besides its tensors. Counting it bounds the number of small calls too.
OVERHEAD_BYTES = 1 << 14


class RequestContext:
    """The middleware makes it, and closes it after the reply."""

    def __init__(self, service: Service, scope: Scope, receive: Receive, traced: bool) -> None:
        self.record = RequestRecord(traced)
        self.service, self.settings = service, service.settings
        self.request, self.connection = Request(scope, receive), HttpProtocol.of(scope)
        # Starlette's Headers searches its list at each look-up. As there, the first of a name wins.
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in reversed(scope["headers"])
        }
        self.ticket = Ticket(service.admission)
        self.owner, self.role = ANYONE
        self._lookups: Lookups | None = None
        self._stopped: asyncio.Event | None = None
        self.idempotency_key: IdempotencyKey | None = None
        self.fingerprint = b""  # tells a repeat of this call from another one with that key

    def identify(self, caller: Caller) -> None:
        self.owner, self.role = caller
        self.ticket.owner, self.service.requests[self.record.id] = caller.name, self
        self.record.caller = caller.name if caller.is_named else ""

    def note_version(self, op: Op) -> None:
        """Have the reply say which version of an operator's op answers."""
        if version := version_of(op):
            self.record.op_version = version.digest

    def acting_for(self, caller: str | None) -> str:
        """The caller whose things a request is about. Only an admin's may be about another's."""
        if caller not in (None, self.owner) and self.role != ADMIN:
            raise ForbiddenError("only an admin's key may name another caller", "caller")
        return caller or self.owner

    def is_alone(self) -> bool:
        """Whether it is the only request, and the last call to compute came by its connection too.

        Callers who overlap take turns, so that tells them from one who waits for each reply.
        """
        service, own = self.service, id(self.connection)
        last, service.last_connection = service.last_connection, own
        return last == own and self.connection is not None and service.health.in_flight == 1

    @property
    def lookups(self) -> Lookups:
        self._lookups = self._lookups or Lookups(self.service, self.owner)
        return self._lookups

    def close(self) -> None:
        self.service.requests.pop(self.record.id, None)
        if self._lookups:
            self._lookups.close()
        del self.request  # which leads back here through the scope
        self.ticket.close()
        if self.idempotency_key:
            self.service.store.idempotency_keys.release(self.idempotency_key)

    @property
    def stopped(self) -> asyncio.Event:
        """Setting it stops the call."""
        self._stopped = self._stopped or asyncio.Event()
        return self._stopped

    async def _until_disconnected(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    async def gone(self) -> None:
        """Wait until the caller has left or the call has been stopped, and then raise."""
        ends = [
            asyncio.create_task(each) for each in (self._until_disconnected(), self.stopped.wait())
        ]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in ends:
                task.cancel()
        if self.stopped.is_set():
            raise CallCancelledError("the call was stopped, by an admin or by its own key")
        raise ClientDisconnect

    async def convert(self, work: Callable[[], T], size: int) -> T:
        """Read or write `size` bytes, off the event loop unless they are few."""
        return await self.service.engine.convert(work, size, self)

    async def parse(self, work: Callable[[Meter], T], size: int, freed: int = 0) -> T:
        """Parse `size` bytes, and reserve what that builds. `freed` of the body's go afterwards."""
        spare = OVERHEAD_BYTES + freed

        def metered(most_nodes: int, cancellation: Cancellation) -> tuple[T, int]:
            meter = Meter(most_nodes, cancellation, lambda n: self.ticket.check_body(n - spare))
            return work(meter), meter.size

        while True:
            try:
                parsed, built = await self.service.engine.parse(metered, size, self)
                break
            except NotLookedUp as wanted:
                problems.drop_locals(wanted)
                await self.lookups.look_up(wanted.name, wanted.field)
        if built > spare:
            self.ticket.grow_body(built - spare)
        return parsed

    def find(self, key: str, text: str, field: str) -> Kept:
        return self.lookups.find(key, text, field)

    async def reserve(self, size: int) -> None:
        """Wait for the room to write a reply that needs no computing."""
        await self.ticket.admit_work(size, 0, False, self.gone)
