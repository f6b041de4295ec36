"""The server's background work: warming up, expiring tensors, and watching its files."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable

from gradwire._core import FLOAT32, FLOAT64

from ..runtime import devices
from ..runtime.execution import execute
from ..runtime.warm_up import gpu_programs, sample_programs
from .service import Service

_REPORT_SECONDS = 3
_WEIGHTS_SECONDS = 0.1

logger = logging.getLogger("gradwire")


async def upkeep(service: Service) -> None:
    tasks = _warm_up(service), _tend_store(service), _tend_own_ops(service)
    await asyncio.gather(*tasks, service.api_keys.watch())


async def _tend_own_ops(service: Service) -> None:
    if not service.settings.op_sources:
        return
    loop = asyncio.get_running_loop()

    async def switch(to_new_ops: Callable[[], None]) -> None:
        to_new_ops()

    def on_loop(to_new_ops: Callable[[], None]) -> None:
        asyncio.run_coroutine_threadsafe(switch(to_new_ops), loop).result()

    # A daemon, since the operator's code may never return, and must not hold up a stop.
    watch = service.own_ops.watch
    threading.Thread(target=watch, args=(on_loop,), name="gradwire-reload", daemon=True).start()
    while True:
        service.count_weights()
        await asyncio.sleep(_WEIGHTS_SECONDS)


async def _tend_store(service: Service) -> None:
    while True:
        try:
            await service.saved.refresh()
            await service.store.expire()
            service.store.cache.drop_stale_copies()
        except Exception:  # such as a network mount's, which may well be gone by the next time
            logger.exception("the upkeep of kept and saved tensors failed, and will be tried again")
        await asyncio.sleep(service.store.upkeep_seconds)


async def _warm_up(service: Service) -> None:
    started = reported = time.monotonic()
    settings, engine, health = service.settings, service.engine, service.health
    backend = engine.backend
    cpu = None if backend.on_host else devices.open_cpu(settings, service.buffers)
    dtypes = (FLOAT32, FLOAT64) if settings.warm_up else (FLOAT32,) if cpu else ()
    calls = await engine.off_loop(sample_programs, dtypes)
    calls += await engine.off_loop(gpu_programs, dtypes if cpu else ())
    task = "compiling kernels" + (" and checking them against the CPU" if cpu else "")
    if calls:
        logger.info("%s; they are cached in %s", task, settings.cache_dir)
    for done, (name, program) in enumerate(calls):
        health.starting = f"{task} ({100 * done // len(calls)}%)"
        if time.monotonic() - reported > _REPORT_SECONDS:
            reported = time.monotonic()
            logger.info(health.starting)
        try:
            if cpu:
                await engine.off_loop(devices.cross_check, backend, cpu, program)
            else:
                await engine.off_loop(execute, backend, program)
        except Exception as error:
            return health.fail(f"{name} failed its check: {error}")
    health.starting = None
    health.takes_calls.set()
    return logger.info("ready on %s in %.1f s", backend.device, time.monotonic() - started)
