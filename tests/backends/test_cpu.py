"""The CPU backend on its own: kernels that are built here, and the tools that write them."""

import asyncio
import ctypes
import functools
import os
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from gradwire._core import FLOAT32, FLOAT64
from gradwire_service.backends import cache
from gradwire_service.backends.cpu import CpuBackend
from gradwire_service.backends.cpu.expressions import first_lanes
from gradwire_service.backends.cpu.memory import load, store
from gradwire_service.backends.cpu.table import Blocks, KernelBuilder, pack_arrays
from gradwire_service.backends.cpu.threads import Threads
from gradwire_service.backends.llvm import jit
from gradwire_service.buffers import BufferPool
from gradwire_service.formulas import FORMULAS, reductions, scans
from gradwire_service.formulas.composition import composed
from gradwire_service.formulas.elements import elementwise
from gradwire_service.formulas.polynomials import Precision
from gradwire_service.ir.kernels import Fused, Map, Recipe, Reduce, Scan, Stage
from gradwire_service.ir.views import Axis, View
from support.servers import KERNELS


@functools.cache
def cpu(threads=3):
    return CpuBackend(BufferPool(0), threads, KERNELS)


def views(*arrays):
    return tuple(
        View(k, 0, x.dtype, x.shape, tuple(stride // x.itemsize for stride in x.strides))
        for k, x in enumerate(arrays)
    )


def addresses(*arrays):
    return (ctypes.c_int64 * len(arrays))(*(x.ctypes.data for x in arrays))


def run(kind, recipe, inputs, outputs, *more, threads=3):
    found = views(*inputs, *outputs)
    kernel = kind(recipe, found[: len(inputs)], found[len(inputs) :], *more)
    with cpu(threads).session():
        cpu(threads).prepare(kernel)(addresses(*inputs, *outputs))
    return outputs[0]


def reduce(make, x, axes, **options):
    out = np.empty(np.delete(x.shape, axes), x.dtype)
    return run(Reduce, Recipe(make, (x.dtype, x.dtype)), [x], [out], axes, **options)


def negate(x):
    recipe = Recipe(elementwise, (FORMULAS["negative"], (x.dtype,), x.dtype))
    return run(Map, recipe, [x], [np.empty(x.shape, x.dtype)])


def random_view(rng, shape):
    """Its axes are in any order in memory, and may be reversed, spread out or broadcast."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, -1, 2, 0], len(shape))
    sizes = [max(n * abs(step), 1) for n, step in zip(shape, steps, strict=True)]
    x = rng.normal(size=np.take(sizes, order)).transpose(np.argsort(order))
    return np.broadcast_to(x[tuple(slice(None, None, step or 1) for step in steps)], shape)


def random_shape(rng):
    while True:
        shape = rng.choice([1, 2, 3, 4, 8, 9, 33, 64, 67, 259, 5003], rng.integers(1, 5))
        if shape.prod() < 400_000:
            return tuple(shape.tolist())


def sum_and_product():
    def apply(*elements):
        a, b, c, d, e = (each for (each,) in elements)
        return (a + b + c,), ((d * e).astype(FLOAT32),)

    return apply


def test_a_map_of_five_inputs_and_two_outputs_on_any_strides(rng):
    for _ in range(150):
        shape = random_shape(rng)
        a, b, c, d, e = inputs = [random_view(rng, shape) for _ in range(5)]
        outputs = [np.empty(shape), np.empty(shape, np.float32, order="F")]
        run(Map, Recipe(sum_and_product, ()), inputs, outputs)
        assert_array_equal(outputs[0], a + b + c)
        assert_array_equal(outputs[1], (d * e).astype(np.float32))


def test_reductions_on_any_strides(rng):
    for _ in range(200):
        x = random_view(rng, random_shape(rng))
        axes = tuple(np.flatnonzero(rng.random(x.ndim) < 0.5).tolist())
        right = x.astype(np.longdouble).sum(axes)
        assert_allclose(reduce(reductions.total, x, axes), right, 1e-13, 1e-13)
        right = special.logsumexp(x, axes)
        assert_allclose(reduce(reductions.logsumexp, x, axes), right, 1e-13, 1e-13)


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_a_transposed_array_is_reduced_without_a_copy(axes):
    x = np.ones((4096, 4096), np.float32).T
    reduce(reductions.total, x, axes)  # compiling allocates too
    tracemalloc.start()
    try:
        out = reduce(reductions.total, x, axes)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes // 50
    assert np.all(out == 4096 ** len(axes))


@pytest.mark.parametrize(
    "shape", [(1, 700_001, 1), (3, 200_003, 1), (20, 30_001, 1), (1, 5003, 300), (2, 90_001, 3)]
)
def test_results_do_not_depend_on_the_number_of_threads(rng, shape):
    x = np.exp(rng.normal(size=shape) / 100)
    pair, weights = (FLOAT64, FLOAT64), np.ones((shape[0], shape[2]))

    def results(threads):
        def new(kind, make, inputs, *more):
            return run(kind, Recipe(make, pair), inputs, [np.empty(shape)], *more, threads=threads)

        yield reduce(reductions.logsumexp, x, (1,), threads=threads)
        yield new(Reduce, reductions.logsumexp_grad, [x, weights], (1,))
        yield new(Scan, scans.cumprod, [x])
        yield new(Scan, scans.cumprod_grad, [x, x])

    for one, *others in zip(*map(results, (1, 3, 7)), strict=True):
        assert all(np.array_equal(one, each) for each in others)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_results_that_are_streamed_are_the_same_at_any_alignment(rng, monkeypatch, dtype):
    def results(x, offset):
        def out():
            memory = np.empty(x.size + 16, dtype)
            start = -memory.ctypes.data % 32 // dtype.itemsize + offset
            return [memory[start : start + x.size].reshape(x.shape)]

        negative = Recipe(elementwise, (FORMULAS["negative"], (dtype,), dtype))
        cumprod = Recipe(scans.cumprod, (dtype, dtype))
        return [run(Map, negative, [x], out()), run(Scan, cumprod, [x], out())]

    for shape in (3, 256, 1), (3, 259, 1), (2, 40, 64), (2, 40, 67), (40, 9, 1):
        x = rng.uniform(0.9, 1.1, shape).astype(dtype)
        right = results(x, 0)
        with monkeypatch.context() as patch:
            patch.setattr("gradwire_service.backends.cpu.table._STREAMED_BYTES", 0)
            for offset in 0, 1, 2, 4:
                assert_array_equal(results(x, offset), right)


def fused_scan(recipe, inputs, outputs, exclusive):
    """The Scan as the only stage of a Fused kernel, whose rows are the outer axis."""
    found = [
        view.strided((view.shape[0], 1, *view.shape[1:]), (view.strides[0], 0, *view.strides[1:]))
        for view in (*inputs, *outputs)
    ]
    unchanged = Recipe(composed, ((), tuple(range(len(inputs)))))
    stage = Stage(
        unchanged, tuple(found[:-1]), (found[-1],), Scan(recipe, inputs, outputs, exclusive)
    )
    return Fused((stage,), inputs, outputs, 0)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("n", [5, 32, 33, 300])
def test_a_fused_cumprod_has_the_bits_of_a_single_one(rng, dtype, n):
    """Each vector of 16 lines has ordinary factors, or some that leave the shortcut for a while."""
    shape = 12, n, 16
    x, out_grad = (rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape) for _ in range(2))
    there_and_back = np.where(np.arange(n) < n // 2, 1, -1)
    for row, power in enumerate([19, -19, 21, -21, 100, -100]):
        x[row, :, 3] *= 2.0 ** (power * there_and_back)
    x[6, n // 3, 5], x[7, n // 2, 0], x[8, -2, 15] = 0, np.inf, np.nan
    out_grad[8, -2:], out_grad[9, n // 2, 1] = 0, 2.0**120
    x, out_grad = x.astype(dtype), out_grad.astype(dtype)
    for make, inputs, exclusive in [
        (scans.cumprod, [x], False),
        (scans.cumprod, [x], True),
        (scans.cumprod_grad, [x, out_grad], False),
        (scans.cumprod_pullback, [x, out_grad], False),
    ]:
        single, fused = (
            run(kind, Recipe(make, (dtype, dtype)), inputs, [np.empty_like(x)], exclusive)
            for kind in (Scan, fused_scan)
        )
        assert_array_equal(fused, single)


@pytest.mark.parametrize("n", [35, 130, 515, 640])
def test_a_fused_map_in_windows_has_the_bits_of_a_single_one(rng, n):
    """The rows have gaps between them, which must stay as they are."""

    def as_fused(recipe, inputs, outputs):
        stage = Stage(Recipe(composed, (((recipe, (0,)),), (1,))), inputs, outputs, None)
        return Fused((stage,), inputs, outputs, 0)

    x, (single, fused) = rng.uniform(-0.5, 30, (3, n)), np.zeros((2, 3, n + 200))
    recipe = Recipe(elementwise, (FORMULAS["digamma"], (FLOAT64,), FLOAT64))
    for kind, out in (Map, single), (as_fused, fused):
        run(kind, recipe, [x], [out[:, :n]])
    assert_array_equal(fused, single)


def chain(links):
    def apply(element):
        (x,) = element
        for k in range(links):
            x = FORMULAS["exp"](Precision.DOUBLE, -x) if k % 500 == 0 else x * 0.999 + 0.001
        return ((x,),)

    return apply


def test_a_long_chain_needs_no_recursion():
    right = x = np.linspace(0, 3, 100)
    for k in range(5000):
        right = np.exp(-right) if k % 500 == 0 else right * 0.999 + 0.001
    assert_allclose(run(Map, Recipe(chain, (5000,)), [x], [np.empty(100)]), right, 1e-12)


def test_the_event_loop_runs_new_shapes_and_compiles_nothing(rng):
    async def on_loop(function, *arguments):
        return function(*arguments)

    negate(np.ones(3))
    reduce(reductions.total, np.ones(100), (0,))
    x = rng.integers(-9, 9, (37, 5, 41)).astype(np.float64).transpose(2, 0, 1)
    assert_array_equal(asyncio.run(on_loop(negate, x)), -x)
    assert_array_equal(asyncio.run(on_loop(reduce, reductions.total, x, (1,))), x.sum(1))
    with pytest.raises(cache.NotCompiled):
        asyncio.run(on_loop(run, Map, Recipe(chain, (3,)), [x], [np.empty(x.shape)]))


def write_square(lanes, dtype):
    b = KernelBuilder(lanes)
    arrays = [b.read_array(dtype) for _ in range(2)]
    with b.each_block(1) as block, b.loop(block.vectors) as vector:
        x, out = (each.region(block.offsets[0], 1, lanes, 0).at(vector) for each in arrays)
        mask = first_lanes(b, block.lanes)
        store(b, out, tuple(word * word for word in load(b, x, mask=mask)), mask)
    return b


@pytest.mark.parametrize("lanes", [1, 4, 16, 64])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_kernel_with_masks_and_any_number_of_lanes(rng, lanes, dtype):
    cpu()  # which says where kernels are cached
    n = 200_003
    x, out = rng.random(2 * n + 200).astype(dtype), np.full(n + 100, 7, dtype)
    blocks = Blocks.of([Axis(n, (1,))], 0, 100, lanes)
    code, table = jit.load(write_square, lanes, x.dtype), pack_arrays(*views(x, out))
    Threads(2).launch(code, table + blocks.packed, blocks.number, n)(addresses(x, out))
    assert_array_equal(out, np.concatenate([x[:n] ** 2, np.full(100, 7)]))


def test_a_launch_outlives_its_place_in_the_memo():
    x, out = np.ones(20), np.empty(20)
    source, target = views(x, out)
    launch = cpu().prepare(Map(Recipe(chain, (0,)), (source,), (target,)))
    for k in range(cache.MOST_LOADED + 1):
        jit.load(lambda _: KernelBuilder(), k)
    launch(addresses(x, out))
    assert_array_equal(out, x)


def test_the_memo_forgets_what_was_used_least_recently(monkeypatch):
    monkeypatch.setattr(cache, "MOST_LOADED", 2)
    built = []
    get = cache.compiled_once(built.append)
    for key in "abacab":
        get(key)
    assert built == list("abcb")


def test_the_folder_loses_its_oldest_kernels_and_nothing_else(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "MOST_DISK_BYTES", 350_000)
    (tmp_path / "notes.txt").touch()
    paths = []
    for k in range(5):
        before = set(tmp_path.iterdir())
        cache.cached(tmp_path, str(k), lambda: bytes(100_000))
        paths += set(tmp_path.iterdir()) - before
        os.utime(paths[-1], (k, k))
    assert set(tmp_path.iterdir()) == {tmp_path / "notes.txt", *paths[2:]}
