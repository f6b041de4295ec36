"""The choice of a backend, and the proof that a GPU computes what the CPU does."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends import Backend, DeviceLost, cuda
from ..backends.cancellation import NEVER
from ..backends.cpu import CpuBackend
from ..backends.cuda.driver import Card, Driver, NoDevice
from ..buffers import BufferPool
from ..ir.kernels import Call
from ..settings import Settings
from .execution import execute
from .reading.programs import BoundProgram

# Data-centre cards such as the A100 have a cost of 2, and the others 32 or 64.
_CHEAP_FLOAT64 = 4
# What a GPU computes the checked routines with, for the message about one that fails.
_LIBRARIES = {
    "matmul": "cuBLAS",
    "narrow_matmul": "cuBLAS on tensor cores",
    "argsort": "CuPy's sort",
    "cholesky": "cuSOLVER",
    "complex_function": "a kernel of CuPy's",
}

logger = logging.getLogger("gradwire")


def open_cpu(settings: Settings, buffers: BufferPool) -> Backend:
    avoids_float64 = settings.narrow_arithmetic == "float32"
    return CpuBackend(buffers, settings.threads, settings.cache_dir, avoids_float64)


def avoids_float64(card: Card) -> bool:
    """Whether narrow tensors take float32 arithmetic on it, unless the settings say."""
    return card.float64_cost > _CHEAP_FLOAT64


def _open_gpu(settings: Settings, buffers: BufferPool, driver: Driver) -> Backend:
    arithmetic = settings.narrow_arithmetic
    if arithmetic == "auto":
        arithmetic = "float32" if avoids_float64(driver.card) else "float64"
    logger.info("the five ops take float32 and 16-bit tensors in %s arithmetic", arithmetic)
    return cuda.CudaBackend(driver, buffers, arithmetic == "float32")


def open_backend(settings: Settings, buffers: BufferPool) -> Backend:
    """Raises NoDevice if the settings ask for a GPU that cannot be used."""
    reason = f"device is {settings.device}"
    if settings.device != "cpu":
        index = int(settings.device.partition(":")[2] or 0)
        try:
            driver = cuda.open_driver(index, settings.device_budget_bytes, settings.cache_dir)
        except NoDevice as cause:
            if settings.device != "auto":
                raise
            reason += f" and {cause}"
        else:
            logger.info("computing on %s, because %s and that GPU is usable", driver.name, reason)
            return _open_gpu(settings, buffers, driver)
    logger.info("computing on cpu, because %s", reason)
    return open_cpu(settings, buffers)


def _result(backend: Backend, program: BoundProgram) -> NDArray[Any]:
    return np.asarray(execute(backend, program).fetched.popitem()[1].data)


def _what_runs(backend: Backend, program: BoundProgram) -> str:
    calls = (step.kernel.name for step in program.plan.steps if isinstance(step.kernel, Call))
    libraries = [_LIBRARIES[name] for name in calls if name in _LIBRARIES]
    return ", ".join([*libraries, *program.plan.prepare(backend, NEVER.check).kernel_names])


def cross_check(backend: Backend, cpu: Backend, program: BoundProgram) -> None:
    """Raise unless both give the same result, but for the order in which they add and multiply."""
    kernels = _what_runs(backend, program)
    try:
        got = _result(backend, program)
    except Exception as error:  # a library that does not load raises ImportError, for one
        raise DeviceLost(f"{error}, while it ran {kernels}") from error
    expected = _result(cpu, program)  # last, since it may write over its input
    tolerance = 1e-11 if got.real.dtype.itemsize == 8 else 1e-5
    if not np.allclose(got, expected, tolerance, tolerance * np.abs(expected).min()):
        raise ArithmeticError(
            f"{backend.device} and the CPU give different results, from {kernels}"
        )
