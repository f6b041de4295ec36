"""The real cupy_driver.py and CuPy, over a stand-in for the driver and the card."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from emulation import FLAGS, build
from support.servers import ROOT, environment, needs, serve, wait_for

pytestmark = pytest.mark.slow

TESTS = os.pathsep.join([str(ROOT / "tests"), *sys.path])


@pytest.fixture(scope="module", autouse=True)
def _tools():
    needs(sys.platform == "linux" and shutil.which("g++"), "g++ on Linux, to emulate a GPU")
    needs(importlib.util.find_spec("cupy"), "CuPy, from the dev extra")


@contextmanager
def serve_under_cupy(**variables):
    program = "-m", "emulation.under_cupy"
    with serve("--device=cuda", program=program, PYTHONPATH=TESTS, **variables) as server:
        wait_for(lambda: "ready on" in server.log or server.process.poll() is not None, 600)
        assert "ready on cuda:0 (stand-in)" in server.log, server.log
        yield server
        assert "Traceback" not in server.log, server.log


@pytest.fixture(scope="module", params=["1", "0"], ids=["pools", "no pools"])
def server(request):
    with serve_under_cupy(POOLS=request.param, FULL="module") as server:
        yield server


@pytest.mark.parametrize(
    "compute",
    [
        lambda xp, x: x @ x.T,
        lambda xp, x: xp.argsort(x),
        lambda xp, x: xp.searchsorted(x[0, :1], x[1]),
        lambda xp, x: xp.linalg.solve(x, x.T),
        lambda xp, x: xp.linalg.det(x),
        lambda xp, x: xp.linalg.slogdet(x)[1],
        lambda xp, x: xp.linalg.eigh(x @ x.T)[0],
        lambda xp, x: xp.linalg.qr(x)[1],
        lambda xp, x: xp.linalg.svd(x)[1],
        lambda xp, x: xp.linalg.svdvals(x),
        lambda xp, x: xp.linalg.eigvals(x),
        lambda xp, x: xp.fft.irfft(xp.fft.fft(xp.fft.rfft(x))),
    ],
)
def test_products_and_routines_give_numpys_values(remote, rng, compute):
    x = rng.normal(size=(6, 6))
    with gradwire.default_device(remote):
        assert_allclose(compute(xp, xp.asarray(x)), compute(np, x), atol=1e-12)


def test_the_gradient_of_a_determinant_is_its_cofactors(remote):
    with gradwire.default_device(remote):
        cofactors = gradwire.grad(xp.linalg.det)(xp.asarray([[2.0, 6], [1, 3]]))
        assert_allclose(cofactors, [[3, -1], [-6, 2]])


def test_memory_comes_back_from_calls_and_from_kept_tensors(remote):
    """The stand-in has 64 MiB, and each round keeps 12."""
    x = np.ones(3 << 20, np.float32)
    for _ in range(6):
        kept = remote.put(x)
        assert_array_equal(remote.take(kept, [0, -1]), [1, 1])
        with pytest.raises(gradwire.InvalidArgumentError, match="outside"):
            np.asarray(remote.take(kept, [x.size]))
        kept.delete()


def test_calls_on_several_streams_keep_their_own_values(remote):
    def call(number):
        with gradwire.default_device(remote):
            x = xp.asarray(np.full((40, 40), number, np.float32))
            return np.unique(np.asarray(x @ x @ x)).tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, range(12))) == [[1600 * n**3] for n in range(12)]


@pytest.mark.parametrize(("op", "size"), [("digamma", 2002), ("cos", 1)], ids=["tensor", "module"])
def test_a_full_card_is_a_503_for_that_call_alone(server, remote, op, size):
    x = {"dtype": "float32", "data": [1] * size}
    reply = httpx.post(f"{server.url}/v1/ops/{op}/forward", json={"x": x}, trust_env=False)
    assert (reply.status_code, reply.json()["code"]) == (503, "overloaded")
    assert remote.diag(np.ones(3, np.float32)).trace() == 3


IN_PROCESS = """
import sys, threading
from pathlib import Path
from emulation import under_cupy
from gradwire_service.backends import cuda

under_cupy.install(gpu := under_cupy.StandIn(), folder := Path(sys.argv[1]))
cuda._CHANNELS = 1
backend = cuda.CudaBackend(cuda.open_driver(0, None, folder), None)
with backend.session():
    held = [backend.allocate(64)]
(dropping := threading.Thread(target=held.clear)).start()
dropping.join()
with backend.session():
    print(len(gpu.allocations), "left")
    try:
        with backend.session():
            pass
    except MemoryError as error:
        print(error)
"""


def test_any_thread_may_drop_a_buffer_and_a_full_card_refuses_a_further_stream(tmp_path):
    command = [sys.executable, "-c", IN_PROCESS, tmp_path]
    variables = environment(PYTHONPATH=TESTS, FULL="cuBLAS")
    run = subprocess.run(command, env=variables, capture_output=True, text=True)
    expected = ["0 left", "cuBLAS could not start (status CUBLAS_STATUS_ALLOC_FAILED)"]
    assert run.stdout.splitlines() == expected, run.stderr


WHEELS = {
    "12.9.0": {
        "cuda_nvrtc/lib/libnvrtc.so.12",
        "cublas/lib/libcublas.so.12",
        "cublas/lib/libcublasLt.so.12",
        "cusolver/lib/libcusolver.so.11",
        "cusparse/lib/libcusparse.so.12",
    },
    "13.0.0": {
        "cu13/lib/libnvrtc.so.13",
        "cu13/lib/libcublas.so.13",
        "cu13/lib/libcublasLt.so.13",
        "cu13/lib/libcusolver.so.12",
        "cu13/lib/libcusparse.so.12",
    },
}
OPEN_THE_CARD = """
import site, sys
from pathlib import Path
from cuda import bindings

bindings.__version__, packages = sys.argv[1:]
sys.path.insert(0, packages)
site.getsitepackages = lambda: [packages]  # where NVIDIA's own search looks

from cupy_backends.cuda.api import runtime
from emulation import under_cupy
from gradwire_service.backends import cuda

under_cupy.replace_in_cython(runtime, under_cupy.runtime_functions(under_cupy.StandIn()))
under_cupy.nvrtc.supported_architectures = lambda: [under_cupy.nvrtc.nvrtc.nvrtcVersion()]
try:
    cuda.open_driver(0, None, Path())
except cuda.NoDevice:  # there is no driver
    print(Path("/proc/self/maps").read_text())
"""


@pytest.mark.parametrize("bindings", WHEELS)
def test_beside_another_cudas_wheels_the_libraries_match_the_bindings(tmp_path, bindings):
    for name in set().union(*WHEELS.values()):
        path = tmp_path / "nvidia" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = 'extern "C" int nvrtcVersion() { return 0; }'
        shutil.copy(build(text, f"{FLAGS} -Wl,-soname,{path.name}"), path)
    command = [sys.executable, "-c", OPEN_THE_CARD, bindings, tmp_path]
    maps = subprocess.check_output(command, env=environment(PYTHONPATH=TESTS), text=True)
    assert set(re.findall(f"{tmp_path}/nvidia/(.*)", maps)) == WHEELS[bindings]
