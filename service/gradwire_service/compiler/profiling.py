"""A plan that times its kernels."""

import time
from collections.abc import Callable
from dataclasses import fields

import numpy as np

from ..backends import Backend, Buffer, Prepared
from .plan import Plan


class TimedPlan(Plan):
    """For one call. It runs each step by itself, waits for the device, and has no results."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(**{x.name: getattr(plan, x.name) for x in fields(plan) if x.init})
        self.results, self.seconds = [], [0.0] * len(self.steps)

    def _compile(self, backend: Backend, progress: Callable[[], None]) -> Prepared:
        bare = (step._replace(allocates=(), frees=()) for step in self.steps)
        runs = [backend.prepare_steps([step], self.buffers, progress).run for step in bare]

        def run(held: dict[int, Buffer]) -> None:
            byte = backend.allocate(1)
            for k, step in enumerate(self.steps):
                held |= {number: backend.allocate(size) for number, size in step.allocates}
                backend.download(byte, np.dtype(np.uint8), ())  # which waits for the device
                started = time.perf_counter()
                runs[k](held)
                backend.download(byte, np.dtype(np.uint8), ())
                self.seconds[k] = time.perf_counter() - started
                for number in step.frees:
                    del held[number]

        return Prepared(run)
