"""Execution of validated calls on a backend, off the event loop unless they are tiny."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from gradwire._errors import OverloadedError
from gradwire._tensors import Tensor, bytes_of, size_of

from ..backends import Backend
from ..backends.cache import NotCompiled
from .admission import LARGE_CALLS, SMALL_BYTES
from .calls import Call

T = TypeVar("T")

# Up to here, a call takes less time than handing it to a thread would.
_INLINE_ELEMENTS = 1 << 12


class Outcome(NamedTuple):
    result: Tensor
    queue_seconds: float
    compute_seconds: float


class Needs(NamedTuple):
    """Bytes of host memory for three purposes, and of device memory for all."""

    inputs: int
    results: int
    scratch: int
    device: int
    large: bool


def _elements(call: Call) -> int:
    read = (each.data.size for each in call.inputs.values() if each.data is not None)
    return max(size_of(call.result), *read)


def _compute(backend: Backend, call: Call) -> Tensor:
    spec = call.result
    inputs: dict[str, Any] = {
        name: each.spec if each.data is None else backend.upload(each.data)
        for name, each in call.inputs.items()
    }
    x = call.inputs["x"].data if call.op.in_place else None
    # A tiny call may be run twice, so it leaves its input alone.
    if x is not None and x.flags.writeable and x.dtype == spec.dtype and x.size > _INLINE_ELEMENTS:
        result = inputs["x"].reshape(spec.shape)
    else:
        result = backend.empty(spec.dtype, spec.shape)
    if result.size:
        call.op.kernel(backend, result, **inputs, **call.attributes)
    return Tensor(spec, backend.download(result))


def compute(backend: Backend, call: Call) -> Tensor:
    try:
        with backend.session():
            return _compute(backend, call)
    except MemoryError:
        raise OverloadedError(f"{backend.device} has no memory left for this call") from None


class Engine:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        # Large calls are admitted a few at a time, so the other workers are there for small ones.
        self._workers = ThreadPoolExecutor(LARGE_CALLS + 8, "gradwire-call")
        # Parsers hold the GIL and briefly take many times their input, so one runs at a time.
        self._converter = ThreadPoolExecutor(1, "gradwire-convert")

    def needs(self, call: Call) -> Needs:
        read = (each for each in call.inputs.values() if each.data is not None)
        inputs, result = sum(bytes_of(each.spec) for each in read), bytes_of(call.result)
        scratch = int((inputs + result) * call.op.scratch)
        large = inputs + result > SMALL_BYTES
        if self.backend.on_host:
            return Needs(inputs, result, scratch, 0, large)
        return Needs(inputs, result, 0, inputs + result + scratch, large)

    async def convert(self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._converter, function)

    async def off_loop(self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._workers, function, *args)

    async def run(self, call: Call) -> Outcome:
        arrived = time.perf_counter()

        def timed() -> Outcome:
            started = time.perf_counter()
            result = compute(self.backend, call)
            return Outcome(result, started - arrived, time.perf_counter() - started)

        if self.backend.on_host and _elements(call) <= _INLINE_ELEMENTS:
            try:
                return timed()
            except NotCompiled:
                pass
        return await self.off_loop(timed)

    def close(self) -> None:
        for threads in (self._workers, self._converter):
            threads.shutdown(cancel_futures=True)
