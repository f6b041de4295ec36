"""Compiling a program, waiting for its room, and running it."""

import time
from typing import Protocol

from ...backends.cancellation import NEVER
from ...runtime.engine import Outcome, is_large
from ...runtime.reading.programs import BoundProgram
from ...runtime.scheduling.admission import Ticket
from ...runtime.scheduling.workers import Requester
from ..service import Service
from ..telemetry.record import Phase, RequestRecord


class Runner(Requester, Protocol):
    """A request, or a group of merged ones."""

    service: Service
    record: RequestRecord
    ticket: Ticket

    def is_alone(self) -> bool:
        """Whether no other caller is likely to want the server meanwhile."""


async def _admit(context: Runner, program: BoundProgram, encoded_bytes: int) -> int:
    """Wait for the room to run it. Gives the bytes that it will need only while it computes."""
    plan, replies, inputs = program.plan, program.fetched_bytes, program.kept_inputs
    if (backend := context.service.engine.backend).on_host:
        scratch, device = max(plan.peak_bytes - replies, 0), 0
    else:
        unplanned = plan.prepare(backend, NEVER.check).unplanned_bytes  # it is compiled by now
        scratch, device = 0, program.input_bytes + plan.peak_bytes + unplanned
    cache, ticket = context.service.store.cache, context.ticket
    host = replies + scratch + encoded_bytes
    while True:
        away = cache.room_to_bring_back(inputs)
        taken = await ticket.admit_work(
            host + away.host, device + away.device, is_large(program), context.gone
        )
        now = cache.room_to_bring_back(inputs)
        if now.host <= away.host and now.device <= away.device:
            return scratch
        ticket.give_back(taken)  # more of its inputs have moved out while it waited


async def run_admitted(
    context: Runner, program: BoundProgram, encoded_bytes: int
) -> tuple[Outcome, int]:
    """The outcome, and what `_admit` gives."""
    service, record, inputs = context.service, context.record, program.kept_inputs
    arrived, cache = time.perf_counter(), service.store.cache
    cache.hold(inputs)
    try:
        record.begin(Phase.COMPILE)
        if not program.plan.is_prepared(service.engine.backend):
            await service.engine.compile(program.plan, context)

        record.begin(Phase.QUEUE)
        scratch = await _admit(context, program, encoded_bytes)
        cache.begin_reading(inputs)
        try:
            if inputs:
                await cache.bring_back(inputs, context.ticket)
            record.queue_seconds += time.perf_counter() - arrived

            record.begin(Phase.COMPUTE)
            service.health.check_healthy()
            outcome = await service.engine.run(program, context, context.is_alone())
        finally:
            cache.end_reading(inputs)
    finally:
        cache.let_go(inputs)
    record.delay_phase(outcome.queue_seconds)  # the wait for a thread or a turn is queueing
    record.begin(Phase.ENCODE)
    return outcome, scratch
