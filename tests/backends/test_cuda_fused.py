"""The GPU's fused kernels agree with the CPU's, whatever the card and the order of its threads."""

import functools
import itertools
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import emulation
import gradwire
import gradwire.array_api as xp
from emulation import EmulatedDriver
from gradwire_service.backends.cancellation import NEVER, Cancellation, Cancelled
from gradwire_service.backends.cuda import CudaBackend, recorder
from gradwire_service.backends.cuda.driver import Card, Function
from gradwire_service.backends.cuda.fused import groups, part_source, parts, small_loops
from gradwire_service.buffers import BufferPool
from gradwire_service.compiler import pipeline
from gradwire_service.runtime.devices import open_backend
from gradwire_service.runtime.execution import execute
from gradwire_service.settings import Settings
from support import random_indexing, random_models
from support.fusion import BUDGETS
from support.servers import KERNELS, needs, wait_for
from support.traced import program_of

SEEDS = range(*map(int, os.environ["SEEDS"].split(":"))) if "SEEDS" in os.environ else None
CARDS = {
    "small": EmulatedDriver.card,
    "cramped": EmulatedDriver.card,  # with the limits below, so that small programs overflow it
    "H100": Card(132, 2048, 50 << 20, 2),
    "L4": Card(58, 1536, 48 << 20, 64),
}
CRAMPED = [
    (parts, "SHARED_BYTES", 512),
    (parts, "SUM_BYTES", 8),
    (parts, "BLOCK_WORK", 200),
    (groups, "LAUNCH_CYCLES", 4_000),
    (part_source, "LONG_INDICES", 2_000),
]
FORWARD, BACKWARD = 1, 2  # the orders of the emulation's threads


class Noting(EmulatedDriver):
    """Keeps each kernel's source, and the name and the blocks of each launch."""

    def __init__(self, card):
        super().__init__()
        self.card, self.sources, self.launched = card, {}, []

    def load(self, source, name):
        self.sources[name] = source
        return super().load(source, name)

    def launch(self, stream, handle, blocks, struct):
        self.launched.append((self.kernels[handle][1]().name, blocks))
        super().launch(stream, handle, blocks, struct)


@functools.cache
def cpu():
    return open_backend(Settings(device="cpu", cache_dir=KERNELS), BufferPool(0))


class Gpu:
    def __init__(self, card, monkeypatch):
        needs(sys.platform == "linux" and shutil.which("g++"), "g++ on Linux, to emulate a GPU")
        monkeypatch.setattr(pipeline, "Budget", BUDGETS["always"])
        for limit in CRAMPED if card == "cramped" else ():
            monkeypatch.setattr(*limit)
        self.driver, self._patch = Noting(CARDS[card]), monkeypatch
        self.backend = CudaBackend(self.driver, BufferPool(0), avoids_float64=card == "L4")

    def run(self, program, order):
        self._patch.setattr(emulation, "ORDER", order)
        self.driver.launched.clear()
        return [each.data for each in execute(self.backend, program).fetched.values()]

    def check(self, f, *arguments, exact=False):
        """Gives the kind of each launch's kernel."""
        program = program_of(f, *arguments, fetches_all=True)
        expected = [each.data for each in execute(cpu(), program).fetched.values()]
        runs = [self.run(program, order) for order in (FORWARD, BACKWARD)]
        for got, again, want in zip(*runs, expected, strict=True):
            np.testing.assert_array_equal(got, again, strict=True)
            if exact or want.dtype.kind != "f":
                np.testing.assert_array_equal(got, want, strict=True)
            else:
                scale = max(abs(want).max(), abs(expected[0]).max() / want.size)
                tolerance = 2e-5 if want.dtype == np.float32 else 1e-12
                np.testing.assert_allclose(got, want, 0, tolerance * scale)
        return [name.split("_")[0] for name, _ in self.driver.launched]


@pytest.fixture
def gpu(request, monkeypatch):
    return Gpu(getattr(request, "param", "small"), monkeypatch)


def on(*cards):
    return pytest.mark.parametrize("gpu", cards, indirect=True)


def normal(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def seeded(*seeds):
    """One for each card, since a program takes seconds to compile. Most of these have a loop."""
    pairs = itertools.product(CARDS, SEEDS) if SEEDS else zip(CARDS, seeds, strict=True)
    return pytest.mark.parametrize(("gpu", "seed"), list(pairs), indirect=["gpu"])


@gradwire.value_and_grad
def pairwise(centres, x):
    gaps = x[:, None, :] - centres
    return xp.mean(xp.special.logsumexp(-xp.sum(gaps * gaps, axis=2), axis=1))


@gradwire.value_and_grad
def survival(weights, x):
    hazard = xp.special.expit(x * weights - 6)
    return xp.sum(xp.cumulative_prod(1 - hazard, axis=1) * hazard)


@pytest.mark.parametrize(
    ("gpu", "centres", "points"),
    [
        ("small", 5, 3001),  # a thread takes a row
        pytest.param("H100", 100, 301, marks=pytest.mark.slow),  # a warp does
        pytest.param("L4", 1500, 119, marks=pytest.mark.slow),  # a block does
    ],
    indirect=["gpu"],
)
def test_a_group_is_one_launch_and_one_merge(gpu, centres, points):
    gpu.check(pairwise, *normal((centres, 3), (points, 3)))
    names = [name for name, blocks in gpu.driver.launched if blocks > 1]
    assert [name.startswith("fused_merging") for name in names] == [False, True]


@pytest.mark.slow
def test_pairwise_terms_that_overflow_a_block_are_not_stored(gpu):
    gpu.driver.card = gpu.driver.card._replace(cache_bytes=1 << 20)
    centres, points = normal((12_000, 2), (40, 2))
    gpu.check(pairwise, centres, points)
    assert sum(blocks > 1 for _, blocks in gpu.driver.launched) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu", "shape"), [("L4", (130, 37)), ("small", (9, 2500))], indirect=["gpu"]
)
def test_a_scan_and_its_gradient_are_stages(gpu, shape):
    assert set(gpu.check(survival, *normal(shape[1:], shape))) == {"fused"}


@pytest.mark.slow
@on("H100")
def test_a_group_of_few_rows_is_cut_along_other_axes(gpu):
    def f(x, bias):
        y = xp.maximum(x + bias, 0)
        return y - xp.mean(y, axis=2, keepdims=True), xp.sum(y, axis=(0, 1)) * bias

    gpu.check(f, *normal((2, 300, 70), (70,)))
    assert max(blocks for _, blocks in gpu.driver.launched) >= 100
    assert len(gpu.driver.launched) <= 3


@pytest.mark.slow
@on("H100")
def test_a_few_long_lines_with_peaks_are_shared_among_blocks(gpu):
    @gradwire.value_and_grad
    def f(scales, x):
        return xp.sum(xp.special.logsumexp(scales[:, None] * x, axis=1) * scales)

    assert "reduce" in gpu.check(f, *normal((9,), (50_000,)))
    assert all(blocks > 9 for name, blocks in gpu.driver.launched if "logsumexp_grad" in name)


@on("H100")
def test_as_many_partial_sums_as_lines_are_merged_once(gpu):
    gpu.driver.load = lambda source, name: Function(1, name)
    program = program_of(pairwise, *normal((4 * 132, 1), (50_000, 1)))
    names = program.plan.prepare(gpu.backend, NEVER.check).kernel_names
    assert sum("merging" in name for name in names) == 1


@pytest.mark.slow
@on("cramped")
def test_arguments_too_large_for_a_launch_go_by_address_and_nvrtc_takes_the_source(
    gpu, monkeypatch
):
    from gradwire_service.backends.cuda import nvrtc

    for module in (part_source, recorder):
        monkeypatch.setattr(module, "ARGUMENT_BYTES", 100)
    gpu.check(pairwise, *normal((300, 3), (50, 3)))
    assert any("const Arguments* args" in source for source in gpu.driver.sources.values())
    for name, source in gpu.driver.sources.items():
        assert nvrtc.compile_cubin(source, name, 80).startswith(b"\x7fELF")


@on("cramped")
def test_a_long_group_takes_several_launches_and_can_be_stopped_between_them(gpu):
    def f(x, y):
        return xp.sum((x[:, None] - y) ** 2, axis=0), xp.sum((x[:, None] - y) ** 2)

    arguments, cancellation = normal((1000,), (300,)), Cancellation()
    assert len(gpu.check(f, *arguments)) > 20
    gpu.driver.launch = lambda *_: gpu.driver.launched.append(cancellation.cancel())
    gpu.driver.launched.clear()
    with pytest.raises(Cancelled):
        execute(gpu.backend, program_of(f, *arguments), cancellation)
    assert len(gpu.driver.launched) == 1


@on("H100")
def test_a_new_size_compiles_nothing_and_scratch_is_reported(gpu):
    gpu.driver.load = lambda source, name: gpu.driver.sources.setdefault(name, Function(1, name))

    def prepared(centres, points):
        program = program_of(pairwise, *normal((centres, 3), (points, 3)))
        return program.plan.prepare(gpu.backend, NEVER.check)

    assert prepared(1000, 50_000).kernel_names == prepared(1010, 51_234).kernel_names
    assert prepared(1000, 50_000).unplanned_bytes == 0
    assert 0 < prepared(50_000, 50_000).unplanned_bytes < gpu.driver.memory_limit // 16


@pytest.mark.slow
@seeded(9, 15, 6, 8)
def test_random_programs_without_sums_give_the_same_bits(gpu, seed):
    dtype = "float64" if gpu.driver.card.float64_cost > 2 else ["float32", "float16"][seed % 2]
    f = functools.partial(random_models.values, random_models.GRADWIRE, seed, exact=True)
    gpu.check(f, random_models.arguments(seed, dtype), exact=True)


@pytest.mark.slow
@seeded(5, 14, 10, 22)
def test_random_programs_and_their_gradients_agree_under_vmap(gpu, seed):
    def loss(*inputs):
        return sum(
            xp.mean(x * x) for x in random_models.values(random_models.GRADWIRE, seed, inputs)
        )

    f = gradwire.vmap(gradwire.value_and_grad(loss, (0, 1, 2)), (None, 0, None))
    first, second, third = random_models.arguments(seed, ["float64", "float32"][seed % 2])
    gpu.check(f, first, np.stack([second, -second, second / 2]), third)


@pytest.mark.slow
@seeded(12, 15, 9, 6)
def test_random_gathers_scatters_and_shifts_give_the_same_bits(gpu, seed):
    f = functools.partial(random_indexing.values, random_indexing.GRADWIRE, seed)
    dtype = ["float64", "float32", "int64", "complex128"][seed % 4]
    gpu.check(f, *random_indexing.arguments(seed, dtype), exact=True)


# Loops


@gradwire.value_and_grad
def forward_algorithm(moves, emissions):
    def advance(alpha, emission):
        return xp.special.logsumexp(alpha[:, :, None] + moves, axis=1) + emission, None

    return xp.mean(gradwire.scan(advance, emissions[0], emissions)[0])


@on("small", pytest.param("H100", marks=pytest.mark.slow))
def test_a_loop_takes_many_steps_in_a_launch(gpu, monkeypatch):
    monkeypatch.setattr(small_loops, "MOST_STEPS", 16)
    kinds = gpu.check(forward_algorithm, *normal((7, 7), (41, 30, 7), dtype="float64"))
    assert kinds.count("loop") == 2 * 3


@pytest.mark.slow
@on("cramped", "L4")
def test_the_lanes_of_a_mapped_loop_take_blocks_of_their_own(gpu):
    def f(start, xs):
        def step(state, x):
            fast, slow = state
            return (slow * 0.5 + x, xp.maximum(fast, xp.max(slow) * 0.25)), xp.max(fast - slow)

        return gradwire.scan(step, (start, -start), xs, reverse=True)

    assert "loop" in gpu.check(gradwire.vmap(f), *normal((1001, 5), (1001, 6, 5)), exact=True)
    assert all(blocks > 10 for name, blocks in gpu.driver.launched if name.startswith("loop"))


@on("L4")
@pytest.mark.parametrize(("size", "kind"), [(1_000, "loop"), (1_000_000, "fused")])
def test_a_step_that_is_too_long_for_one_launch_is_left_to_the_script(gpu, size, kind):
    def flow(points, sources):
        def step(x, _):
            return x + xp.sum(xp.tanh(x[:, None] - sources), axis=1), None

        return gradwire.scan(step, points, None, length=3)[0]

    gpu.driver.load = lambda source, name: Function(1, name)
    program = program_of(flow, *normal((size,), (size,)))
    names = program.plan.prepare(gpu.backend, NEVER.check).kernel_names
    assert {name.split("_")[0] for name in names if "tanh" in name} == {kind}


def halving(x, floor):
    def halve(state):
        return state[0] + 1, state[1] / 2

    return gradwire.while_loop(lambda state: xp.max(state[1]) > floor, halve, (0, x))


@pytest.mark.parametrize(("floor", "launches"), [(10.0, 1), (1.0, 1), (2.0**-16, 2), (1e-12, 3)])
def test_a_while_loop_tests_its_condition_on_the_card(gpu, monkeypatch, floor, launches):
    monkeypatch.setattr(small_loops, "MOST_STEPS", 16)
    x = np.linspace(0, 2, 150)
    assert gpu.check(halving, x, np.float64(floor), exact=True).count("loop") == launches


def test_an_endless_loop_can_be_paused_and_stopped(gpu, monkeypatch):
    monkeypatch.setattr(small_loops, "MOST_STEPS", 16)
    program, call = program_of(halving, np.linspace(0, 2, 150), np.float64(-1)), Cancellation()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(execute, gpu.backend, program, call)
        try:
            wait_for(lambda: len(gpu.driver.launched) > 5)
            call.pause()
            launched = len(gpu.driver.launched)
            assert not wait([running], 0.2).done
            assert len(gpu.driver.launched) <= launched + 1
            call.resume()
            wait_for(lambda: len(gpu.driver.launched) > launched + 5)
        finally:
            call.cancel()
        assert isinstance(running.exception(), Cancelled)


@pytest.mark.slow
def test_a_bad_index_ends_an_endless_loop(gpu):
    def f(table):
        return gradwire.while_loop(
            lambda c: c[1] > -1e9, lambda c: (c[0] + 1, table[c[0]]), (0, 0.0)
        )

    with pytest.raises(gradwire.InvalidArgumentError, match="50"):
        execute(gpu.backend, program_of(f, np.ones(50)))
    assert [name[:4] for name, _ in gpu.driver.launched].count("loop") in (1, 2)  # one was queued
