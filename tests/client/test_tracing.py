"""What a recorded expression sees of its arrays, and what it refuses to do unseen."""

import asyncio
import operator
import tracemalloc

import httpx
import msgpack
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
from gradwire import LoDTensor, ops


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
def test_each_use_in_a_traced_function_sees_the_value_of_its_time(remote, make):
    def f(x):
        tensor, writable = make()
        products = []
        for value in (1, 5, 1, 7):
            writable[0] = value
            products.append(x * tensor)
        writable[0] = 100
        return products

    assert_array_equal(remote.function(f)([1, 1]), [[1, 2], [5, 2], [1, 2], [7, 2]])
    _, gradient = remote.value_and_grad(lambda x: ops.sum(sum(f(x))))([1, 1])
    assert gradient.tolist() == [14, 8]


def test_an_argument_has_the_value_that_it_was_passed_with(remote):
    def f(x):
        before = x + 0
        array[:] = 9
        return before, x + array

    array = np.array([1.0, 2.0])
    assert_array_equal(remote.function(f)(array), [[1, 2], [10, 11]])


def test_changes_to_indices_attributes_shapes_lod_and_the_sign_of_zero(remote):
    def f(x):
        picks, shape, zero = np.array([0]), [1, 2], np.zeros(2)
        sequences = LoDTensor(np.ones(2), [[0, 2]])

        def uses():
            return x[picks], ops.reshape(x, shape), x / zero, ops.exp(sequences)

        before = uses()
        picks[0], shape[:], zero[:] = 1, [2, 1], -0.0
        sequences.lod[0].insert(1, 1)
        return before, uses()

    before, after = remote.function(f)([3, 4])
    assert [each.tolist() for each in before[:3]] == [[3], [[3, 4]], [np.inf] * 2]
    assert [each.tolist() for each in after[:3]] == [[4], [[3], [4]], [-np.inf] * 2]
    assert (before[3].lod, after[3].lod) == ([[0, 2]], [[0, 1, 2]])


def test_one_list_serves_as_values_and_as_indices(remote):
    both = [1, 0]
    assert remote.function(lambda x: ops.take(x * both, both))([3, 4]).tolist() == [0, 3]


def test_an_array_is_sent_once_for_each_value_that_it_has(server):
    class Recorder(httpx.HTTPTransport):
        def handle_request(self, request):
            sent.append(int(request.headers["content-length"]))
            return super().handle_request(request)

    def f(x, *, change):
        for step in range(6):
            x = x + array
            array[0] += change and step == 2
        return x

    sent, array = [], np.full(50_000, np.nan)
    array[0] = 0
    with gradwire.Client(server.url, transport=Recorder()) as remote:
        assert [remote.function(f)(0.0, change=change)[0] for change in (False, True)] == [0, 3]
    assert [round(size / array.nbytes, 1) for size in sent] == [1, 2]


def test_a_call_that_runs_at_once_copies_no_array(remote):
    array, one = np.ones(1 << 20), remote.put(1.0)
    tracemalloc.start()
    try:
        remote.sum(array), one * array, remote.put(array)
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 2
    finally:
        tracemalloc.stop()


AWAITED = {
    "operator": lambda remote, one, a: one * a,
    "method": lambda remote, one, a: remote.multiply(a, 1),
    "method on a handle": lambda remote, one, a: remote.multiply(one, a),
    "put": lambda remote, one, a: remote.put(a),
    "argument": lambda remote, one, a: remote.function(lambda x: x * 1)(a),
    "closure": lambda remote, one, a: remote.function(lambda x: x * a)(one),
    "result": lambda remote, one, a: remote.function(lambda: a)(),
    "gradient": lambda remote, one, a: remote.value_and_grad(lambda x: ops.sum(x * a))([0, 0]),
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
            results = [r[1] if type(r) is tuple else r for r in await asyncio.gather(first, second)]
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
            assert await remote.cumprod_(x) is x
            *handles, fetched = await asyncio.gather(*earlier)
            assert_array_equal([fetched, *[await each.numpy() for each in handles]], [[2, 3]] * 3)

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


COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.mark.parametrize("other", [0, 0.5, True, np.float32(0), np.zeros(2), [0, 1]], ids=repr)
def test_comparing_a_tensor_is_an_error(remote, other):
    def compare(tensor):
        for comparison in COMPARISONS:
            for operands in ((tensor, other), (other, tensor)):
                with pytest.raises(gradwire.TracingError, match="compare"):
                    comparison(*operands)
        with pytest.raises(gradwire.TracingError, match="compare"):
            operator.contains(tensor, other)
        return tensor

    handle = compare(remote.put([0, 1]))
    remote.function(lambda x: (compare(x), compare(-x), compare(handle)))([0, 1])


def test_handles_still_work_in_containers(remote):
    def not_tensors(x):
        assert (x != None, x == None, x == "auto") == (True, False, False)  # noqa: E711
        assert {x: 1}[x] == 1
        return x

    a, b = not_tensors(remote.put([0])), remote.put([0])
    remote.function(not_tensors)(1.0)
    assert ([None, a, b].index(b), b in [a], len({a, b, a})) == (2, False, 2)
    for wrong in (lambda: a < b, lambda: remote.function(lambda x: a == x)(1.0)):
        with pytest.raises(gradwire.TracingError):
            wrong()


READS = {
    "mean": np.mean,
    "std": np.std,
    "median": np.median,
    "asarray": np.asarray,
    "dot": lambda t: np.dot(np.ones(1), t),
    "stack": lambda t: np.stack([t, t]),
    "array of": lambda t: np.array([t]),
    "norm": np.linalg.norm,
    "allclose": lambda t: np.allclose(t, 3),
    "array_equal": lambda t: np.array_equal(np.array([3]), t),
    "array_equiv": lambda t: np.array_equiv(t, 3),
    "float": float,
    "bool": bool,
}
UFUNCS = {
    "exp": np.exp,
    "sum": np.sum,
    "max": np.max,
    "+=": lambda t: operator.iadd(np.ones(1), t),
}


@pytest.mark.parametrize("read", (READS | UFUNCS).values(), ids=READS | UFUNCS)
def test_a_traced_function_cannot_download_a_tensor_unseen(remote, read):
    handle = remote.put([3.0])
    for f in (lambda x: x * read(handle), lambda x: x * read(x)):
        with pytest.raises(gradwire.TracingError, match=r"gradwire\.ops"):
            remote.function(f)([3.0])


def test_a_list_of_handles_is_not_downloaded_in_a_traced_function(remote):
    handle = remote.put(3.0)
    with pytest.raises(gradwire.TracingError):
        remote.function(lambda x: x * [handle, handle])(1.0)


def test_numpy_reads_a_handle_outside_a_traced_function(remote):
    handle = remote.put([3.0])
    for name, read in READS.items():
        assert_array_equal(read(handle), 3 if name == "float" else read(np.array([3.0])))


def test_what_needs_no_download_works_in_a_traced_function(remote):
    def f(x):
        assert (np.shape(handle), np.ndim(handle), len(handle)) == ((2,), 1, 2)
        array = np.array([4.0, 8.0])
        lefts = array, np.ma.masked_invalid(array), np.float64(2)
        operators = operator.add, operator.sub, operator.mul, operator.truediv, operator.pow
        expected.extend(op(left, handle.numpy()) for left in lefts for op in operators)
        return [op(left, handle) for left in lefts for op in operators], array @ x

    handle, expected = remote.put([1.0, 2.0]), []
    results, product = remote.function(f)([1, 1])
    assert_array_equal(results, expected)
    assert product == 12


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
            x = ops.sigmoid(x) * y + ones
            del ones
        ops.reshape(x, 99)  # not needed, so its bad shape is never sent
        return ops.sum(sum(remote.multiply_grad(x=x, y=y, out_grad=x)))

    held, transport = [], RecordsPrograms()
    with gradwire.Client(server.url, transport=transport) as remote:
        for k in range(3):
            remote.value_and_grad(f)(np.full(2, k / 2), remote.put([k, 1]), hold=k)
    assert len(transport.programs[0]["inputs"]) == 4  # x, y, the ones and sum's 0
    texts = [msgpack.packb([p["steps"], p["fetch"], list(p["inputs"])]) for p in transport.programs]
    assert texts == [texts[0]] * 3


def test_constants_that_differ_in_one_element_stay_apart(remote):
    def f(x):
        return [x * np.eye(1, 20_000, k)[0] for k in (1, 2, 1)]

    assert [each.argmax() for each in remote.function(f)(1.0)] == [1, 2, 1]


def test_an_error_counts_steps_in_the_order_of_the_function(remote):
    def f(x):
        first, wrong, last = ops.exp(x), ops.sum(x, 5), ops.log(x)
        return wrong * (last + first)

    with pytest.raises(gradwire.InvalidArgumentError, match=r"steps\[1\], 'sum'"):
        remote.function(f)([1.0])
