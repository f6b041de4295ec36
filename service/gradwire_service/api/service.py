"""What the routes share for the life of the process, and whether it is fit to serve."""

import asyncio
import logging
import math
import threading
import time

from gradwire._core import FLOAT32, FLOAT64, UnavailableError

from ..backends import DeviceLost
from ..buffers import BufferPool
from ..compiler.cache import CACHE, MOST_BYTES, Cache
from ..runtime import devices, own_ops
from ..runtime.engine import Engine, Outcome
from ..runtime.reading.programs import BoundProgram
from ..runtime.scheduling.admission import Admission
from ..runtime.scheduling.workers import Gone
from ..runtime.store.tensors import Store
from ..runtime.warm_up import gpu_programs, sample_programs
from ..settings import Settings
from .access.keys import Keys
from .repeats import Repeats
from .telemetry.metrics import Metrics

_REPORT_SECONDS = 3
# After a failure, how long probes and callers are still told of it.
_LAST_WORDS_SECONDS = 2

logger = logging.getLogger("gradwire")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.keys = keys = Keys(settings)
        self.buffers = BufferPool(settings.memory_budget_bytes)
        CACHE.reset(min(MOST_BYTES, settings.memory_budget_bytes // 16))
        self.programs = Cache(CACHE.most_bytes // 2)  # that callers have stored
        self.repeats = Repeats()
        backend = devices.open_backend(settings, self.buffers)
        own_ops.load(settings.op_sources, backend)
        self.engine = Engine(backend, settings.queue_seconds, settings.run_seconds)
        self.admission = admission = Admission(
            settings.memory_budget_bytes,
            backend.memory_limit,
            settings.max_queue,
            settings.queue_seconds,
            self.buffers,
        )
        self.store = store = Store(admission, settings.tensor_idle_seconds)
        self.in_flight = 0
        self.failure: str | None = None
        self._starting: str | None = "starting"
        # The CPU takes calls while it compiles, but a GPU must first pass its check.
        self.takes_calls = threading.Event()
        if backend.on_host:
            self.takes_calls.set()
        self.is_stopping = False
        self._serves_until = math.inf
        self.metrics = Metrics(
            {
                "calls_in_flight": ("Requests being served.", lambda: self.in_flight),
                "queue_length": ("Calls waiting for memory or a turn.", lambda: admission.queued),
                "memory_budget_bytes": ("The host's budget.", lambda: admission.host),
                "memory_reserved_bytes": ("Host memory in use.", lambda: admission.used.host),
                "memory_idle_bytes": ("Buffers kept for reuse.", self.buffers.idle_bytes),
                "plan_cache_bytes": ("Memory that kept plans take.", lambda: CACHE.size_bytes),
                "kept_tensors": ("Tensors that callers keep.", lambda: len(store)),
                "kept_bytes": ("Memory that they take.", lambda: store.size_bytes),
                "device_budget_bytes": ("The GPU's budget.", lambda: admission.device),
                "device_reserved_bytes": ("GPU memory in use.", lambda: admission.used.device),
                "keys_file_stale": ("1 while the keys file has a fault.", lambda: bool(keys.fault)),
            }
        )

    def limits(self) -> dict[str, int]:
        budgets = {"memory": self.admission.host, "device": self.admission.device}
        maxima = {name: int(value) for name, value in self.settings if name.startswith("max_")}
        return maxima | {
            f"{name}_budget_bytes": int(size) for name, size in budgets.items() if size
        }

    @property
    def not_ready(self) -> str | None:
        stopping = "the server is stopping" if self.is_stopping else None
        return self.failure or stopping or self._starting

    def check_healthy(self) -> None:
        if self.failure:
            raise UnavailableError(self.failure)

    def check_ready(self) -> None:
        if reason := self.not_ready:
            raise UnavailableError(reason)

    def check_serving(self) -> None:
        drained = self.is_stopping and time.monotonic() >= self._serves_until
        if drained or not self.takes_calls.is_set():
            self.check_ready()

    def stop(self, drain: bool = False) -> None:
        """Report not ready, and take no new calls. A drain first gives gateways time to notice."""
        seconds = self.settings.drain_seconds if drain else 0
        self._serves_until = min(self._serves_until, time.monotonic() + seconds)
        self.is_stopping = True

    def fail(self, reason: str) -> None:
        """Only a restart can help."""
        if self.failure is None:
            logger.exception(reason)
            self.failure = reason
            self.stop()

    @property
    def has_stopped(self) -> bool:
        if (waited := time.monotonic() - self._serves_until) < 0:
            return False
        if self.failure:
            return waited > _LAST_WORDS_SECONDS
        return not self.in_flight or waited > self.settings.shutdown_seconds

    async def run(self, program: BoundProgram, gone: Gone) -> Outcome:
        self.check_healthy()
        try:
            return await self.engine.run(program, gone)
        except DeviceLost as error:
            self.fail(str(error))
            raise UnavailableError(f"{error}. The server is stopping") from None

    async def upkeep(self) -> None:
        """The server's one background task."""
        await asyncio.gather(self._warm_up(), self._expire_tensors(), self.keys.watch())

    async def _expire_tensors(self) -> None:
        while True:
            await asyncio.sleep(min(self.settings.tensor_idle_seconds / 4, 15))
            await self.store.expire()

    async def _warm_up(self) -> None:
        started = reported = time.monotonic()
        backend = self.engine.backend
        cpu = None if backend.on_host else devices.open_cpu(self.settings, self.buffers)
        dtypes = (FLOAT32, FLOAT64) if self.settings.warm_up else (FLOAT32,) if cpu else ()
        calls = await self.engine.off_loop(sample_programs, dtypes)
        calls += await self.engine.off_loop(gpu_programs, dtypes if cpu else ())
        task = "compiling kernels" + (" and checking them against the CPU" if cpu else "")
        if calls:
            logger.info("%s; they are cached in %s", task, self.settings.cache_dir)
        for done, (name, program) in enumerate(calls):
            self._starting = f"{task} ({100 * done // len(calls)}%)"
            if time.monotonic() - reported > _REPORT_SECONDS:
                reported = time.monotonic()
                logger.info(self._starting)
            try:
                if cpu:
                    await self.engine.off_loop(devices.cross_check, backend, cpu, program)
                else:
                    await self.engine.run(program)
            except Exception as error:
                return self.fail(f"{name} failed its check: {error}")
        self._starting = None
        self.takes_calls.set()
        return logger.info("ready on %s in %.1f s", backend.device, time.monotonic() - started)
