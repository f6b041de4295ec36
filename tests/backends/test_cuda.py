"""The GPU path without a GPU: compilation, start-up and failures. Results are in the op tests."""

import contextlib
import ctypes
import functools
import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
from emulation import EmulatedDriver
from gradwire._core import DTYPES, OPS
from gradwire._core.record import GROUPS
from gradwire_service.backends import DeviceLost, cuda
from gradwire_service.backends.cancellation import NEVER, Cancellation, Cancelled
from gradwire_service.backends.cuda import CudaBackend, matmul, reduce, scan
from gradwire_service.backends.cuda.driver import Card, Function
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.devices import cross_check, open_backend
from gradwire_service.runtime.execution import execute
from gradwire_service.runtime.reading.calls import prepare
from gradwire_service.runtime.reading.documents import read_program
from gradwire_service.runtime.warm_up import SAMPLES, gpu_programs, sample_programs
from gradwire_service.settings import Settings
from support.servers import KERNELS, needs, run_gradwire, serve, serve_emulated, serve_on


class Collecting(EmulatedDriver):
    def __init__(self):
        super().__init__()
        self.sources = {}

    def load(self, source, name):
        self.sources[source] = name
        return Function(1, name)

    def launch(self, *arguments):
        pass

    def matmul(self, *arrays):
        pass

    @contextlib.contextmanager
    def arrays(self, addresses, views):
        """No kernel has run, so a library gets zeros and, for its matrices, the identity."""
        matrices = (np.eye(*view.shape[1:]) if len(view.shape) == 3 else 0 for view in views)
        pairs = zip(views, matrices, strict=True)
        yield np, [np.full(view.shape, each, view.dtype) for view, each in pairs]


def in_dtype(example, dtype):
    return {
        name: {"dtype": dtype, "data": np.ceil(value).tolist()} if name in ("x", "y") else value
        for name, value in example.items()
    }


def second_derivatives():
    """Programs that use the kernels which only backward rules call for."""
    for dtype in ("float16", "float32", "float64", "complex64", "complex128"):
        x = {"dtype": dtype, "data": [1, 2]}
        yield prepare(OPS["cumprod_jvp"], {"x": x, "x_tangent": x})
        yield prepare(OPS["multiply_grad"], {"x": x, "y": x, "out_grad": x})


@pytest.fixture(scope="module")
def sources():
    driver = Collecting()
    backend = CudaBackend(driver, BufferPool(0))
    for _, program in sample_programs(DTYPES.values()) + gpu_programs([DTYPES["float32"]]):
        if program.plan.has_loops:  # with no kernel running, a while_loop might never end
            program.plan.prepare(backend, lambda: None)
        else:
            execute(backend, program)
    for op, dtype in itertools.product(OPS.values(), ("bfloat16", "float32", "float64", "int64")):
        if (
            op.has_methods
            and (op.derived_from or op).name not in SAMPLES
            and DTYPES[dtype] in op.dtypes
        ):
            execute(backend, prepare(op, in_dtype(op.example, dtype)))
    for program in second_derivatives():
        execute(backend, program)
    return driver.sources


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [80, 90, 100])
def test_every_kernel_compiles(sources, architecture):
    needs(sys.platform == "linux", "NVRTC, which has no build for macOS")
    from gradwire_service.backends.cuda import nvrtc

    entries = "map", "reduce", "reduce_pieces", "scan", "map_gather", "map_scatter", "add_at"
    entries += "fused", "loop"
    assert all(any(name.startswith(entry) for name in sources.values()) for entry in entries)
    compile = functools.partial(nvrtc.compile_cubin, architecture=architecture)
    with ThreadPoolExecutor(2) as pool:
        for cubin in pool.map(compile, sources, sources.values()):
            assert cubin.startswith(b"\x7fELF")


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS[2:])
def test_the_kernels_of_the_other_groups_compile(group):
    needs(sys.platform == "linux", "NVRTC, which has no build for macOS")
    from gradwire_service.backends.cuda import nvrtc

    driver = Collecting()
    backend = CudaBackend(driver, BufferPool(0))
    for op in OPS.values():
        if (op.derived_from or op).group == group:
            execute(backend, prepare(op, op.example))
    if group == "segments":
        x = {"dtype": "float32", "data": [1, 2, 3], "lod": [[0, 1, 3]]}
        fields = {"x": x, "out_grad": x, "by_sequence": True}
        execute(backend, prepare(OPS["cumprod_grad"], fields))
    assert driver.sources
    for source, name in driver.sources.items():
        assert nvrtc.compile_cubin(source, name, 90).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("lines", "n", "neighbours"),
    [(1, 2**33, 1), (2, 2**27, 2), (2**20, 2, 1), (2**14, 2**14, 1), (4096, 2**16, 4096)],
)
def test_long_and_short_lines_both_fill_a_large_card(lines, n, neighbours):
    card = Card(multiprocessors=132, resident_threads=2048, cache_bytes=50 << 20, float64_cost=2)
    for split in (
        reduce.partition(lines, n, neighbours, card),
        scan.partition(lines // neighbours, n, neighbours, 8, card),
    ):
        assert 3 * 132 <= split.blocks < 2**31
        assert (split.pieces - 1) * split.span < n <= split.pieces * split.span


def test_cuda_without_a_gpu_exits_with_the_cause_and_auto_says_why_it_took_the_cpu():
    refusal = run_gradwire("serve", "--port=0", "--device=cuda", CUDA_VISIBLE_DEVICES="")
    assert refusal.returncode == 1
    assert re.search("cannot use cuda: (CuPy|no NVIDIA driver)", refusal.stderr)
    with serve("--device=auto", CUDA_VISIBLE_DEVICES="") as server:
        assert re.search("on cpu, because device is auto and (CuPy|no NVIDIA driver)", server.log)


def test_a_device_number_past_the_last_is_refused(monkeypatch, tmp_path):
    needs(sys.platform == "linux", "NVRTC, which has no build for macOS")

    cupy = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=lambda: 2))
    for name in ("cupy", "cupy.cuda", "cupyx"):
        monkeypatch.setitem(sys.modules, name, cupy)
    with pytest.raises(cuda.NoDevice, match="no such device: CUDA sees 2"):
        cuda.open_driver(2, None, tmp_path)
    del sys.modules[f"{cuda.__name__}.cupy_driver"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("logsumexp", "reduce_logsumexp_float32_"),
        ("matmul", "cuBLAS"),
        ("take", "map_gather_float32_"),
        ("scatter_add", ".*map_scatter_"),
        ("cholesky", "cuSOLVER"),
    ],
)
def test_a_gpu_that_disagrees_with_the_cpu_never_serves(op, kernel):
    with serve_emulated(FAULT=op) as server:
        reply = httpx.post(f"{server.url}/v1/ops/digamma/forward", json={"x": 1}, trust_env=False)
        assert reply.status_code == 503
        assert server.process.wait(600) == 1
        assert re.search(f"{op} in float32 failed its check: .* from {kernel}", server.log)
        assert "ready on" not in server.log


@pytest.mark.slow
def test_running_out_of_device_memory_fails_that_call_alone():
    with (
        serve_on("emulated", "--device-budget-bytes=4MiB", FAULT="memory") as server,
        gradwire.Client(server.url, retries=0) as remote,
    ):
        with pytest.raises(gradwire.TooLargeError, match="GRADWIRE_DEVICE_BUDGET_BYTES"):
            remote.diag(np.ones(1025, np.float32))
        with pytest.raises(gradwire.OverloadedError, match="no memory left"):
            remote.digamma(np.ones(2002, np.float32))
        assert remote.diag(np.ones(1000, np.float32)).trace() == 1000


@pytest.mark.slow
def test_a_sticky_error_turns_health_red_and_ends_the_process():
    with (
        serve_on("emulated", FAULT="sticky") as server,
        gradwire.Client(server.url, retries=0) as remote,
    ):
        for size in (2002, 1):
            with pytest.raises(gradwire.UnavailableError, match="cudaErrorIllegalAddress"):
                remote.digamma(np.ones(size, np.float32))
        assert httpx.get(f"{server.url}/healthz", trust_env=False).status_code == 503
        assert server.process.wait(60) == 1


@pytest.mark.every_backend
def test_concurrent_calls_do_not_share_staging(remote):
    def call(number):
        return set(np.unique(remote.diag(np.full(300, number), padding_value=-number)))

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(call, np.arange(36.0))) == [{n, -n} for n in range(36)]


class Watched(EmulatedDriver):
    """Records the streams that are waited for."""

    def __init__(self):
        super().__init__()
        self.waited = []

    def create_stream(self):
        stream = super().create_stream()
        stream.synchronize = lambda wait=stream.synchronize: (self.waited.append(stream), wait())
        return stream


def tensors(**arrays):
    return {
        name: {"dtype": x.dtype.name, "shape": x.shape, "data": x.tobytes()}
        for name, x in arrays.items()
    }


def test_a_call_that_fails_waits_for_its_own_stream_alone():
    driver = Watched()
    program = prepare(OPS["take"], {"x": [1.0], "indices": [1]})
    with pytest.raises(gradwire.InvalidArgumentError, match="outside"):
        execute(CudaBackend(driver, BufferPool(0)), program)
    assert set(driver.waited) == {driver.current.stream}


class WithLibrary(EmulatedDriver):
    """Its array library is NumPy, with some functions replaced."""

    def __init__(self, **replaced):
        super().__init__()
        self.xp = SimpleNamespace(**{**vars(np), **replaced})

    @contextlib.contextmanager
    def arrays(self, addresses, views):
        with super().arrays(addresses, views) as (_, arrays):
            yield self.xp, arrays


@pytest.mark.parametrize(
    ("report", "error"),
    [
        ("CUBLAS_STATUS_ALLOC_FAILED", gradwire.OverloadedError),
        ("CUSOLVER_STATUS_ALLOC_FAILED", gradwire.OverloadedError),
        ("CUFFT_ALLOC_FAILED", gradwire.OverloadedError),
        ("CUDA_ERROR_OUT_OF_MEMORY: out of memory", gradwire.OverloadedError),
        ("merge_sort: failed: cudaErrorMemoryAllocation: out of memory", gradwire.OverloadedError),
        ("CUSOLVER_STATUS_INVALID_VALUE", RuntimeError),
    ],
)
def test_a_routine_that_finds_the_card_full_can_be_retried(report, error):
    driver = WithLibrary(argsort=Mock(side_effect=RuntimeError(report)))
    with pytest.raises(error):
        execute(CudaBackend(driver, BufferPool(0)), prepare(OPS["argsort"], {"x": [2.0, 1.0]}))


def test_a_product_that_finds_the_card_full_can_be_retried():
    driver = EmulatedDriver()
    driver.matmul = Mock(side_effect=MemoryError)  # which the emulated cuBLAS reports as 3
    program = prepare(OPS["matmul"], tensors(x=np.ones((64, 10)), y=np.ones((10, 100))))
    with pytest.raises(gradwire.OverloadedError, match="no memory left"):
        execute(CudaBackend(driver, BufferPool(0)), program)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"argsort": lambda x, **_: np.argsort(-x)}, "different results, from CuPy's sort"),
        ({"arcsinh": np.conj}, "different results, from a kernel of CuPy's"),
        ({"linalg": SimpleNamespace(cholesky=np.tril)}, "different results, from cuSOLVER"),
        (
            {"linalg": Mock(**{"cholesky.side_effect": ImportError("no libcusolver.so.12")})},
            "no libcusolver.so.12, while it ran cuSOLVER",
        ),
    ],
)
def test_the_start_up_check_names_a_broken_library(replaced, message):
    gpu = CudaBackend(WithLibrary(**replaced), BufferPool(0))
    cpu = open_backend(Settings(device="cpu", cache_dir=KERNELS), BufferPool(0))
    failures = []
    for _, program in gpu_programs([DTYPES["float32"]]):
        try:
            cross_check(gpu, cpu, program)
        except (ArithmeticError, DeviceLost) as error:
            failures.append(str(error))
    assert len(failures) == 1
    assert message in failures[0]


def test_a_cancelled_product_stops_after_the_piece_that_is_running(monkeypatch):
    monkeypatch.setattr(matmul, "_PIECE_COST", 1000)
    driver, cancellation = EmulatedDriver(), Cancellation()
    driver.matmul = Mock(side_effect=lambda *_: cancellation.cancel())
    program = prepare(OPS["matmul"], tensors(x=np.ones((64, 10)), y=np.ones((10, 100))))
    with pytest.raises(Cancelled):
        execute(CudaBackend(driver, BufferPool(0)), program, cancellation)
    assert [call.args[3].shape for call in driver.matmul.call_args_list] == [(1, 100, 1)]


@pytest.mark.parametrize(("name", "axis"), [("logsumexp", 0), ("logsumexp", 1), ("max", 1)])
def test_a_long_reduction_takes_several_launches_and_can_be_stopped_between_them(
    monkeypatch, rng, name, axis
):
    monkeypatch.setattr(reduce, "LAUNCH_ELEMENTS", 40_000)
    x, driver, cancellation = rng.normal(size=(3, 70_001)), EmulatedDriver(), Cancellation()
    x[1] += 2000  # a peak that takes a second pass
    backend = CudaBackend(driver, BufferPool(0))
    program = prepare(OPS[name], {**tensors(x=x), "axis": axis})
    expected = scipy.special.logsumexp(x, axis) if name == "logsumexp" else x.max(axis)
    assert_allclose(execute(backend, program).fetched["out"].data, expected, 1e-14)
    assert next(driver.launches) >= 5
    driver.launch = Mock(side_effect=lambda *_: cancellation.cancel())
    with pytest.raises(Cancelled):
        execute(backend, program, cancellation)
    assert driver.launch.call_count == 1


def test_a_million_bad_indices_take_one_atomic_on_the_hosts_memory():
    class Counting(EmulatedDriver):
        def load(self, source, name):
            counted = source.replace("!atomicCAS(", "++atomics && !atomicCAS(")
            return super().load(f'extern "C" {{ long atomics; }}\n{counted}', name)

    driver = Counting()
    program = prepare(OPS["take"], tensors(x=np.ones(3), indices=np.full(1_000_000, 7, np.int8)))
    with pytest.raises(gradwire.InvalidArgumentError, match="outside"):
        execute(CudaBackend(driver, BufferPool(0)), program)
    libraries = (library for library, _ in driver.kernels.values())
    assert sum(ctypes.c_long.in_dll(each, "atomics").value for each in libraries) == 1


def loop_program(steps):
    body = [
        {"op": "matmul", "inputs": {"x": "v", "y": "w"}, "out": "mixed"},
        {"op": "cumprod", "inputs": {"x": "mixed"}, "attrs": {"dim": 1}, "out": "products"},
        {
            "op": "take",
            "inputs": {"x": "products", "indices": "i"},
            "attrs": {"axis": 1},
            "out": "u",
        },
    ]
    loop = {"op": "scan", "inputs": {"init": ["x"]}, "attrs": {"length": steps}, "out": ["end"]}
    return read_program(
        {
            "inputs": tensors(x=np.ones((2, 4)), w=np.eye(4), i=np.arange(4)),
            "steps": [{**loop, "body": {"inputs": ["v"], "steps": body, "outputs": ["u"]}}],
            "fetch": ["end"],
        }
    )


def test_a_loop_runs_no_python_of_the_services_for_each_step():
    driver = EmulatedDriver()
    backend = CudaBackend(driver, BufferPool(0))

    def python_calls(steps):
        program, files = loop_program(steps), []
        program.plan.prepare(backend, NEVER.check)
        sys.setprofile(lambda frame, event, _: files.append(frame.f_code.co_filename))
        try:
            results = execute(backend, program)
        finally:
            sys.setprofile(None)
        assert_array_equal(results.fetched["end"].data, np.ones((2, 4)))
        return sum("gradwire_service" in file for file in files)

    python_calls(20)
    assert python_calls(20) == python_calls(50) > 0
    assert next(driver.launches) >= 2 * 90


@pytest.mark.parametrize("fault", ["index", "memory", "launch", "cancelled"])
def test_a_script_that_stops_early_frees_its_memory(fault):
    driver, cancellation = EmulatedDriver(), Cancellation()
    backend, program = CudaBackend(driver, BufferPool(0)), loop_program(20)
    error, message = gradwire.InvalidArgumentError, "outside"
    if fault == "index":
        (number,) = (k for k, value in program.values.items() if value.dtype.kind == "i")
        program.values[number] = np.array([0, 1, 2, 9])
    elif fault == "memory":
        allocate = driver.allocate
        driver.allocate = lambda size: allocate(1 << 40 if driver.library.allocations else size)
        error, message = gradwire.OverloadedError, "no memory"
    elif fault == "launch":
        driver.launch = Mock(side_effect=OSError)
        error, message = RuntimeError, r"the launch of scan_cumprod_float64_\w+ gave error 999"
    else:
        driver.matmul = lambda *_: cancellation.cancel()
        error, message = Cancelled, None
    driver.free = Mock(wraps=driver.free)
    with pytest.raises(error, match=message):
        execute(backend, program, cancellation)
    assert driver.free.called
    assert not driver.library.allocations


@pytest.mark.parametrize(
    ("cost", "setting", "expected"),
    [
        (2, "auto", "float64"),
        (64, "auto", "float32"),
        (2, "float32", "float32"),
        (64, "float64", "float64"),
    ],
)
def test_the_arithmetic_follows_the_card_unless_it_is_set(monkeypatch, cost, setting, expected):
    driver = Collecting()
    driver.card = driver.card._replace(float64_cost=cost)
    monkeypatch.setattr(cuda, "open_driver", lambda *_: driver)
    backend = open_backend(Settings(device="cuda", narrow_arithmetic=setting), BufferPool(0))
    plan = prepare(OPS["erfinv"], tensors(x=np.zeros(9, np.float32))).plan
    names = {
        arithmetic: plan.prepare(each, NEVER.check).kernel_names
        for arithmetic, each in {
            "chosen": backend,
            "float32": CudaBackend(driver, BufferPool(0), avoids_float64=True),
            "float64": CudaBackend(driver, BufferPool(0)),
        }.items()
    }
    assert names["float32"] != names["float64"]
    assert names["chosen"] == names[expected]


@pytest.fixture(scope="module")
def device(backend):
    """Applies an op on a backend in this process."""
    if backend == "emulated":
        opened = CudaBackend(EmulatedDriver(), BufferPool(0))
    else:
        opened = open_backend(Settings(device=backend, cache_dir=KERNELS), BufferPool(0))

    def apply(name, **arrays):
        fetched = execute(opened, prepare(OPS[name], tensors(**arrays))).fetched
        return {name: tensor.data for name, tensor in fetched.items()}

    return apply


@pytest.mark.every_backend
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((61, 45), (45, 53)),
        ((3, 1, 9, 11), (5, 11, 70)),
        ((2, 33, 40), (2, 40, 31)),
        ((2, 1, 3, 1, 4), (5, 1, 4, 1)),
        ((7, 1), (1, 6)),
    ],
)
@pytest.mark.parametrize("piece", [2000, 1 << 36])
def test_a_product_in_pieces_is_the_whole_product(device, monkeypatch, rng, left, right, piece):
    monkeypatch.setattr(matmul, "_PIECE_COST", piece)
    x, y = (rng.integers(-9, 9, shape).astype(np.float64) for shape in (left, right))
    g = rng.integers(-9, 9, np.shape(x @ y)).astype(np.float64)
    assert_array_equal(device("matmul", x=x, y=y)["out"], x @ y)
    if len(left) == len(right):  # each operand is then read as its transpose
        grads = device("matmul_grad", x=x, y=y, out_grad=g)
        assert_array_equal(grads["x_grad"], g @ y.swapaxes(-1, -2))
        assert_array_equal(grads["y_grad"], x.swapaxes(-1, -2) @ g)


@pytest.mark.slow
def test_a_local_server_on_a_gpu_is_handed_over_only_once_it_takes_calls(monkeypatch):
    popen = subprocess.Popen

    def emulated(command, **options):
        return popen([sys.executable, "-m", "emulation", *command[5:]], **options)

    monkeypatch.setattr(subprocess, "Popen", emulated)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    with gradwire.local(device="cuda", cache_dir=KERNELS) as remote:
        url = re.search(r"http://[\d.:]+", repr(remote))[0]
        assert httpx.get(f"{url}/readyz", trust_env=False).status_code == 200
        assert remote.cumprod([2, 3]).tolist() == [2, 6]
