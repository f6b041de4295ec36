"""The arrays that an operator's functions use are held once."""

import gc
import random

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire._array import Definition
from gradwire._core import TooLargeError
from gradwire_service.backends.cpu import CpuBackend
from gradwire_service.buffers import BufferPool
from gradwire_service.compiler.cache import CACHE
from gradwire_service.runtime.execution import execute
from gradwire_service.runtime.own_ops.records import records
from gradwire_service.runtime.reading.calls import prepare
from gradwire_service.runtime.reading.weights import WEIGHTS, Weights
from support.callers import metric
from support.forked import run_gradwire
from support.servers import KERNELS, serve_on

CPU = CpuBackend(BufferPool(0), 1, KERNELS)


def forget():
    CACHE.discard(lambda _: True)
    gc.collect()


@pytest.fixture(autouse=True)
def _no_weights_so_far(monkeypatch):
    forget()
    for name, value in vars(Weights()).items():
        monkeypatch.setattr(WEIGHTS, name, value)


def served(f):
    return records(Definition(f, None))[0]


def call(op, **fields):
    return execute(CPU, prepare(op, fields)).fetched["out"].data


def test_signatures_and_views_share_one_copy(rng):
    w = rng.normal(size=(300, 4000))
    op = served(lambda x: (x @ w[: x.shape[1]]) @ w.T[:, 5:])
    for n in range(2, 8):
        x = rng.normal(size=(1, 10 * n))
        assert_allclose(call(op, x=x.tolist()), x @ w[: 10 * n] @ w.T[:, 5:], 1e-9)
        program = prepare(op, {"x": x.tolist()})
        assert program.is_small_but_for_weights
        assert program.input_bytes == x.nbytes
        assert WEIGHTS.size_bytes == w.nbytes
    del op, program
    forget()
    assert WEIGHTS.size_bytes == 0


def test_a_product_needs_no_room_for_a_copy_of_its_weight():
    w = np.ones((1000, 2000))
    op = served(lambda x: x @ w[:, 7:900])
    assert prepare(op, {"x": np.ones((8, 1000)).tolist()}).plan.peak_bytes < w.nbytes / 50


def random_view(pick, x):
    for _ in range(pick.randint(1, 3)):
        parts = [
            slice(pick.randint(0, n // 4), n - pick.randint(0, n // 4), pick.choice([1, 1, 2]))
            for n in x.shape
        ]
        x = x[tuple(parts)].transpose(pick.sample(range(x.ndim), x.ndim))
        x = pick.choice([x, x[::-1], x[:, None], np.broadcast_to(x, (2, *x.shape))])
    return x


def test_any_view_has_its_values():
    pick, whole = random.Random(0), np.arange(40 * 30 * 50, dtype=np.float32)
    cube = whole.reshape(40, 30, 50)
    views = [random_view(pick, pick.choice([cube, np.asfortranarray(cube)])) for _ in range(40)]
    views += [whole[77:6077].reshape(20, 300).T, whole.view(np.int32)[1:], cube[:0]]
    views += [np.lib.stride_tricks.sliding_window_view(whole[:900], 9), cube[3], np.float32(2)]
    views += [whole.view(np.uint8)[1:-3].view(np.int32), whole.view(np.complex128)[::-2]]
    views += [cube.astype(ml_dtypes.bfloat16).T[2:], (cube > 99)[::-1]]
    for view in views:
        op = served(returning(view))
        assert_array_equal(call(op, x=0), view, strict=True)


def returning(array):
    return lambda x: xp.asarray(array)


def test_it_is_one_weight_however_the_function_reaches_it(rng):
    w = rng.normal(size=(60, 60)) / 8
    on_server, jitted = xp.asarray(w), gradwire.jit(lambda x: x @ w.T)

    def f(x):
        x, _ = gradwire.scan(lambda carry, row: (carry @ w + row, None), x @ on_server, w[:3])
        return jitted(x)

    op = served(f)
    for n in 1, 2:
        expected = (x := np.ones((n, 60))) @ w
        for row in w[:3]:
            expected = expected @ w + row
        assert_allclose(call(op, x=x.tolist()), expected @ w.T, 1e-9)
    assert WEIGHTS.size_bytes <= w.nbytes + w[:3].nbytes  # a small array has a copy of its own


def test_a_read_only_array_is_not_copied(rng):
    w = rng.normal(size=5000)
    w.flags.writeable = False
    (weight,) = prepare(served(lambda x: x * w), {"x": 1}).weights.values()
    assert np.shares_memory(weight.data, w)


def test_a_map_keeps_its_values_when_its_file_is_rewritten(tmp_path):
    np.save(file := tmp_path / "w.npy", np.ones(5000))
    w = np.load(file, mmap_mode="r")
    op = served(lambda x: xp.sum(x) * xp.sum(w))
    assert call(op, x=1) == 5000
    np.save(file, np.zeros(5000))
    assert call(op, x=1) == call(op, x=[1]) == 5000


def test_an_array_that_changes_leaves_earlier_uses_alone():
    scratch = np.zeros(5000)

    def f(x, *, fill: float):
        scratch[:] = fill
        first = xp.sum(x * scratch)
        scratch[0] += 1
        return first + xp.sum(x * scratch)

    op = served(f)
    assert [call(op, x=1, fill=fill) for fill in (1, 2, 1)] == [10_001, 20_001, 10_001]


def test_an_assignment_does_not_reach_the_weight():
    w = np.ones(50_000)

    def f(x):
        mine = xp.asarray(w)
        mine[3:] += x
        return xp.sum(mine)

    op = served(f)
    assert call(op, x=1) == call(op, x=1) == 99_997


def test_derived_arrays_are_shared_and_bounded(monkeypatch):
    w, traces = np.ones(10_000, np.float32), []
    monkeypatch.setattr(WEIGHTS, "budget", 40 * w.nbytes)

    def f(x, *, scale: int = 1):
        traces.append(scale)
        return xp.sum(x) * xp.sum(w.astype(np.float64) * scale)

    op = served(f)
    assert [call(op, x=[1] * n) for n in (1, 2, 3)] == [10_000, 20_000, 30_000]
    assert WEIGHTS.size_bytes == 2 * w.nbytes
    for scale in range(2, 30):
        assert call(op, x=[1], scale=scale) == 10_000 * scale
        assert WEIGHTS.size_bytes <= (2 + 10 + 2) * w.nbytes
    traces.clear()
    assert [call(op, x=[1], scale=scale) for scale in (1, 29, 2)] == [10_000, 290_000, 20_000]
    assert traces == [2]
    with pytest.raises(TooLargeError, match="weights"):
        call(served(returning(np.zeros(31 * w.size, np.float32))), x=1)


MODEL = """
import gradwire, numpy as np
W = np.random.default_rng(0).normal(size=(1024, {columns}))

@gradwire.op(example={{"x": np.ones((1, 1024))}})
def model(x):
    return (x @ W[:, 3:]) @ W.T[3:]
"""


@pytest.mark.every_backend
def test_they_count_against_the_budget(backend, tmp_path):
    (file := tmp_path / "model.py").write_text(MODEL.format(columns=64))
    w = np.random.default_rng(0).normal(size=(1024, 64))
    square = w[:, 3:] @ w.T[3:]
    with serve_on(backend, f"--ops={file}") as server, gradwire.Client(server.url) as remote:
        for x in (np.ones((n, 1024)) for n in (1, 8)):
            assert_allclose(remote.call("model", x=x), x @ square, 1e-9)
            assert_allclose(remote.call("model_grad", x=x, out_grad=x), x @ square, 1e-9)
        assert metric(server, "weights_bytes") == w.nbytes
        reserved = "memory" if backend.startswith("cpu") else "device"
        assert w.nbytes <= metric(server, f"{reserved}_reserved_bytes") < 2 * w.nbytes


def test_weights_that_cannot_fit_stop_the_start(tmp_path):
    (file := tmp_path / "model.py").write_text(MODEL.format(columns=7000))
    flags = "--port=0", "--device=cpu", f"--ops={file}", "--memory-budget-bytes=64MiB"
    done = run_gradwire("serve", *flags)
    assert done.returncode == 1
    assert "three quarters of GRADWIRE_MEMORY_BUDGET_BYTES" in done.stderr
