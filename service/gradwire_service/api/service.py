"""What the routes share for the life of the process."""

import logging
import time

from gradwire._buffers import BufferPool
from gradwire._dtypes import FLOAT32, FLOAT64

from ..backends.cpu import CpuBackend
from ..runtime.engine import Engine
from ..runtime.warm_up import sample_calls
from ..settings import Settings

_REPORT_SECONDS = 3

logger = logging.getLogger("gradwire")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.buffers = BufferPool(idle_limit=1 << 30)
        backend = CpuBackend(self.buffers, settings.threads, settings.cache_dir)
        # The spare workers keep a few slow calls, such as first compiles, from blocking the rest.
        self.engine = Engine(backend, settings.threads + 4)
        self.not_ready: str | None = "starting"

    async def warm_up(self) -> None:
        started = reported = time.monotonic()
        calls = sample_calls((FLOAT32, FLOAT64) if self.settings.warm_up else ())
        if calls:
            logger.info("compiling kernels, or loading them from %s", self.settings.cache_dir)
        for done, call in enumerate(calls):
            self.not_ready = f"compiling kernels ({100 * done // len(calls)}%)"
            if time.monotonic() - reported > _REPORT_SECONDS:
                reported = time.monotonic()
                logger.info(self.not_ready)
            try:
                await self.engine.run(call)
            except Exception:
                self.not_ready = f"{call.op.name} failed to compile; see the server's log"
                logger.exception("%s failed to compile", call.op.name)
                return
        self.not_ready = None
        logger.info("ready on %s in %.1f s", self.engine.backend.device, time.monotonic() - started)
