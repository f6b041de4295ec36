"""What a handler is given: the request, who sent it, and what it holds until its reply has gone."""

from collections.abc import Callable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope

from ...backends.cancellation import Cancellation
from ...runtime.reading.meter import Meter
from ...runtime.scheduling.admission import Ticket
from ...runtime.store.idempotency import IdempotencyKey
from ...runtime.store.tensors import Kept
from ..service import Service
from ..telemetry.record import RequestRecord
from ..transport.protocol import HttpProtocol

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
        self.owner = b""
        self.idempotency_key: IdempotencyKey | None = None
        self.fingerprint = b""  # tells a repeat of this call from another one with that key

    def close(self) -> None:
        del self.request  # which leads back here through the scope
        self.ticket.close()
        if self.idempotency_key:
            self.service.store.idempotency_keys.release(self.idempotency_key)

    async def gone(self) -> None:
        """Wait until the caller has left, and then raise."""
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    async def convert(self, work: Callable[[], T], size: int) -> T:
        """Read or write `size` bytes, off the event loop unless they are few."""
        return await self.service.engine.convert(work, size, self.gone)

    async def parse(self, work: Callable[[Meter], T], size: int, freed: int = 0) -> T:
        """Parse `size` bytes, and reserve what that builds. `freed` of the body's go afterwards."""
        spare = OVERHEAD_BYTES + freed

        def metered(most_nodes: int, cancellation: Cancellation) -> tuple[T, int]:
            meter = Meter(most_nodes, cancellation, lambda n: self.ticket.check_body(n - spare))
            return work(meter), meter.size

        parsed, built = await self.service.engine.parse(metered, size, self.gone)
        if built > spare:
            self.ticket.grow_body(built - spare)
        return parsed

    def find(self, id: str, field: str) -> Kept:
        return self.service.store.find(self.owner, id, field)

    async def reserve(self, size: int) -> None:
        """Wait for the room to write a reply that needs no computing."""
        await self.ticket.admit_work(size, 0, False, self.gone)
