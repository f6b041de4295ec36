"""What a recorded step or an async call sees of its NumPy arrays, and what is never downloaded."""

import asyncio
import operator
import tracemalloc

import httpx
import msgpack
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire import LoDTensor


class Foreign:
    def __init__(self, values):
        self.values = np.array(values)

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __setitem__(self, index, value):
        self.values[index] = value


def read_only_view():
    array = np.array([1.0, 2.0])
    return np.broadcast_to(array, (2,)), array


def itself(make):
    return lambda: (make(),) * 2


# Each gives a tensor of [1, 2], and what to write through.
MUTABLE = {
    "array": itself(lambda: np.array([1.0, 2.0])),
    "strided": itself(lambda: np.array([1, 0, 2], ">f8")[::2]),
    "list": itself(lambda: [1, 2]),
    "foreign": itself(lambda: Foreign([1.0, 2.0])),
    "read-only": read_only_view,
}


@pytest.mark.parametrize("make", MUTABLE.values(), ids=MUTABLE)
def test_each_use_in_a_traced_function_sees_the_value_of_its_time(make):
    def f(x):
        tensor, writable = make()
        products = []
        for value in (1, 5, 1, 7):
            writable[0] = value
            products.append(x * tensor)
        writable[0] = 100
        return products

    assert_array_equal(gradwire.jit(f)(np.ones(2)), [[1, 2], [5, 2], [1, 2], [7, 2]])
    _, gradient = gradwire.value_and_grad(lambda x: xp.sum(sum(f(x))))(np.ones(2))
    assert gradient.tolist() == [14, 8]


def test_an_argument_has_the_value_that_it_was_passed_with():
    def f(x):
        array[:] = 9
        return xp.sum(x * array)

    array = np.array([1.0, 2.0])
    assert float(gradwire.value_and_grad(f)(array)[0]) == 27


def test_changes_to_indices_attributes_shapes_lod_and_the_sign_of_zero(remote):
    def f(x):
        picks, shape, zero = np.array([0]), [1, 2], np.zeros(2)
        sequences = LoDTensor(np.ones(2), [[0, 2]])

        def uses():
            return x[picks], remote.reshape(x, shape), x / zero, xp.exp(sequences)

        before = uses()
        picks[0], shape[:], zero[:] = 1, [2, 1], -0.0
        sequences.lod[0].insert(1, 1)
        return before, uses()

    before, after = gradwire.jit(f)(np.array([3.0, 4.0]))
    assert [each.tolist() for each in before[:3]] == [[3], [[3, 4]], [np.inf] * 2]
    assert [each.tolist() for each in after[:3]] == [[4], [[3], [4]], [-np.inf] * 2]
    assert (before[3].lod, after[3].lod) == ([[0, 2]], [[0, 1, 2]])


def test_one_list_serves_as_values_and_as_indices(remote):
    both = [1, 0]
    assert remote.take(remote.put([3, 4]) * both, both).tolist() == [0, 3]


def test_an_array_is_sent_once_for_each_value_that_it_has(runs):
    def f(x, *, change):
        for step in range(6):
            x = x + array
            array[0] += change and step == 2
        return x

    array = np.full(50_000, np.nan)
    array[0] = 0
    assert [float(f(xp.zeros(()), change=change)[0]) for change in (False, True)] == [0, 3]
    assert [round(size / array.nbytes, 1) for size in runs] == [1, 2]


def test_a_call_that_runs_at_once_copies_no_array(remote):
    array = np.ones(1 << 20)
    tracemalloc.start()
    try:
        remote.sum(array), remote.put(array)
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 2
    finally:
        tracemalloc.stop()


AWAITED = {
    "operator": lambda remote, one, a: one * a,
    "method": lambda remote, one, a: remote.multiply(a, 1),
    "method on an Array": lambda remote, one, a: remote.multiply(one, a),
    "put": lambda remote, one, a: remote.put(a),
    "argument": lambda remote, one, a: gradwire.jit(xp.multiply)(one, np.asarray(a)),
    "closure": lambda remote, one, a: gradwire.jit(lambda x: x * a)(one),
    "gradient": lambda remote, one, a: gradwire.grad(lambda x: xp.sum(x * a))(one * np.ones(2)),
}


@pytest.mark.parametrize("kind", ["array", "list"])
@pytest.mark.parametrize("start", AWAITED.values(), ids=AWAITED)
def test_what_is_awaited_later_sees_the_value_at_the_call(server, start, kind):
    async def main():
        async with gradwire.AsyncClient(server.url) as remote:
            one, (tensor, writable) = await remote.put(1.0), MUTABLE[kind]()
            first = start(remote, one, tensor)
            writable[0] = 5
            second = start(remote, one, tensor)
            writable[0] = 100
            results = [await first, await second]
            return [r if isinstance(r, np.ndarray) else await r.numpy() for r in results]

    assert_array_equal(asyncio.run(main()), [[1, 2], [5, 2]])


def test_async_calls_in_place_and_their_errors(server):
    async def main():
        async with gradwire.AsyncClient(server.url) as remote:
            array, x = np.array([2.0, 3.0]), await remote.put([2, 3])
            call = remote.cumprod_(array)
            array[:] = 0
            assert await call is array
            assert array.tolist() == [2, 6]

            earlier = x * 1, remote.multiply(x, 1), x.numpy()
            assert (await remote.cumprod_(x)).tolist() == (await x).tolist() == [2, 6]
            assert_array_equal([await each for each in earlier], [[2, 3]] * 3)

            wrong = remote.digamma("a"), remote.put([[1], []]), remote.cumprod_([1.0])
            errors = await asyncio.gather(*wrong, return_exceptions=True)
            assert [error.field for error in errors] == ["x"] * 3

    asyncio.run(main())


def test_map_over_a_generator_that_reuses_its_array(server, remote):
    def inputs():
        array = np.zeros(2)
        for number in range(20):
            array[:] = number
            yield {"x": array} if number % 2 else array

    async def main():
        async with gradwire.AsyncClient(server.url) as client:
            return await client.map("negative", inputs())

    for results in (remote.map("negative", inputs()), asyncio.run(main())):
        assert [each[0] for each in results] == [-number for number in range(20)]
    arrays = [np.array([2.0, 3.0])]
    assert remote.map("cumprod_", iter(arrays))[0] is arrays[0]


def test_an_array_is_unequal_to_what_is_no_tensor(remote):
    x = remote.put([0, 1])
    assert (x != None, x == None, x == "auto") == (True, False, False)  # noqa: E711
    assert ((x == 0).tolist(), 1 in x) == ([True, False], True)


READS = {
    "median": np.median,
    "asarray": np.asarray,
    "array of": lambda t: np.array([t]),
    "allclose": lambda t: np.allclose(t, 3),
    "array_equal": lambda t: np.array_equal(np.array([3]), t),
    "float": float,
    "bool": bool,
    "numpy": lambda t: t.numpy(),
    "id": lambda t: t.id,
    "delete": lambda t: t.delete(),
    "+=": lambda t: operator.iadd(np.ones(1), t),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_traced_array_has_no_values_to_read(read):
    with pytest.raises(gradwire.TracingError):
        gradwire.jit(lambda x: x * read(x))(np.array([3.0]))


def test_numpy_on_the_left_of_an_operator_downloads_nothing(remote):
    x, array = remote.put([1.0, 2.0]), np.array([4.0, 8.0])
    for left in array, np.ma.masked_invalid(array), np.float64(2):
        for op in operator.add, operator.sub, operator.mul, operator.truediv, operator.pow:
            result = op(left, x)
            assert isinstance(result, gradwire.Array)
            assert_array_equal(result, op(left, x.numpy()))


class RecordsPrograms(httpx.HTTPTransport):
    def __init__(self):
        super().__init__()
        self.programs = []

    def handle_request(self, request):
        if request.url.path == "/v1/run":
            self.programs.append(msgpack.unpackb(request.read()))
        return super().handle_request(request)


def test_a_function_gives_the_same_steps_on_every_call(server):
    def f(x, y, *, hold):
        for _ in range(3):
            ones = np.ones(2)
            held.extend([ones] * hold)  # decides whether the next array can have the same address
            x = remote.sigmoid(x) * y + ones
            del ones
        return xp.sum(sum(remote.multiply_grad(x=x, y=y, out_grad=x)))

    held, transport = [], RecordsPrograms()
    with gradwire.Client(server.url, transport=transport) as remote:
        for k in range(3):
            gradwire.grad(f)(np.full(2, k / 2), remote.put([k, 1]), hold=k).numpy()
    texts = [msgpack.packb([p["steps"], p["fetch"], list(p["inputs"])]) for p in transport.programs]
    assert texts == [texts[0]] * 3


def test_constants_that_differ_in_one_element_stay_apart():
    def f(x):
        return [x * np.eye(1, 20_000, k)[0] for k in (1, 2, 1)]

    assert [each.numpy().argmax() for each in gradwire.jit(f)(1.0)] == [1, 2, 1]
