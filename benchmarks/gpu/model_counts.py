"""What one warm call of a whole model asks of a card. These are counts, not speeds."""

import functools
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import gradwire
from benchmarks.figures import digits
from benchmarks.gpu import cubin
from benchmarks.gpu.replay import replay
from benchmarks.models import science, zoo
from benchmarks.models.libraries import GRADWIRE, functional
from benchmarks.page import table
from gradwire_service.backends.cuda.driver import Card
from support.traced import program_of


class Device(NamedTuple):
    card: Card
    architecture: int


DEVICES = {
    "H100": Device(Card(132, 2048, 50 << 20, 2), 90),
    "L4": Device(Card(58, 1536, 48 << 20, 64), 89),
}


class Target(NamedTuple):
    launches: float = np.inf
    megabytes: float = np.inf
    float64: float = np.inf  # instructions an element, on a card where those are slow


TARGETS = {
    "mixture": Target(8, 40, 6),
    "density": Target(8, 20, 6),
    "survival": Target(6, 40, 6),
    "logistic": Target(6, 140, 6),
    "sinkhorn": Target(120, 1000),
    "hmm": Target(30),
    "garch": Target(30),
    "attention": Target(20),
    "mlp": Target(20),
}
LEAST_BLOCKS = 2  # for each multiprocessor, in a large kernel
# The elements from which a kernel must fill the card, and from which its float64 work counts.
LARGE, BUSY = 1 << 20, 100_000


@functools.cache
def problems():
    return zoo.problems(np.random.default_rng(0)) | science.problems(np.random.default_rng(0))


def program(model):
    """What the server makes of the benchmark's call: in float32, or float64 for science."""
    found = []

    def jit(f):
        def traced(*args):
            found.append(program_of(f, *args))
            return (), ()

        return traced

    transforms = SimpleNamespace(jit=jit, value_and_grad=gradwire.value_and_grad)
    is_science = problems()[model][0].__module__ == science.__name__
    model, parameters, data = zoo.in_dtype(
        "float64" if is_science else "float32", *problems()[model]
    )
    functional(transforms, GRADWIRE, np.asarray, lambda x: x, model, parameters, data)()
    return found[0]


class Counts:
    """Unless it `compiles`, it has no registers, spills or float64 instructions."""

    def __init__(self, model, device, compiles=True):
        self.model, self.device, self.compiles = model, device, compiles
        self.card, self._architecture = DEVICES[device]
        self.replay = replay(program(model), self.card, BUSY if compiles else np.inf)
        self.sites = [each for each in self.replay.launches if each.runs]
        self.launches = sum(each.runs for each in self.sites)
        self.megabytes = sum(each.runs * each.bytes for each in self.sites) / 1e6

    @functools.cached_property
    def resources(self):
        """By each kernel's name."""
        sources = {each.name: each.source for each in self.sites if self.compiles}
        read = functools.partial(cubin.resources, architecture=self._architecture)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return dict(zip(sources, pool.map(read, sources.values(), sources), strict=True))

    def _of_at_least(self, elements):
        return [each for each in self.sites if each.work and each.work.elements >= elements]

    @property
    def blocks(self):
        """For each multiprocessor, in the large kernel that has the fewest, merges aside."""
        most = Counter()
        for each in self._of_at_least(LARGE):
            if "merging" not in each.name:
                most[each.work, each.name] = max(most[each.work, each.name], each.blocks)
        return min(most.values(), default=np.inf) / self.card.multiprocessors

    @property
    def float64(self):
        """Instructions an element, in the busy kernel that has the most."""
        totals = Counter()
        for each in self._of_at_least(BUSY):
            totals[each.work] += each.runs * each.float64 / (each.work.runs * each.work.elements)
        return max(totals.values(), default=0)

    def misses(self):
        """By the kind of target."""
        target = TARGETS.get(self.model, Target())
        spilling = [name for name, each in self.resources.items() if each.spilled_bytes]
        is_slow = self._architecture == 89
        checks = {
            "launches": (self.launches > target.launches, self.launches),
            "megabytes": (self.megabytes > target.megabytes, digits(self.megabytes)),
            "float64": (is_slow and self.float64 > target.float64, f"{self.float64:.1f}"),
            "blocks": (self.blocks < LEAST_BLOCKS, f"{self.blocks:.1f}"),
            "spills": (spilling, ", ".join(spilling)),
        }
        return {kind: found for kind, (misses, found) in checks.items() if misses}

    def columns(self):
        found = {
            "Launches": f"{self.launches:,}",
            "MB": digits(self.megabytes),
            "Waits": self.replay.waits,
            "cuBLAS calls": f"{self.replay.products:,}",
            "CuPy calls": f"{self.replay.routines:,}",
            "Blocks": f"{self.blocks:.1f}" if self.blocks < np.inf else "",
        }
        if self.compiles:
            found["Registers"] = max(each.registers for each in self.resources.values())
            found["Spilled bytes"] = max(each.spilled_bytes for each in self.resources.values())
            found["In float64"] = f"{self.float64:.1f}" if self._of_at_least(BUSY) else ""
        return found

    def kernels(self):
        """A table with a row for each launch in the script."""
        header = "Kernel", "Runs", "Blocks", "MB a run", "Elements"
        header += ("Registers", "Spilled bytes", "Shared bytes", "In float64") * self.compiles
        rows = []
        for each in self.sites:
            elements = each.work.elements if each.work else 1
            rows.append([each.name, each.runs, each.blocks, digits(each.bytes / 1e6), elements])
            if self.compiles:
                float64 = f"{each.float64 / elements:.1f}" if elements >= BUSY else ""
                rows[-1] += *self.resources[each.name], float64
        return f"{self.model}, {self.device}\n\n{table(header, rows)}\n"


def summary(counted):
    """A row for each model. Where the devices differ, a cell has the figure of each in turn."""
    rows = {}
    for each in counted:
        for title, cell in each.columns().items():
            rows.setdefault(each.model, {}).setdefault(title, {})[str(cell)] = None
    cells = ([model, *map(" / ".join, row.values())] for model, row in rows.items())
    return table(("Model", *counted[0].columns()), cells)
