"""The threads that share a kernel: each block runs once, whoever else is using them."""

import ctypes
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gradwire_service.backends.cancellation import Cancellation, Cancelled
from gradwire_service.backends.cpu.sharing import MOST_ON_STACK
from gradwire_service.backends.cpu.table import KernelBuilder, pack
from gradwire_service.backends.cpu.threads import GRAIN, Direct, Threads, in_sequence
from gradwire_service.backends.llvm import jit
from gradwire_service.ir.views import View
from support.servers import wait_for

BLOCKS = 1001


@pytest.fixture(scope="module")
def counting():
    """A kernel that adds 1 to each block's counter, by way of the end of its scratch."""
    b = KernelBuilder()
    counters, (last,) = b.address_of(b.register(0)), b.read_numbers(1)
    with b.loop(b.job.end, start=b.job.first) as block:
        b.stop_if_cancelled()
        spare = b.pointer(b.scratch() + last)
        b.do("void", "store volatile {}, {}", b.load("i64", counters + block * 8), spare)
        b.store(b.do("i64", "load volatile i64, {}", spare) + 1, counters + block * 8)
    return jit.load_uncached(b)


def counts_after(launch, times):
    counts = np.arange(BLOCKS)
    for _ in range(times):
        launch((ctypes.c_int64 * 1)(counts.ctypes.data))
    return set((counts - np.arange(BLOCKS)).tolist())


@pytest.mark.parametrize("scratch", [8, 100_000, MOST_ON_STACK + 8])
@pytest.mark.parametrize(("count", "callers"), [(1, 1), (2, 1), (5, 3), (3, 20)])
def test_each_block_runs_once(counting, count, callers, scratch):
    launch = Threads(count).launch(counting, pack(scratch - 8), BLOCKS, 100 * GRAIN, scratch)
    with ThreadPoolExecutor(callers) as pool:
        assert (
            list(pool.map(counts_after, [launch] * callers, [100] * callers)) == [{100}] * callers
        )


def test_native_code_can_make_a_sequence_of_shared_launches(counting):
    launch = Threads(2).launch(counting, pack(0), BLOCKS, 100 * GRAIN)
    both = in_sequence([View.of(0, np.dtype(np.int64), (BLOCKS,))], [100], [launch] * 2)
    assert isinstance(both, Direct)
    cancellation = Cancellation()

    def natively(addresses):
        code, table = both.addresses
        flags = ctypes.c_int64(cancellation.address)
        ctypes.CFUNCTYPE(None)(code)(ctypes.c_int64(table), addresses, flags)

    assert counts_after(natively, 3) == counts_after(both, 3) == {6}
    cancellation.cancel()
    assert counts_after(natively, 3) == {0}


def test_launches_run_in_turn_whether_or_not_they_need_python(counting):
    threads, seen = Threads(2), []
    brief, shared = (threads.launch(counting, pack(0), BLOCKS, work) for work in (1, 100 * GRAIN))

    def look(addresses):
        seen.append(ctypes.c_int64.from_address(addresses[0]).value)

    assert counts_after(threads.in_turn([brief, shared, look, look, brief, look]), 2) == {6}
    assert seen == [2, 2, 3, 5, 5, 6]
    assert threads.in_turn([brief] * 2).is_brief
    assert not threads.in_turn([brief, shared]).is_brief
    assert not threads.in_turn([brief] * 1000).is_brief


def test_a_paused_caller_keeps_no_helper_from_another():
    threads, together, resumed = Threads(2), threading.Barrier(3), threading.Event()

    def call(pool, function):
        cancellation = Cancellation()
        cancellation.pool = pool
        threads.begin(cancellation)
        threads.for_each(2, lambda _: function())

    with ThreadPoolExecutor(2) as pool:
        paused = pool.submit(call, 0, lambda: (together.wait(20), resumed.wait(20)))
        together.wait(20)
        pair = threading.Barrier(2)
        pool.submit(call, 1, lambda: pair.wait(20)).result()
        resumed.set()
        paused.result()


def test_shared_calls_raise_the_earliest_error_or_the_cancellation():
    threads, cancellation = Threads(3), Cancellation()

    def fail(index):
        if index % 10 == 7:
            raise ValueError(index)

    with pytest.raises(ValueError, match=r"^7$"):
        threads.for_each(50, fail)
    threads.begin(cancellation)
    with pytest.raises(Cancelled):
        threads.for_each(50, lambda _: cancellation.cancel())


def test_helpers_end_with_their_backend():
    before = set(threading.enumerate())
    threads = Threads(4)
    helpers = set(threading.enumerate()) - before
    assert len(helpers) == 3
    del threads
    gc.collect()
    wait_for(lambda: not any(each.is_alive() for each in helpers))
