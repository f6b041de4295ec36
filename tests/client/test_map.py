"""One op over many inputs, on both clients."""

import asyncio
import itertools
import threading
import time

import httpx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire


def vectors(count):
    return [np.full(2, number, np.float32) for number in range(count)]


class Watched(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Counts calls, and holds the first back until `overtakers` others have ended."""

    def __init__(self, overtakers=0):
        self.started = self.ended = self.peak = 0
        self._overtakers, self._lock = overtakers, threading.Lock()
        self._sync, self._async = httpx.HTTPTransport(), httpx.AsyncHTTPTransport()

    def _pauses(self):
        with self._lock:
            self.started += 1
            first, self.peak = self.started == 1, max(self.peak, self.started - self.ended)
        yield 0.05
        deadline = time.monotonic() + 30
        while first and self.ended < self._overtakers:
            assert time.monotonic() < deadline, "a slow call held the others up"
            yield 0.01

    def _end(self, response):
        with self._lock:
            self.ended += 1
        return response

    def handle_request(self, request):
        for seconds in self._pauses():
            time.sleep(seconds)
        return self._end(self._sync.handle_request(request))

    async def handle_async_request(self, request):
        for seconds in self._pauses():
            await asyncio.sleep(seconds)
        return self._end(await self._async.handle_async_request(request))

    def close(self):
        self._sync.close()

    async def aclose(self):
        await self._async.aclose()


def map_sync(url, *arguments, transport=None, **options):
    with gradwire.Client(url, transport=transport) as remote:
        return remote.map(*arguments, **options)


def map_async(url, *arguments, transport=None, **options):
    async def main():
        async with gradwire.AsyncClient(url, transport=transport) as remote:
            try:
                return await remote.map(*arguments, **options)
            finally:
                assert asyncio.all_tasks() == {asyncio.current_task()}

    return asyncio.run(main())


@pytest.fixture(params=[map_sync, map_async])
def mapped(request, server):
    return lambda *arguments, **options: request.param(server.url, *arguments, **options)


def test_results_are_in_order_though_a_slow_call_is_overtaken(mapped):
    transport = Watched(overtakers=11)
    results = mapped("diag", vectors(12), concurrency=3, offset=1, transport=transport)
    assert_array_equal(results, [np.diag(x, 1) for x in vectors(12)], strict=True)
    assert (type(results), transport.peak) == (list, 3)


def test_an_input_is_taken_only_when_there_is_room(mapped):
    transport, ahead = Watched(), []

    def inputs():
        for taken, x in enumerate(vectors(8), 1):
            ahead.append(taken - transport.ended)
            yield x

    assert len(mapped("diag", inputs(), concurrency=2, transport=transport)) == 8
    assert max(ahead) == 2


def test_a_dict_gives_several_tensors(mapped):
    inputs = [{"x": x, "out_grad": np.diag(x + 1)} for x in vectors(3)]
    assert_array_equal(mapped("diag_grad", inputs), np.add(vectors(3), 1))


def test_no_inputs(mapped):
    assert mapped("diag", iter([])) == []


def test_an_error_names_its_input_and_ends_an_endless_map(mapped):
    inputs = itertools.chain(vectors(3), [np.ones((1, 1, 1))], itertools.cycle(vectors(1)))
    with pytest.raises(gradwire.InvalidShapeError, match="input 3 of the map"):
        mapped("diag", inputs, concurrency=2)


def test_an_error_of_the_iterable_is_raised(mapped):
    def inputs():
        yield from vectors(3)
        raise OSError("no such file")

    with pytest.raises(OSError, match="no such file"):
        mapped("diag", inputs(), concurrency=2)


def test_an_error_cancels_async_calls_in_flight(server):
    transport = Watched(overtakers=2)
    with pytest.raises(gradwire.InvalidShapeError):
        map_async(server.url, "diag", [*vectors(1), np.ones((1, 1, 1))], transport=transport)
    assert (transport.started, transport.ended) == (2, 1)


def test_kept_inputs_give_kept_results(remote):
    results = remote.map("diag", map(remote.put, vectors(3)))
    assert_array_equal([each.numpy() for each in results], list(map(np.diag, vectors(3))))


def test_progress_is_shown_only_when_asked_for(mapped, capsys):
    mapped("diag", vectors(3))
    assert capsys.readouterr().err == ""
    mapped("diag", vectors(3), progress=True)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize("op", ["digama", "put", "_apply", np.diag])
def test_only_an_op_is_mapped(mapped, op):
    with pytest.raises(gradwire.UnknownOpError, match="name of an op"):
        mapped(op, [])


@pytest.mark.parametrize("concurrency", [0, 1.5, None])
def test_concurrency_is_a_positive_integer(mapped, concurrency):
    with pytest.raises(gradwire.InvalidArgumentError, match="concurrency"):
        mapped("diag", vectors(1), concurrency=concurrency)
