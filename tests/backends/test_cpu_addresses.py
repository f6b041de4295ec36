"""Single Maps on the CPU that gather, scatter or count, on every length of run."""

import asyncio
import ctypes
import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gradwire._core import FLOAT32, INT64
from gradwire_service.backends.cpu import CpuBackend
from gradwire_service.backends.faults import FAULT_BYTES
from gradwire_service.buffers import BufferPool
from gradwire_service.formulas import indexing
from gradwire_service.formulas.elements import elementwise
from gradwire_service.ir.kernels import Map, Recipe
from gradwire_service.ir.views import FAULT, RESERVED, View
from support.servers import KERNELS

CHECK = 7
LENGTHS = 1, 2, 3, 4, 7, 8, 9, 20, 64, 4096, 4099, 70_001


@functools.cache
def cpu():
    return CpuBackend(BufferPool(0), 3, KERNELS)


class Arrays:
    """The buffers of one launch."""

    def __init__(self):
        self.fault = np.zeros(FAULT_BYTES // 8, np.int64)
        self._addresses = [self.fault.ctypes.data if k == FAULT else 0 for k in RESERVED]

    def view(self, x):
        if x.ctypes.data not in self._addresses:
            self._addresses.append(x.ctypes.data)
        strides = tuple(stride // x.itemsize for stride in x.strides)
        return View(self._addresses.index(x.ctypes.data), 0, x.dtype, x.shape, strides)

    def locate(self, table, rows):
        """The index types and the inputs with which formulas/indexing.py finds table[rows]."""
        inputs = (
            self.view(table[:1]).addresses,
            View.immediate(0)._replace(buffer=FAULT),
            View.immediate(CHECK),
            self.view(rows[:, None]),
            View.immediate(len(table)),
            View.immediate(table.strides[0]),
        )
        shape = len(rows), table.shape[1]
        return ((rows.dtype, True, None),), tuple(each.broadcast(shape) for each in inputs)

    def run(self, kernel):
        with cpu().session():
            cpu().prepare(kernel)((ctypes.c_int64 * len(self._addresses))(*self._addresses))
        return self.fault.tolist()


def gather(table, rows, out):
    arrays = Arrays()
    types, inputs = arrays.locate(table, rows)
    recipe = Recipe(indexing.gather, (table.dtype, types))
    return arrays.run(Map(recipe, inputs, (arrays.view(out),), checks=True))


def scatter(table, rows, updates):
    arrays = Arrays()
    types, inputs = arrays.locate(table, rows)
    given = arrays.view(updates).broadcast(inputs[0].shape)
    recipe = Recipe(indexing.scatter, (types,))
    return arrays.run(Map(recipe, (given, *inputs), inputs[:1], checks=True))


def numbers(rng, shape, dtype):
    values = rng.integers(1, 100, shape)
    return (values * (1 - 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("step", [1, -2])
def test_rows_are_gathered_and_scattered_and_their_margins_are_kept(rng, dtype, step):
    for length in LENGTHS:
        for count in 1, 5, 1 + 150_000 // length:
            whole = numbers(rng, (count + 3, 2 * length + 2), dtype)
            inside = slice(1, length + 1) if step == 1 else slice(-2, 0, step)
            rows = rng.permutation(len(whole))[:count] - len(whole) * rng.integers(0, 2, count)
            out = np.zeros((count, length + 1), dtype)
            assert gather(whole[:, inside], rows, out[:, :-1]) == [0, 0]
            assert_array_equal(out, np.pad(whole[rows, inside], [(0, 0), (0, 1)]))
            for shape in (count, length), (count, 1):
                updates, right = numbers(rng, shape, dtype), whole.copy()
                right[rows, inside] = updates
                assert scatter(whole[:, inside], rows, updates) == [0, 0]
                assert_array_equal(whole, right)


@pytest.mark.parametrize("length", [1, 3, 20])
@pytest.mark.parametrize("rows", [[5], [-6], [0, 4, 1 << 40, 1]], ids=str)
def test_a_row_outside_the_table_is_reported(length, rows):
    table, rows = np.ones((5, length)), np.array(rows)
    fault = [CHECK, max(rows, key=abs)]
    assert gather(table, rows, np.empty((len(rows), length))) == fault
    assert scatter(table, rows, np.ones((1, 1))) == fault


def test_a_gather_may_write_over_its_indices(rng):
    """Along the first axis, so that both the address and the index move along a run."""
    table, rows = rng.integers(0, 9, (9, 21)), rng.integers(0, 9, (4, 21))
    right, arrays = np.take_along_axis(table, rows, 0), Arrays()
    types, (*before, _, size, stride) = arrays.locate(table, rows[:, 0])
    inputs = *before, arrays.view(rows), size, stride
    arrays.run(Map(Recipe(indexing.gather, (INT64, types)), inputs, (arrays.view(rows),), True))
    assert_array_equal(rows, right)


def test_a_new_size_of_table_or_of_row_compiles_nothing(rng):
    def check(size, count, length):
        table, rows = rng.random((size, length)), rng.integers(0, size, count)
        gather(table, rows, out := np.empty((count, length)))
        assert_array_equal(out, table[rows])

    async def on_event_loop(*sizes):
        check(*sizes)

    check(3, 2, 8)
    for sizes in (50, 1, 9), (7, 300, 33), (2, 3, 5000):
        asyncio.run(on_event_loop(*sizes))


@pytest.mark.parametrize("length", [1, 7, 8, 100_003])
def test_positions_are_written_to_a_strided_part(length):
    out, arrays = np.zeros((3, 2 * length), np.float32), Arrays()
    positions = View.immediate(-4).strided((3, length), (10, 3))
    recipe = Recipe(elementwise, (None, (INT64,), FLOAT32))
    arrays.run(Map(recipe, (positions,), (arrays.view(out[:, ::2]),)))
    assert_array_equal(out[:, ::2], 10 * np.arange(3)[:, None] + 3 * np.arange(length) - 4)
    assert not out[:, 1::2].any()
