"""The clients pass on the program's OpenTelemetry trace."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from support.callers import watch_requests

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tracer():
    from opentelemetry.sdk.trace import TracerProvider

    return TracerProvider().get_tracer("test")


def parent_of(request):
    """The trace's id and the span's."""
    header = request.headers.get("traceparent")
    return header and tuple(int(part, 16) for part in header.split("-")[1:3])


def ids(span):
    return span.get_span_context().trace_id, span.get_span_context().span_id


CALLS = {
    "op": lambda remote: remote.digamma(1),
    "map": lambda remote: remote.map("digamma", [1, 2, 3]),
    "put": lambda remote: remote.put(np.ones(2)),
    "array": lambda remote: float(xp.sum(xp.ones(2, device=remote))),
    "jit": lambda remote: float(gradwire.jit(xp.sum)(xp.ones(2, device=remote))),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_carries_the_span_that_it_is_made_in(server, tracer, call):
    sent = []
    with gradwire.Client(server.url) as remote, watch_requests(remote, sent.append):

        def parents():
            sent.clear()
            call(remote)
            return {parent_of(request) for request in sent if request.method == "POST"}

        for _ in range(2):
            with tracer.start_as_current_span("work") as span:
                assert parents() == {ids(span)}
        assert parents() == {None}


def test_each_task_carries_its_own_span(server, tracer):
    sent = []

    def record(request):
        sent.append((request.url.path.split("/")[3], parent_of(request)))

    async def work(remote, op):
        with tracer.start_as_current_span(op) as span:
            await remote.call(op, x=0.5)
            await remote.map(op, [0.5, 0.25])
        return [(op, ids(span))] * 3

    async def main():
        async with gradwire.AsyncClient(server.url) as remote:
            with watch_requests(remote, record):
                return await asyncio.gather(work(remote, "digamma"), work(remote, "erfinv"))

    first, second = asyncio.run(main())
    assert sorted(sent) == first + second


def test_the_programs_own_propagator_is_used(server, tracer):
    from opentelemetry import baggage, context, propagate
    from opentelemetry.baggage.propagation import W3CBaggagePropagator

    sent, before = [], propagate.get_global_textmap()
    propagate.set_global_textmap(W3CBaggagePropagator())
    token = context.attach(baggage.set_baggage("team", "pricing"))
    try:
        with (
            gradwire.Client(server.url) as remote,
            tracer.start_as_current_span("work"),
            watch_requests(remote, sent.append),
        ):
            remote.digamma(1)
    finally:
        context.detach(token)
        propagate.set_global_textmap(before)
    assert (sent[0].headers["baggage"], parent_of(sent[0])) == ("team=pricing", None)


def test_a_program_without_opentelemetry_does_not_import_it(server):
    program = f"import gradwire, sys; gradwire.Client({server.url!r}).exp(1); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "gradwire._http.requests" in modules
    assert "opentelemetry" not in modules
