"""The GPU path without a GPU: compilation, start-up and failures. Results are in the op tests."""

import itertools
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import numpy as np
import pytest

import gradwire
from emulation import EmulatedDriver
from gradwire._buffers import BufferPool
from gradwire._dtypes import DTYPES
from gradwire_service.backends.cuda import CudaBackend
from gradwire_service.backends.cuda.launch import Teams
from gradwire_service.ops import OPS
from gradwire_service.runtime.calls import prepare
from gradwire_service.runtime.execution import execute
from gradwire_service.runtime.warm_up import sample_programs
from servers import needs, run_gradwire, serve, serve_emulated, serve_on


class Collecting(EmulatedDriver):
    def __init__(self):
        super().__init__()
        self.sources = []
        self.library = Mock()

    def load(self, source):
        self.sources.append(source)
        return lambda *launch: None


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
    for _, program in sample_programs(DTYPES.values()):
        execute(backend, program)
    for op, dtype in itertools.product(OPS.values(), ("bfloat16", "float32", "float64", "int64")):
        if not op.samples and DTYPES[dtype] in op.dtypes:
            execute(backend, prepare(op, in_dtype(op.example, dtype)))
    for program in second_derivatives():
        execute(backend, program)
    return set(driver.sources)


@pytest.mark.parametrize("architecture", [80, 90, 100])
def test_every_kernel_compiles(sources, architecture):
    needs(sys.platform == "linux", "NVRTC, which has no build for macOS")
    from gradwire_service.backends.cuda import nvrtc

    families = {name for each in sources for name in re.findall(r"THREADS\)\n(\w+)\(", each)}
    assert families == {"map_packed", "map_strided", "reduce", "summarise", "scan"}
    for source in sources:
        assert nvrtc.compile_cubin(source, architecture).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("lines", "n", "neighbours"),
    [(1, 2**33, 1), (2, 2**27, 2), (2**20, 2, 1), (2**14, 2**14, 1), (4096, 2**16, 4096)],
)
def test_long_and_short_lines_both_fill_a_large_card(lines, n, neighbours):
    teams = Teams.plan(lines, n, neighbours, multiprocessors=132)
    assert 4 * 132 <= teams.blocks < 2**31
    assert (teams.pieces - 1) * teams.span < n <= teams.pieces * teams.span


def test_cuda_without_a_gpu_exits_with_the_cause_and_auto_says_why_it_took_the_cpu():
    refusal = run_gradwire("serve", "--port=0", "--device=cuda", CUDA_VISIBLE_DEVICES="")
    assert refusal.returncode == 1
    assert re.search("cannot use cuda: (CuPy|no NVIDIA driver)", refusal.stderr)
    with serve("--device=auto", CUDA_VISIBLE_DEVICES="") as server:
        assert re.search("on cpu, because device is auto and (CuPy|no NVIDIA driver)", server.log)


def test_a_device_number_past_the_last_is_refused(monkeypatch, tmp_path):
    needs(sys.platform == "linux", "NVRTC, which has no build for macOS")
    from gradwire_service.backends import cuda

    cupy = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=lambda: 2))
    for name in ("cupy", "cupy.cuda"):
        monkeypatch.setitem(sys.modules, name, cupy)
    with pytest.raises(cuda.NoDevice, match="no such device: CUDA sees 2"):
        cuda.open_driver(2, None, tmp_path)
    del sys.modules[f"{cuda.__name__}.cupy_driver"]


def test_a_gpu_that_disagrees_with_the_cpu_never_serves():
    with serve_emulated(FAULT="miscompile") as server:
        reply = httpx.post(f"{server.url}/v1/ops/digamma/forward", json={"x": 1}, trust_env=False)
        assert reply.status_code == 503
        assert server.process.wait(600) == 1
        assert "logsumexp in float32 failed its check" in server.log
        assert "ready on" not in server.log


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
