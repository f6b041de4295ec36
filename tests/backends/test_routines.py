"""What NumPy and CuPy are given, and that their long calls leave the server free."""

import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire._core import OPS
from gradwire_service.backends.cancellation import Cancellation, Cancelled
from gradwire_service.backends.cpu import CpuBackend
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.execution import execute
from gradwire_service.runtime.reading.calls import prepare
from support.servers import KERNELS, serve_on


@pytest.fixture(scope="module")
def cpu():
    return CpuBackend(BufferPool(0), 1, KERNELS)


def program_of(op, **fields):
    def tensor(x):
        return {"dtype": x.dtype.name, "shape": x.shape, "data": x.tobytes()}

    given = {k: tensor(v) if isinstance(v, np.ndarray) else v for k, v in fields.items()}
    return prepare(OPS[op], given)


def computed(cpu, op, **fields):
    return [each.data for each in execute(cpu, program_of(op, **fields)).fetched.values()]


@pytest.mark.parametrize("op", ["cholesky", "eigh", "det", "slogdet", "qr", "svd"])
def test_one_matrix_reaches_the_library_in_float64_with_no_batch_axis(cpu, monkeypatch, op):
    given, routine = [], getattr(np.linalg, op)

    def watched(x, *arguments, **options):
        given.append((x.dtype, x.shape))
        return routine(x, *arguments, **options)

    monkeypatch.setattr(np.linalg, op, watched)
    # The CPU has kernels of its own for smaller matrices, and for a real one's slogdet.
    x = np.eye(64, dtype="complex64" if op == "slogdet" else "float32") + 1
    results = computed(cpu, op, x=x)
    assert given == [(np.promote_types(x.dtype, np.float64), (64, 64))]
    assert all(each.real.dtype == np.float32 for each in results)


# As in CuPy's kernels, float32's subnormals count as zeros.
FLUSHING = """
import numpy as np

def flushing(routine):
    def call(*arguments, **options):
        narrow = lambda x: getattr(x, "dtype", None) in ("float32", "complex64")
        flushed = (x * (abs(x) >= 2.0**-126) if narrow(x) else x for x in arguments)
        return routine(*flushed, **options)
    return call

np.argsort, np.searchsorted = flushing(np.argsort), flushing(np.searchsorted)
np.linalg.cholesky = flushing(np.linalg.cholesky)
"""


@pytest.mark.slow
def test_a_gpu_keeps_float32_subnormals(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FLUSHING)
    monkeypatch.syspath_prepend(tmp_path)
    x = np.float32([3e-42, -1e-42, 2e-42, 0, 1])
    with serve_on("emulated") as server, gradwire.Client(server.url) as remote:
        assert_array_equal(remote.call("argsort", x=x), np.argsort(x))
        assert_array_equal(remote.call("searchsorted", x=np.sort(x), y=x), [3, 0, 2, 1, 4])
        assert_allclose(remote.call("cholesky", x=x[:1, None]), np.sqrt(x[:1, None]), 1e-6)


def longest_wait_for_the_gil(work):
    """As a share of the work. Both are in the worker's processor time, so load changes neither."""
    worker, done = threading.get_ident(), threading.Event()
    clock = time.pthread_getcpuclockid(worker)
    times = [time.clock_gettime(clock)]

    def watch():
        while not done.wait(0.001):
            times.append(time.clock_gettime(clock))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    times.append(time.clock_gettime(clock))
    return np.diff(times).max() / (times[-1] - times[0])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads another thread's clock")
@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("slogdet", (2500, 2500)),
        ("det", (2500, 2500)),
        ("svdvals", (30_000, 300)),
        ("svdvals", (300, 30_000)),
        ("qr", (30_000, 300)),
    ],
)
def test_a_long_factorisation_lets_other_threads_run(cpu, rng, op, shape):
    program = program_of(op, x=rng.random(shape))
    assert longest_wait_for_the_gil(lambda: execute(cpu, program)) < 0.25


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1j])
def test_large_matrices_have_numpys_factors(remote, rng, unit):
    square, tall = (
        rng.normal(size=s) + unit * rng.normal(size=s) for s in [(1030,) * 2, (3 << 15, 11)]
    )
    square /= 28
    batch = np.stack([square, square[::-1], square * (np.arange(1030) > 0)])
    with gradwire.default_device(remote):
        assert_allclose(xp.linalg.slogdet(batch), np.linalg.slogdet(batch), 1e-9)
        value, gradient = gradwire.value_and_grad(lambda x: xp.real(xp.linalg.det(x)))(square)
        right = np.linalg.det(square)
        assert_allclose(value, right.real, 1e-9)
        assert_allclose(np.asarray(gradient).conj().T @ square / right, np.eye(1030), atol=1e-9)
        for x in (tall, tall.T * 1e300):
            assert_allclose(xp.linalg.svdvals(x), np.linalg.svdvals(x), 1e-12)
        for ours, numpys in zip(xp.linalg.qr(tall), np.linalg.qr(tall), strict=True):
            assert_allclose(ours, numpys, atol=1e-10)


@pytest.mark.slow
def test_a_gaussian_process_may_have_thousands_of_points(remote):
    """Its covariance is I + 11ᵀ, and its data are ones, so 1ᵀK⁻¹1 is n / (n + 1)."""
    with gradwire.default_device(remote):
        factor = xp.linalg.cholesky(xp.eye(4200) + 1)
        whitened = xp.linalg.solve_triangular(factor, xp.ones(4200), lower=True)
        assert float(whitened @ whitened) == pytest.approx(4200 / 4201, 1e-12)


def test_a_long_sort_can_be_stopped_after_a_small_part(cpu, monkeypatch):
    cancellation, sizes, argsort = Cancellation(), [], np.argsort

    def stopping(x, **options):
        sizes.append(x.size)
        cancellation.cancel()
        return argsort(x, **options)

    monkeypatch.setattr(np, "argsort", stopping)
    with pytest.raises(Cancelled):
        execute(cpu, program_of("argsort", x=np.zeros(6_000_000, "float32")), cancellation)
    assert sum(sizes) < 2_000_000


@pytest.mark.parametrize(
    "values", [np.arange(5000), [1], [np.nan, -0.0, 0.0, np.inf, -1], [True, False]], ids=len
)
def test_a_sort_in_pieces_is_stable_and_no_piece_is_large(cpu, monkeypatch, rng, values):
    for name in ("_PIECE", "_RADIX_PIECE", "_LONGEST_SHORT"):
        monkeypatch.setattr(f"gradwire_service.backends.cpu.sorting.{name}", 256)
    x = rng.choice(values, 3001)
    x = np.stack([x, np.sort(x), np.sort(x)[::-1]])
    right, sizes, argsort = np.argsort(x, kind="stable"), [], np.argsort
    monkeypatch.setattr(
        np, "argsort", lambda x, kind: sizes.append(x.size) or argsort(x, kind=kind)
    )
    assert_array_equal(computed(cpu, "argsort", x=x)[0], right)
    assert max(sizes) <= 512


@pytest.mark.slow
def test_a_system_with_many_right_hand_sides_is_solved_in_pieces(cpu, monkeypatch, rng):
    x, y = rng.normal(size=(8, 8)) + 8 * np.eye(8), rng.normal(size=(8, 1_200_000))
    sizes, solve = [], np.linalg.solve
    monkeypatch.setattr(np.linalg, "solve", lambda x, y: sizes.append(y.size) or solve(x, y))
    assert_allclose(x @ computed(cpu, "solve", x=x, y=y)[0], y, atol=1e-12)
    assert max(sizes) < y.size / 2
