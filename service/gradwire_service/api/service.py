"""What the routes share for the life of the process, and whether it is fit to serve."""

import logging
import time
from collections.abc import Callable

from gradwire._buffers import BufferPool
from gradwire._dtypes import FLOAT32, FLOAT64
from gradwire._errors import UnavailableError

from ..backends import DeviceLost
from ..runtime import devices
from ..runtime.calls import Call
from ..runtime.engine import Engine, Outcome
from ..runtime.warm_up import sample_calls
from ..settings import Settings

_REPORT_SECONDS = 3

logger = logging.getLogger("gradwire")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.buffers = BufferPool(idle_limit=1 << 30)
        # The spare workers keep a few slow calls, such as first compiles, from blocking the rest.
        self.engine = Engine(devices.open_backend(settings, self.buffers), settings.threads + 4)
        self.not_ready: str | None = "starting"
        self.failure: str | None = None
        self.on_failure: Callable[[], object] = lambda: None
        self._trusted = self.engine.backend.on_host  # a GPU must first pass its check

    def fail(self, reason: str) -> None:
        """Only a restart can help."""
        if self.failure is None:
            logger.exception(reason)
            self.failure = self.not_ready = reason
            self._trusted = False
            self.on_failure()

    async def run(self, call: Call) -> Outcome:
        if not self._trusted:
            raise UnavailableError(self.not_ready or "")
        try:
            return await self.engine.run(call)
        except DeviceLost as error:
            self.fail(str(error))
            raise UnavailableError(f"{error}. The server is stopping") from None

    async def warm_up(self) -> None:
        started = reported = time.monotonic()
        backend = self.engine.backend
        cpu = None if backend.on_host else devices.open_cpu(self.settings, self.buffers)
        dtypes = (FLOAT32, FLOAT64) if self.settings.warm_up else (FLOAT32,) if cpu else ()
        calls = await self.engine.off_loop(sample_calls, dtypes)
        task = "compiling kernels" + (" and checking them against the CPU" if cpu else "")
        if calls:
            logger.info("%s; they are cached in %s", task, self.settings.cache_dir)
        for done, call in enumerate(calls):
            self.not_ready = f"{task} ({100 * done // len(calls)}%)"
            if time.monotonic() - reported > _REPORT_SECONDS:
                reported = time.monotonic()
                logger.info(self.not_ready)
            try:
                if cpu:
                    await self.engine.off_loop(devices.cross_check, backend, cpu, call)
                else:
                    await self.engine.run(call)
            except Exception as error:
                return self.fail(f"{call.op.name} failed its check in {call.result.dtype}: {error}")
        self.not_ready, self._trusted = None, True
        return logger.info("ready on %s in %.1f s", backend.device, time.monotonic() - started)
