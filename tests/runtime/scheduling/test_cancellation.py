"""A computation stops when its caller leaves or its time is up, also in the middle of a kernel."""

import json
from contextlib import ExitStack

import msgpack
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
from gradwire._core import OPS
from gradwire_service.backends.cancellation import Cancellation, Cancelled
from gradwire_service.backends.cpu import CpuBackend
from gradwire_service.backends.cpu.linalg import products
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.execution import execute
from gradwire_service.runtime.reading.calls import prepare
from support.callers import (
    DIGAMMA,
    MIB,
    Caller,
    metric,
    pack,
    serve_altered,
    values,
    wait_until_reserved,
)
from support.forked import serve
from support.servers import KERNELS, wait_for
from support.team import ENDLESS, Member

X = values(MIB)


def tensor(x):
    return {"dtype": x.dtype.name, "shape": x.shape, "data": x.tobytes()}


def inference():
    described = {"name": "x", "datatype": "FP32", "shape": X.shape}
    text = json.dumps({"inputs": [{**described, "parameters": {"binary_data_size": X.nbytes}}]})
    length = f"Inference-Header-Content-Length: {len(text)}"
    return text.encode() + X.tobytes(), "/v2/models/digamma/infer", length


def long_program():
    """Several minutes of real work."""
    steps = [{"op": "diag", "inputs": {"x": "x"}, "out": "v0"}]
    steps += [{"op": "erf", "inputs": {"x": f"v{k}"}, "out": f"v{k + 1}"} for k in range(9000)]
    return msgpack.packb({"inputs": {"x": tensor(X[:5000])}, "steps": steps, "keep": ["v9000"]})


@pytest.fixture(scope="module")
def endless():
    with serve_altered("prolong_kernels,watch_buffers") as server:
        yield server
        assert "Traceback" not in server.log


@pytest.mark.parametrize(
    "call",
    [(pack(X), DIGAMMA), (pack(X), f"{DIGAMMA}?keep=true"), inference()],
    ids=["v1", "keep", "v2"],
)
def test_a_kernel_stops_when_its_caller_leaves(endless, call):
    before = metric(endless, "errors_total", code="disconnected")
    with Caller(endless, *call) as caller:
        caller.send()
        wait_until_reserved(endless, 2 * MIB)
    wait_for(lambda: metric(endless, "errors_total", code="disconnected") == before + 1)
    assert metric(endless, "memory_reserved_bytes") == metric(endless, "kept_tensors") == 0
    wait_for(lambda: metric(endless, "lent_buffers") == 0, 10)


def test_abandoned_programs_hold_up_neither_large_calls_nor_sigterm():
    with serve("--queue-seconds=20") as server, gradwire.Client(server.url, retries=0) as remote:
        with ExitStack() as stack:
            for _ in range(3):
                stack.enter_context(Caller(server, long_program(), "/v1/run")).send()
            wait_until_reserved(server, 3 * 95 * MIB)
        assert_array_equal(remote.negative(X), -X)
        assert metric(server, "kept_tensors") == 0
        server.process.terminate()
        assert server.process.wait(20) == 0


def test_the_time_limit_holds_inside_a_kernel():
    with serve_altered("prolong_kernels", "--run-seconds=0.2") as server:
        with Caller(server, pack(X)) as caller:
            assert caller.send().problem()["code"] == "time_limit"
        with Caller(server, *inference()) as caller:
            assert "GRADWIRE_RUN_SECONDS" in caller.send().problem()["error"]
        with gradwire.Client(server.url) as remote:
            assert remote.negative([1]) == -1


# Kernels too quick to be caught in the middle from outside.


@pytest.fixture(scope="module")
def cpu():
    return CpuBackend(BufferPool(0), 2, KERNELS)


def fields(op, shape, **more):
    x = np.full(shape, 0.5)
    given = {"x": x, **({"out_grad": x} if op.endswith("_grad") else {}), **more}
    return {name: tensor(v) if isinstance(v, np.ndarray) else v for name, v in given.items()}


@pytest.mark.parametrize(
    ("op", "shape", "more"),
    [
        ("digamma", (1 << 18,), {}),
        ("polygamma", (1 << 18,), {"n": 5}),
        ("logsumexp", (512, 512), {"axis": 0}),
        ("logsumexp", (1 << 16, 4), {"axis": 1}),
        ("cumprod", (1 << 18,), {}),
        ("cumprod", (512, 512), {"dim": 0}),
        ("cumprod", (4, 1 << 16), {"dim": 1}),
        ("cumprod_grad", (512, 512), {"dim": 0}),
        ("matmul", (512, 512), {"y": np.ones((512, 512))}),
        ("take", (512, 512), {"indices": np.arange(512), "axis": 0}),
    ],
    ids=lambda value: "" if isinstance(value, dict) else str(value),
)
def test_every_kind_of_kernel_looks_at_the_flag(cpu, monkeypatch, op, shape, more):
    cancellation, results, allocate = Cancellation(), [], cpu.allocate

    def marked(size):
        """The last thing before the kernel."""
        results.append(allocate(size))
        results[-1].memory[...] = 7
        cancellation.cancel()
        return results[-1]

    monkeypatch.setattr(cpu, "allocate", marked)
    with pytest.raises(Cancelled):
        execute(cpu, prepare(OPS[op], fields(op, shape, **more)), cancellation)
    assert (results[0].memory == 7).all()


def computed(cpu, op, x, **more):
    program = prepare(OPS[op], fields("", (), x=x, **more))
    return next(iter(execute(cpu, program).fetched.values())).data


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((61, 45), (45, 53)),
        ((3, 1, 9, 11), (5, 11, 7)),
        ((5, 2001), (2001, 3)),
        ((5001,), (5001,)),
        ((700, 30), (30,)),
        ((1, 40), (40, 900)),
        ((2, 33, 400), (2, 400, 31)),
    ],
)
def test_a_product_in_pieces_is_the_whole_product(cpu, monkeypatch, rng, left, right):
    monkeypatch.setattr(products, "_MOST_ROWS", 12)
    monkeypatch.setattr(products, "_PANELS_BYTES", 1000)
    x, y = (rng.integers(-9, 9, shape).astype(np.float64) for shape in (left, right))
    assert_array_equal(computed(cpu, "matmul", x, y=y), x @ y)
    g = rng.integers(-9, 9, np.shape(x @ y)).astype(np.float64)
    if len(left) == len(right) > 1:  # whose operand is read as its transpose
        assert_array_equal(computed(cpu, "matmul_grad", x, y=y, out_grad=g), g @ y.swapaxes(-1, -2))


@pytest.mark.parametrize("index_dtype", ["int8", "uint64", "int64"])
@pytest.mark.parametrize(
    ("shape", "count"),
    [((1, 100, 1), 150_000), ((30_000, 5, 2), 3), ((3, 7, 900), 100), ((2, 2, 1_100_000), 3)],
)
def test_indexing_in_pieces_is_numpys(remote, rng, shape, count, index_dtype):
    x = rng.random(shape, np.float32)
    least = 0 if index_dtype == "uint64" else -shape[1]
    indices = rng.integers(least, shape[1], count).astype(index_dtype)
    out = remote.take(x, indices, axis=1)
    assert_array_equal(out, x[:, indices])
    x_grad = remote.take_grad(x=x, indices=indices, out_grad=out, axis=1)
    times = np.bincount(indices.astype(np.int64) % shape[1], minlength=shape[1])
    assert_allclose(x_grad, x * times[:, None], rtol=2e-7)
    indices[-1] = shape[1]
    with pytest.raises(gradwire.InvalidArgumentError, match="outside"):
        remote.take(x, indices, axis=1)


@pytest.mark.slow
def test_a_loop_that_has_been_brief_can_still_be_stopped():
    (loop,) = ENDLESS["steps"]
    program = ENDLESS | {"steps": [loop | {"inputs": {"init": ["start"]}}]}
    with serve("--run-seconds=2") as server, Member(server) as member:
        replies = [
            member.call("POST", "/v1/run", program | {"inputs": {"start": np.array(start)}})
            for start in (0.0, 0.0, 0.0, 1.0)
        ]
    assert [each.get("code") for each in replies] == [None, None, None, "time_limit"]
