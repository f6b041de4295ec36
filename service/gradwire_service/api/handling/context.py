"""What a handler is given: the request, who sent it, and what it holds until its reply has gone."""

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope

from gradwire._core import CallCancelledError, ForbiddenError, InvalidArgumentError, brief

from ...backends.cancellation import Cancellation
from ...runtime.reading.arguments import Arguments
from ...runtime.reading.meter import Meter
from ...runtime.reading.versions import Version
from ...runtime.scheduling.waiting import until
from ...runtime.store.idempotency import IdempotencyKey
from ..access.checks import ANYONE
from ..access.keys_file import ADMIN, Caller, could_name_a_caller
from ..service import Service
from ..transport import problems
from ..transport.protocol import HttpProtocol
from ..transport.rate_deadline import RateDeadline
from .lookups import Lookups, NotLookedUp
from .running import Runner

T = TypeVar("T")

SCOPE_KEY = "gradwire.context"
# What a request takes besides its tensors. Counting it bounds the number of small calls too.
OVERHEAD_BYTES = 1 << 14


class RequestContext(Runner):
    """The middleware makes it, and closes it after the reply."""

    def __init__(self, service: Service, scope: Scope, receive: Receive, traced: bool) -> None:
        super().__init__(service, traced)
        self.settings = service.settings
        self.request, self.connection = Request(scope, receive), HttpProtocol.of(scope)
        # Starlette's Headers searches its list at each look-up. As there, the first of a name wins.
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in reversed(scope["headers"])
        }
        self.reply_headers: dict[bytes, bytes] = {}  # for whatever reply it gets
        self.owner, self.role = ANYONE
        self.lookups = Lookups(service)
        self.idempotency_key: IdempotencyKey | None = None
        self.fingerprint = b""  # tells a repeat of this call from another one with that key

    def identify(self, caller: Caller) -> None:
        self.owner, self.role = caller
        self.ticket.owner = self.lookups.owner = self.lookups.whose_names = caller.name
        self.service.requests[self.record.id] = self
        self.record.caller = caller.name if caller.is_named else ""

    def note_version(self, *versions: Version | None) -> None:
        """Have the reply say which versions of the operator's ops answer."""
        if digests := {each.digest for each in versions if each}:
            self.reply_headers.setdefault(b"x-op-version", ",".join(sorted(digests)).encode())

    def acting_for(self, caller: str | None) -> str:
        """The caller whose things a request is about. Only an admin's may be about another's."""
        if caller is None:
            return self.owner
        if not could_name_a_caller(caller):  # it becomes the name of a folder
            raise InvalidArgumentError(f"{brief(caller)} is no caller's name", "caller")
        if caller != self.owner and self.role != ADMIN:
            raise ForbiddenError("only an admin's key may name another caller", "caller")
        return caller

    def is_alone(self) -> bool:
        """Whether it is the only request, and the last call to compute came by its connection too.

        Callers who overlap take turns, so that tells them from one who waits for each reply.
        """
        service, own = self.service, id(self.connection)
        last, service.last_connection = service.last_connection, own
        return last == own and self.connection is not None and service.health.in_flight == 1

    def close(self) -> None:
        self.service.requests.pop(self.record.id, None)
        self.lookups.close()
        del self.request  # which leads back here through the scope
        self.ticket.close()
        if self.idempotency_key:
            self.service.store.idempotency_keys.release(self.idempotency_key)

    @cached_property
    def stopped(self) -> asyncio.Future[None]:
        """Giving it a result stops the call."""
        return asyncio.Future()

    @cached_property
    def reply_deadline(self) -> RateDeadline:
        """It starts when the reply first has to wait for the caller."""
        return RateDeadline(self.settings)

    async def _left(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    async def gone(self) -> None:
        await until(self.stopped, None, self._left)
        raise CallCancelledError("the call was stopped, by an admin or by its own key")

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

    def arguments(self, meter: Meter, unknown_sizes: bool = False) -> Arguments:
        """To read the request's tensors into, which may be kept or saved ones."""
        return Arguments(self.lookups.find, meter, unknown_sizes)

    def tell_idle_seconds(self) -> None:
        """From this a client knows how often to renew its tensors."""
        self.reply_headers[b"x-tensor-idle-seconds"] = b"%g" % self.settings.tensor_idle_seconds

    async def reserve(self, size: int) -> None:
        """Wait for the room to write a reply that needs no computing."""
        await self.ticket.admit_work(size, 0, False, self.gone)
