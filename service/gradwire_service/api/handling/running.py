"""Compiling a program, waiting for its room, and running it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

from ...backends.cancellation import NEVER
from ...runtime.engine import Outcome, is_large
from ...runtime.reading.programs import BoundProgram
from ...runtime.scheduling.admission import Ticket
from ..service import Service
from ..telemetry.record import Phase, RequestRecord

T = TypeVar("T")


class Runner(ABC):
    """A request, or a group of merged ones."""

    owner: str

    def __init__(self, service: Service, traced: bool = False) -> None:
        self.record, self.ticket = RequestRecord(traced), Ticket(service.admission)
        self.service = service

    @abstractmethod
    async def gone(self) -> None:
        """Wait until the call is no longer wanted, and then raise."""

    def is_alone(self) -> bool:
        """Whether nobody else is likely to want the server meanwhile."""
        return False

    async def convert(self, work: Callable[[], T], size: int) -> T:
        """Read or write `size` bytes, off the event loop unless they are few."""
        return await self.service.engine.convert(work, size, self)

    async def _admit(self, program: BoundProgram, encoded_bytes: int) -> None:
        plan, replies, inputs = program.plan, program.fetched_bytes, program.kept_inputs
        if (backend := self.service.engine.backend).on_host:
            scratch, device = max(plan.peak_bytes - replies, 0), 0
        else:
            unplanned = plan.prepare(backend, NEVER.check).unplanned_bytes  # it is compiled by now
            scratch, device = 0, program.input_bytes + plan.peak_bytes + unplanned
        cache, host = self.service.store.cache, replies + scratch + encoded_bytes
        self._scratch_bytes = scratch
        while True:
            away = cache.room_to_bring_back(inputs)
            taken = await self.ticket.admit_work(
                host + away.host, device + away.device, is_large(program), self.gone
            )
            now = cache.room_to_bring_back(inputs)
            if now.host <= away.host and now.device <= away.device:
                return
            self.ticket.give_back(taken)  # more of its inputs have moved out while it waited

    async def run(self, program: BoundProgram, encoded_bytes: int) -> Outcome:
        """It holds the room for all of the work until `end_work`."""
        engine, record, inputs = self.service.engine, self.record, program.kept_inputs
        arrived, cache = time.perf_counter(), self.service.store.cache
        cache.hold(inputs)
        try:
            record.begin(Phase.COMPILE)
            if not program.plan.is_prepared(engine.backend):
                await engine.compile(program.plan, self)

            record.begin(Phase.QUEUE)
            await self._admit(program, encoded_bytes)
            cache.begin_reading(inputs)
            try:
                if inputs:
                    await cache.bring_back(inputs, self.ticket)
                record.queue_seconds += time.perf_counter() - arrived

                record.begin(Phase.COMPUTE)
                self.service.health.check_healthy()
                outcome = await engine.run(program, self, self.is_alone())
            finally:
                cache.end_reading(inputs)
        finally:
            cache.let_go(inputs)
        record.delay_phase(outcome.queue_seconds)  # the wait for a thread or a turn is queueing
        record.begin(Phase.ENCODE)
        return outcome

    def end_work(self) -> None:
        """Give back all but the room for the reply."""
        self.ticket.end_work(self._scratch_bytes)
