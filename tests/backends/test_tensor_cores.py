"""Products of 16-bit floats: a card takes the factors as they are, and the CPU widens them."""

import shutil
from unittest.mock import Mock, patch

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
import gradwire.array_api as xp
from emulation import EmulatedDriver
from gradwire._core import BFLOAT16, FLOAT16, FLOAT32
from gradwire_service.backends.cuda import CudaBackend
from gradwire_service.buffers import BufferPool
from gradwire_service.compiler import pipeline
from gradwire_service.compiler.cache import CACHE
from gradwire_service.compiler.narrow_products import narrow_products
from gradwire_service.runtime.devices import open_cpu
from gradwire_service.runtime.execution import execute
from gradwire_service.settings import Settings
from support.servers import KERNELS, needs
from support.traced import program_of


def stale(x, w):
    """The second product needs values that are no longer stored in 16 bits."""
    x = x + 1
    wide = xp.astype(x, xp.float32)
    x[0] = 0
    return x @ w, wide @ xp.astype(w, xp.float32)


X, W = (70, 60), (60, 50)
# The function, its arguments' shapes, and the products that it has.
CASES = {
    "plain": (xp.matmul, X, W, 1),
    "transposed": (lambda x, w: x.T @ w.T, X[::-1], W[::-1], 1),
    "sliced": (lambda x, w: x[1:, ::2] @ w[:30, 3:], (170, 60), (60, 90), 1),
    "sliced when wide": (lambda x, w: x.astype("f4")[1:, 5:] @ w.astype("f4")[5:], X, W, 1),
    "batched": (xp.matmul, (3, 1, 40, 30), (2, 30, 50), 2),
    "einsum": (lambda q, k: xp.einsum("qhd,khd->hqk", q, k), (50, 3, 40), (60, 3, 40), 1),
    "masked gradient": (gradwire.grad(lambda x, w: xp.sum(xp.maximum(x @ w, 0)), (0, 1)), X, W, 3),
    "loop": (lambda x, w: gradwire.scan(lambda c, y: (c, c @ y), x, w), X, (2, *W), 2),
    "updated source": (stale, X, W, 2),
}


def results(backend, program):
    return [each.data for each in execute(backend, program).fetched.values()]


@pytest.fixture(scope="module")
def cpu():
    return open_cpu(Settings(cache_dir=KERNELS), BufferPool(0))


def without_the_pass(f, *args):
    passes = [each for each in pipeline.PASSES if each is not narrow_products]
    with patch.object(pipeline, "PASSES", passes), patch.multiple(CACHE, get={}.get, put=Mock()):
        return program_of(f, *args, fetches_all=True)


@pytest.mark.parametrize("case", CASES)
def test_the_cpu_gives_the_bits_of_a_float32_product(cpu, rng, case):
    f, *shapes, _ = CASES[case]
    args = [rng.standard_normal(shape).astype(FLOAT16) for shape in shapes]
    program, plain = program_of(f, *args, fetches_all=True), without_the_pass(f, *args)
    assert "narrow_matmul" in repr(program.plan.steps)
    assert "narrow_matmul" not in repr(plain.plan.steps)
    for got, expected in zip(results(cpu, program), results(cpu, plain), strict=True):
        assert got.tobytes() == expected.tobytes()


def on_a_card(cpu, rng, case, dtype, lacks=None):
    """Checks the results, which are exact, and gives the dtype of each product's factors."""
    needs(shutil.which("g++"), "g++, to emulate a GPU")
    f, *shapes, _ = CASES[case]
    args = [rng.integers(-9, 9, shape).astype(dtype) for shape in shapes]
    driver = EmulatedDriver()
    driver.matmul = Mock(wraps=driver.matmul)
    driver.entry_points.gemm.pop(lacks, None)
    got = results(CudaBackend(driver, BufferPool(0)), program_of(f, *args, fetches_all=True))
    for pair in zip(got, results(cpu, without_the_pass(f, *args)), strict=True):
        assert_array_equal(*pair, strict=True)
    return [call.args[1].dtype for call in driver.matmul.call_args_list]


@pytest.mark.slow
@pytest.mark.parametrize("case", [name for name in CASES if name != "updated source"])
def test_a_card_multiplies_the_factors_as_they_are(cpu, rng, case):
    assert on_a_card(cpu, rng, case, FLOAT16) == [FLOAT16] * CASES[case][-1]


@pytest.mark.slow
@pytest.mark.parametrize(("lacks", "expected"), [(None, BFLOAT16), (BFLOAT16, FLOAT32)])
def test_a_card_without_bfloat16_widens_it(cpu, rng, lacks, expected):
    assert on_a_card(cpu, rng, "plain", BFLOAT16, lacks) == [expected]


def test_factors_of_two_dtypes_are_widened():
    program = program_of(xp.matmul, np.ones(X, FLOAT16), np.ones(W, BFLOAT16))
    assert "narrow_matmul" not in repr(program.plan.steps)
