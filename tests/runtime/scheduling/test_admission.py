"""Calls share one budget of memory, wait for it in a bounded queue, and always give it back."""

import asyncio
import http.client
import select
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import psutil
import pytest

import gradwire
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.scheduling.admission import LARGE_CALLS, Admission, Share, Ticket
from support.callers import (
    DIAG,
    DIGAMMA,
    MIB,
    MSGPACK,
    Caller,
    assert_digamma,
    connect,
    head,
    metric,
    pack,
    request,
    serve_altered,
    unpack,
    values,
    wait_until_queued,
    wait_until_reserved,
)
from support.servers import serve, serve_on, wait_for

BUDGET = 64 * MIB
LARGE = values(12 * MIB)
# The body is small, and the result takes 47 MiB.
SWELLING = pack(values(14_000))


def start(alterations, *flags):
    return serve_altered(alterations, f"--memory-budget-bytes={BUDGET}", *flags)


@contextmanager
def left_clean(server):
    """Every test ends with all that it took given back."""
    yield server
    for name in ("memory_reserved_bytes", "queue_length", "lent_buffers"):
        wait_for(lambda name=name: metric(server, name) == 0, 10)
    assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def patient_server():
    flags = "--max-queue=2", "--stall-seconds=100", "--queue-seconds=100"
    with start("watch_buffers", *flags) as server:
        yield server


@pytest.fixture(scope="module")
def strict_server():
    flags = "--stall-seconds=1", "--min-bytes-per-second=4MiB"
    with start("watch_buffers,shorten_keep_alive", *flags) as server:
        yield server


@pytest.fixture
def patient(patient_server):
    with left_clean(patient_server) as server:
        yield server


@pytest.fixture
def strict(strict_server):
    with left_clean(strict_server) as server:
        yield server


@contextmanager
def bodies_full(server):
    """A caller holds nearly all the room that there is for bodies."""
    with Caller(server, bytes(BUDGET // 2 - 20_000)) as holder:
        wait_until_reserved(server, BUDGET // 2 - 20_000)
        yield holder


@contextmanager
def queue_full(server):
    with bodies_full(server), Caller(server, pack(LARGE)), Caller(server, pack(LARGE)):
        wait_until_queued(server, 2)
        yield


@contextmanager
def counted(server, code):
    before = metric(server, "errors_total", code=code)
    yield
    wait_for(lambda: metric(server, "errors_total", code=code) == before + 1, 15)


def test_a_call_waits_for_room_and_then_runs(patient):
    with gradwire.Client(patient.url, retries=0) as remote, ThreadPoolExecutor() as threads:
        with bodies_full(patient):
            call = threads.submit(remote.digamma, LARGE)
            wait_until_queued(patient, 1)
            assert not call.done()
        assert_digamma(call.result(), LARGE)


def test_past_the_queue_a_caller_that_is_still_uploading_reads_its_503(patient):
    async def call_async():
        async with gradwire.AsyncClient(patient.url, retries=0) as remote:
            await remote.digamma(LARGE)

    with queue_full(patient), gradwire.Client(patient.url, retries=0) as remote:
        with Caller(patient, pack(LARGE)) as caller, caller.send(MIB).reply() as reply:
            assert (reply.status, reply.headers["retry-after"]) == (503, "1")
            assert not reply.will_close
        for call in (lambda: remote.digamma(LARGE), lambda: asyncio.run(call_async())):
            with pytest.raises(gradwire.OverloadedError, match="GRADWIRE_MAX_QUEUE"):
                call()
        chunked = request(patient, "POST", DIGAMMA, content=iter([pack(LARGE)]), headers=MSGPACK)
        assert (chunked.json()["code"], chunked.headers["retry-after"]) == ("overloaded", "1")
        assert metric(patient, "queue_length") == 2


def test_small_calls_and_probes_pass_a_full_queue(patient):
    with queue_full(patient), gradwire.Client(patient.url, retries=0) as remote:
        for x in (values(16), values(100_000)):
            assert_digamma(remote.digamma(x), x)
        assert request(patient, "GET", "/healthz").status_code == 200
        assert request(patient, "GET", "/readyz").status_code == 200
        assert metric(patient, "queue_length") == 2


def test_the_wait_has_a_deadline():
    with (
        start("watch_buffers", "--queue-seconds=0.3") as server,
        left_clean(server),
        gradwire.Client(server.url, retries=0) as remote,
    ):
        with bodies_full(server), pytest.raises(gradwire.OverloadedError, match="QUEUE_SECONDS"):
            remote.digamma(LARGE)
        with Caller(server, SWELLING, DIAG) as holder, holder.send().reply():
            with pytest.raises(gradwire.OverloadedError, match="QUEUE_SECONDS"):
                remote.digamma(LARGE)  # its body fits, and its result does not
            assert metric(server, "memory_reserved_bytes") > 46 * MIB


@pytest.mark.parametrize("chunked", [False, True])
def test_what_could_never_fit_gets_413(patient, chunked):
    for path, body in [
        (DIGAMMA, pack(values(33 * MIB))),
        (DIGAMMA, pack(values(31.5 * MIB))),  # the body fits, but not with its result
        (DIAG, pack(values(20_000))),
    ]:
        with Caller(patient, body, path, chunked=chunked) as caller:
            problem = caller.send().problem()
        assert (problem["status"], problem["code"]) == (413, "too_large")
        assert "GRADWIRE_MEMORY_BUDGET_BYTES" in problem["detail"]
    x = values(30 * MIB)
    with Caller(patient, pack(x), chunked=chunked) as caller:
        assert_digamma(caller.send().result(), x)


def test_a_body_that_could_never_fit_is_refused_unsent_and_without_queueing(patient):
    with queue_full(patient), Caller(patient, bytes(33 * MIB)) as caller:
        assert caller.problem()["code"] == "too_large"


@pytest.mark.slow
def test_the_gpu_has_a_budget_of_its_own():
    with (
        serve_on("emulated", "--device-budget-bytes=4MiB") as server,
        gradwire.Client(server.url, retries=0) as remote,
        ThreadPoolExecutor(4) as threads,
    ):
        with pytest.raises(gradwire.TooLargeError, match="GRADWIRE_DEVICE_BUDGET_BYTES"):
            remote.digamma(values(4 * MIB))
        inputs = [values(3 * MIB, seed) for seed in range(4)]  # one fits at a time
        for x, result in zip(inputs, threads.map(remote.digamma, inputs), strict=True):
            assert_digamma(result, x)
        assert metric(server, "device_budget_bytes") == 4 * MIB
        assert metric(server, "device_reserved_bytes") == 0


def test_a_burst_gets_its_own_answers_within_the_budget(patient):
    def call(seed):
        x = values((6 + seed % 5) * MIB, seed)
        assert_digamma(remote.digamma(x), x)

    with gradwire.Client(patient.url, retries=30) as remote, ThreadPoolExecutor(12) as threads:
        calls = [threads.submit(call, seed) for seed in range(12)]
        while not all(each.done() for each in calls):
            text = request(patient, "GET", "/metrics").text
            shown = dict(
                line.split() for line in text.splitlines() if line.startswith("gradwire_m")
            )
            used = (float(shown[f"gradwire_memory_{part}_bytes"]) for part in ("reserved", "idle"))
            assert sum(used) <= BUDGET
            time.sleep(0.02)
        for each in calls:
            each.result()


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_call_is_not_overtaken_by_a_stream_of_middling_ones(patient, chunked):
    vector = values(8000)  # its result takes 15 MiB
    with ExitStack() as stack:

        def send(x):
            return stack.enter_context(Caller(patient, pack(x), DIAG, chunked=chunked)).send()

        reply = stack.enter_context(send(vector).reply())  # unread, so it holds its memory
        large = send(values(15_000))
        wait_until_queued(patient, 1)
        later = send(vector)  # there is room for this one
        wait_until_queued(patient, 2)
        reply.read()
        assert large.result().shape == (3750, 3750)
        assert later.result().shape == (2000, 2000)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_a_lack_of_address_space_is_a_503():
    with serve("--memory-budget-bytes=4GiB") as server:

        def post(body, path=DIGAMMA, **options):
            with Caller(server, body, path, **options) as caller, caller.send().reply() as reply:
                return reply.status, reply.headers["retry-after"], reply.read()

        x, large = values(MIB), bytes(150 * MIB)
        for _ in range(3):  # until its threads and kernels are there
            assert post(pack(x))[0] == 200
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 80 * MIB, -1))
        assert post(pack(x), chunked=True)[0] == 200
        for reply in (
            post(large),
            post(large, chunked=True),
            post(b'{"x": "%b"}' % (b"A" * (60 * MIB)), "/v2/models/digamma/infer"),  # in decoding
            post(pack(values(40_000)), DIAG),
        ):
            assert reply[:2] == (503, "1")
        assert_digamma(unpack(post(pack(x))[2]), x)
        assert "Traceback" not in server.log


def test_small_bodies_without_a_length_take_little_memory(patient):
    process = psutil.Process(patient.process.pid)
    before = process.memory_info().rss
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(Caller(patient, bytes(100), chunked=True)).send(10)
        wait_for(lambda: metric(patient, "calls_in_flight") == 41)
        assert process.memory_info().rss - before < 8 * MIB


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("sent", [10, 5 * MIB])
def test_a_cut_upload_gives_its_share_back(patient, chunked, sent):
    with counted(patient, "disconnected"), Caller(patient, pack(LARGE), chunked=chunked) as caller:
        caller.send(sent)
        wait_until_reserved(patient, sent)
        assert metric(patient, "lent_buffers") == (0 if chunked else 1)


def test_a_cut_download_gives_its_share_back(patient):
    with counted(patient, "disconnected"), Caller(patient, SWELLING, DIAG) as caller:
        with caller.send().reply() as reply:
            reply.read(MIB)
        assert metric(patient, "memory_reserved_bytes") > 46 * MIB


def test_a_caller_that_leaves_the_queue_gives_its_body_back(patient):
    with Caller(patient, SWELLING, DIAG) as holder, holder.send().reply():
        with Caller(patient, pack(LARGE)) as caller:
            caller.send()
            wait_until_queued(patient, 1)
        wait_until_queued(patient, 0)
        assert 46 * MIB < metric(patient, "memory_reserved_bytes") < 48 * MIB


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (pack(LARGE)[:-1], "malformed_body"),
        (pack(LARGE) + b"\0", "malformed_body"),
        (pack(LARGE, axis=1), "invalid_argument"),
        (pack(LARGE.view(np.complex64)), "invalid_dtype"),
    ],
    ids=["short", "long", "field", "dtype"],
)
def test_a_failed_call_keeps_no_buffer(patient, body, code):
    with Caller(patient, body) as caller:
        assert caller.send().problem()["code"] == code
        wait_for(lambda: metric(patient, "lent_buffers") == 0, 10)


@pytest.mark.parametrize(("chunked", "sent"), [(False, 10), (False, 5 * MIB), (True, 5 * MIB)])
def test_a_stalled_upload_gets_408(strict, chunked, sent):
    with Caller(strict, pack(LARGE), chunked=chunked) as caller:
        problem = caller.send(sent).problem()
        assert (problem["status"], problem["code"]) == (408, "request_timeout")
        wait_for(lambda: metric(strict, "memory_reserved_bytes") == 0, 10)


def test_a_trickled_upload_gets_408(strict):
    with Caller(strict, pack(LARGE)) as caller:
        for _ in range(200):
            if select.select([caller.send(1000).socket], [], [], 0.05)[0]:
                break
        else:
            pytest.fail("the server is still listening to the trickle")
        assert caller.problem()["code"] == "request_timeout"


def test_an_upload_that_keeps_the_rate_may_outlast_the_stall_time(strict):
    with Caller(strict, pack(LARGE)) as caller:
        for _ in range(12):
            caller.send(MIB)
            time.sleep(0.1)
        assert_digamma(caller.send().result(), LARGE)


@pytest.mark.parametrize("sip", [0, 50_000], ids=["stalled", "trickled"])
def test_a_slow_download_is_cut(strict, sip):
    def sipped_until_cut():
        with suppress(ConnectionError):
            reply.read(sip)
        return metric(strict, "memory_reserved_bytes") == 0

    with (
        counted(strict, "request_timeout"),
        Caller(strict, SWELLING, DIAG) as caller,
        caller.send().reply() as reply,
    ):
        wait_for(sipped_until_cut, 15)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()


def test_a_caller_that_never_reads_its_small_replies_is_cut(strict):
    body = pack(values(700))
    with connect(strict) as connection, counted(strict, "request_timeout"):
        connection.sendall((head(DIAG, len(body)) + body) * 80)


@pytest.mark.parametrize(
    "sent",
    [b"", b"POST /v1/info HTT", head("/nothing", 1000)],
    ids=["silent", "half a head", "refused"],
)
def test_a_connection_with_no_call_is_closed(strict, sent):
    with connect(strict) as connection:
        connection.settimeout(10)
        connection.sendall(sent)
        if b"/nothing" in sent:
            assert connection.recv(4096).startswith(b"HTTP/1.1 404")
            connection.sendall(b"some of the body")
        with connection.makefile("rb") as rest:
            assert b"HTTP" not in rest.read()


@pytest.mark.parametrize(
    "opening",
    [b"GET /", b"GET / HTTP/1.1\r\nA: ", head(DIGAMMA, None) + b"0\r\nA: "],
    ids=["url", "header", "trailer"],
)
def test_an_endless_head_is_not_collected(patient, opening):
    with connect(patient) as connection, pytest.raises(ConnectionError):
        connection.sendall(opening + b"a" * (32 * MIB))


# Orders of events that a real server cannot be steered into.


def scenario(test):
    def run():
        admission = Admission(BUDGET, 0, 100, 5, BufferPool(BUDGET))
        asyncio.run(test(admission))
        assert (admission.used, admission.queued) == (Share(), 0)

    return run


async def begun(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


async def with_body(admission, size):
    ticket = Ticket(admission)
    await ticket.admit_body(size)
    return ticket


@scenario
async def test_calls_that_would_wait_for_each_other_do_not(admission):
    first, second = [await with_body(admission, 12 * MIB) for _ in range(2)]
    waiting = await begun(first.admit_work(45 * MIB, 0, True, None))
    with pytest.raises(gradwire.OverloadedError, match="held by"):
        await second.admit_work(45 * MIB, 0, True, None)
    second.close()
    await waiting
    first.close()


@scenario
async def test_calls_that_can_go_one_after_the_other_wait(admission):
    holder, first, second = [await with_body(admission, 10 * MIB) for _ in range(3)]
    await holder.admit_work(30 * MIB, 0, True, None)
    greedy = await begun(first.admit_work(45 * MIB, 0, True, None))
    modest = await begun(second.admit_work(10 * MIB, 0, True, None))
    for leaving, admitted in ((holder, modest), (second, greedy)):
        assert not admitted.done()
        leaving.close()
        await admitted
    first.close()


@scenario
async def test_a_small_call_that_had_to_wait_still_passes_large_ones(admission):
    holder, large, small = await with_body(admission, 32 * MIB), *map(Ticket, [admission] * 2)
    crowd = [await with_body(admission, MIB // 4) for _ in range(8)]
    large_wait = await begun(large.admit_body(MIB))
    small_wait = await begun(small.admit_body(1000))
    assert admission.queued == 2
    crowd.pop().close()
    await small_wait
    assert not large_wait.done()
    holder.close()
    await large_wait
    for ticket in (large, small, *crowd):
        ticket.close()


@scenario
async def test_large_bodies_keep_their_order(admission):
    holder, first, second = await with_body(admission, 20 * MIB), *map(Ticket, [admission] * 2)
    first_wait = await begun(first.admit_body(20 * MIB))
    second_wait = await begun(second.admit_body(MIB))
    assert admission.queued == 2
    first_wait.cancel()
    await second_wait
    holder.close()
    second.close()


@scenario
async def test_later_calls_do_not_pass_one_that_waits_for_room(admission):
    running, large = [await with_body(admission, 1000) for _ in range(2)]
    await running.admit_work(10 * MIB, 0, True, None)
    large_wait = await begun(large.admit_work(60 * MIB, 0, True, None))
    later, crowding = await with_body(admission, 1000), await with_body(admission, 1000)
    later_wait = await begun(later.admit_work(10 * MIB, 0, True, None))
    crowding.grow_body(3 * MIB)  # which it would hold while it waited
    with pytest.raises(gradwire.OverloadedError, match="held by"):
        await crowding.admit_work(MIB, 0, True, None)
    crowding.close()
    for leaving, admitted in ((running, large_wait), (large, later_wait)):
        assert not admitted.done()
        leaving.close()
        await admitted
    later.close()


@scenario
async def test_a_call_that_waits_for_deletions_holds_nobody_back(admission):
    admission.settle(admission.kept, Share(10 * MIB))
    large = await with_body(admission, 1000)
    large_wait = await begun(large.admit_work(60 * MIB, 0, True, None))
    later = await with_body(admission, 10 * MIB)
    await later.admit_work(10 * MIB, 0, True, None)
    later.close()
    assert not large_wait.done()
    admission.kept.close()
    await large_wait
    large.close()


@scenario
async def test_large_calls_take_turns_and_small_ones_need_none(admission):
    *running, last = [await with_body(admission, MIB) for _ in range(LARGE_CALLS + 1)]
    for ticket in running:
        await ticket.admit_work(MIB, 0, True, None)
    waiting = await begun(last.admit_work(MIB, 0, True, None))
    small = await with_body(admission, 100)
    await small.admit_work(100, 0, False, None)
    assert not waiting.done()
    running[0].end_work(0)
    await waiting
    for ticket in (*running, last, small):
        ticket.close()
