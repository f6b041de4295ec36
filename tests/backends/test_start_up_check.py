"""A GPU on which one kind of fused kernel is wrong: the checks must notice, and name that kind."""

import functools
import shutil
import sys

import numpy as np
import pytest

from emulation import EmulatedDriver
from gradwire._cli import references
from gradwire._cli.check import ulps
from gradwire._core import FLOAT32
from gradwire_service.backends.cuda import CudaBackend
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime import warm_up
from gradwire_service.runtime.devices import cross_check, open_cpu
from gradwire_service.runtime.execution import execute
from gradwire_service.settings import Settings
from support.servers import KERNELS, needs
from support.traced import program_of

pytestmark = pytest.mark.slow

# A line of the kernels' source and its wrong form; the sample that must fail, with the
# start of its kernel's name; and the row of `gradwire check` that must.
FAULTS = {
    "tiles": (
        ("end - tile.first, TILE)", "end - tile.first, TILE / 2)"),
        ("a fused kernel of short rows", "fused_logsumexp"),
        "fused rows",
    ),
    "warps": (
        ("other = first + WARP;", "other = first + 2 * WARP;"),
        ("a fused kernel of long rows", "fused_logsumexp"),
        "fused lines",
    ),
    "partial sums": (
        (
            "Stage::partial(member.tile, member.line) = total",
            "Stage::partial(member.tile, 0) = total",
        ),
        ("a fused sum across rows", "fused_merging"),
        "fused rows",
    ),
    "scan stage": (
        ("run.x[k] = operands.p0", "run.x[k ^ 1] = operands.p0"),
        ("a fused cumprod with its gradient", "fused_cumprod"),
        "fused cumprod",
    ),
    "steps": (
        ("tile.step++", "tile.step += 2"),
        ("a scan in one kernel", "loop_"),
        "scan",
    ),
    "condition": (
        (")) break;", ") && tile.step % 16 == 0) break;"),
        ("a while_loop in one kernel", "loop_"),
        "fused while",
    ),
}


class Miscompiling(EmulatedDriver):
    def __init__(self, right, wrong):
        super().__init__()
        self.alter = lambda source: source.replace(right, wrong)

    def load(self, source, name):
        return super().load(self.alter(source), name)


@functools.cache
def cpu():
    return open_cpu(Settings(cache_dir=KERNELS), BufferPool(0))


@pytest.fixture(params=FAULTS)
def fault(request):
    needs(sys.platform == "linux" and shutil.which("g++"), "g++ on Linux, to emulate a GPU")
    change, *expected = FAULTS[request.param]
    return CudaBackend(Miscompiling(*change), BufferPool(0)), *expected


def test_the_start_up_check_names_the_kernel(fault):
    backend, (sample, kernel), _ = fault
    program = dict(warm_up.gpu_programs([FLOAT32]))[f"{sample} in float32"]
    with pytest.raises(ArithmeticError, match=f"different results, from .*{kernel}"):
        cross_check(backend, cpu(), program)


def test_a_model_of_gradwire_check_is_out_of_bounds(fault):
    backend, _, row = fault
    (model,) = (each for each in references.models() if each.name == row)
    arguments = (each.astype(FLOAT32) for each in model.arguments)
    results = execute(backend, program_of(model.compute, *arguments, fetches_all=True)).fetched
    pairs = zip(results.values(), model.results, strict=True)
    assert max(ulps(np.asarray(x.data), np.asarray(right)).max() for x, right in pairs) > model.ulps
