"""What the five ops' CUDA kernels compile to. These are counts, not speeds, and need no GPU."""

import itertools
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.gpu import sass
from benchmarks.gpu.cases import CASES, program, shape_and_attributes
from benchmarks.gpu.replay import CountingDriver
from benchmarks.page import publish, table
from gradwire_service.backends.cuda import CudaBackend
from gradwire_service.backends.cuda.driver import Card
from gradwire_service.formulas.paired import LONGEST_LINE

ARCHITECTURES = 80, 89, 90
CARD = Card(multiprocessors=108, resident_threads=2048, cache_bytes=40 << 20, float64_cost=2)
NARROW = "float16", "bfloat16", "float32"
# A dtype, and the arithmetic that it is computed in.
VARIANTS = [*itertools.product(NARROW, ("float32", "float64")), ("float64", "float64")]
MOST_SCAN_REGISTERS, MOST_BARRIERS, MOST_FLOAT64 = 96, 6, 6


class Kernel(NamedTuple):
    op: str
    dtype: str
    arithmetic: str
    name: str
    source: str

    def constant(self, name):
        found = re.search(rf"#define {name} (\d+)", self.source)
        return int(found[1]) if found else 1

    @property
    def elements(self):
        """That a thread takes in one turn of a main loop."""
        return self.constant("PACK") * self.constant("LOADS") * self.constant("RUN")

    @property
    def kind(self):
        if self.name.startswith("map"):
            return "strided" if self.constant("MAX_RANK") else "contiguous"
        if "#define RUN" not in self.source:
            return "contiguous" if self.constant("PACK") > 1 else "strided"
        lines = "rows" if self.constant("ROWS") else "columns"
        return lines if self.name.startswith("scan") else f"pieces of {lines}"


def calls(op, layout, dtype):
    shape, attributes = shape_and_attributes(op, layout, np.dtype(dtype).itemsize)
    if op == "cumprod" and len(shape) == 1:  # a longer line is in float64 arithmetic on any card
        shape = (LONGEST_LINE,)
    forward = program(op, attributes, x=(dtype, shape, None))
    x, out = (dtype, shape, None), (dtype, forward.fetch["out"].shape, None)
    yield op, forward
    yield f"{op}_grad", program(f"{op}_grad", attributes, x=x, out_grad=out)
    if op == "erfinv":
        yield "erfinv_grad from out", program("erfinv_grad", {}, out=out, out_grad=out)


def kernels(chosen):
    driver = CountingDriver(CARD)
    for (op, layout), (dtype, arithmetic) in itertools.product(CASES, VARIANTS):
        backend = CudaBackend(driver, None, avoids_float64=arithmetic == "float32")
        for label, call in calls(op, layout, dtype) if op in chosen else ():
            for name in call.plan.prepare(backend, lambda: None).kernel_names:
                yield Kernel(label, dtype, arithmetic, name, driver.sources[name])


def count(kernel):
    sys.setrecursionlimit(20_000)  # a path may have thousands of blocks
    return [sass.count(kernel.source, kernel.name, each) for each in ARCHITECTURES]


def misses(kernel, counts):
    is_scan = "#define RUN" in kernel.source
    if counts.spills:
        yield f"has {counts.spills} spills"
    if is_scan and kernel.dtype in NARROW and counts.registers > MOST_SCAN_REGISTERS:
        yield f"has {counts.registers} registers"
    if is_scan and counts.barriers > MOST_BARRIERS:
        yield f"has {counts.barriers} barriers a tile"
    if kernel.arithmetic == "float32" and counts.float64 > MOST_FLOAT64 * kernel.elements:
        yield f"has {counts.float64 / kernel.elements:.1f} float64 instructions an element"


def row(kernel, counts):
    def span(field, divisor=1):
        low, high = (round(f(getattr(c, field) for c in counts) / divisor) for f in (min, max))
        return str(low) if low == high else f"{low} to {high}"

    return (
        *(
            f"`{kernel.op}`".replace(" from out`", "` from `out`"),
            kernel.kind,
            kernel.dtype,
            kernel.arithmetic,
        ),
        *map(span, ("registers", "spills", "barriers", "bytes_in_flight")),
        *(span(field, kernel.elements) for field in ("instructions", "float64")),
    )


def report(chosen):
    """Publishes the table, and gives the targets that are missed."""
    found = sorted(dict.fromkeys(kernels(chosen)), key=lambda k: (k.op, k.kind))
    with ProcessPoolExecutor() as pool:
        counted = dict(zip(found, pool.map(count, found), strict=True))
    header = "Op", "Kernel", "dtype", "Arithmetic", "Registers", "Spills", "Barriers"
    header += "Bytes in flight", "Instructions", "In float64"
    shown = (row(*each) for each in counted.items() if each[0].dtype in ("float32", "float64"))
    publish("gpu-counts", table(header, shown))
    return [
        f"{kernel.name} in {kernel.arithmetic} arithmetic {miss} on sm_{architecture}"
        for kernel, counts in counted.items()
        for architecture, each in zip(ARCHITECTURES, counts, strict=True)
        for miss in misses(kernel, each)
    ]
