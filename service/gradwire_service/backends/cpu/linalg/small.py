"""Factorisations of small real matrices, as kernels that call LAPACK with no Python between.

NumPy calls the same routines, but a call of it takes longer than they do. A matrix that is not
finite, or that LAPACK refuses, only gets a NaN in its first result: see `library.prepare`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gradwire._core import FLOAT64

from ....ir.kernels import Call
from ... import Launch
from ...llvm import jit
from ...llvm.builder import Int, Register, Variable
from ..table import KernelBuilder, pack, pack_arrays
from ..threads import Threads
from .lapack import IN_WHEEL, address_of, use_one_blas_thread

_MOST_ELEMENTS = 2048  # of any matrix
_WORKSPACE = 6 * _MOST_ELEMENTS
_FUNCTIONS = "dgesv", "dpotrf", "dgetrf", "dgeqrf", "dorgqr", "dsyevd", "dgesdd"
_EXPONENT = 0x7FF << 52  # all of its bits, as in an infinity or NaN


class _Matrix(NamedTuple):
    address: Register
    rows: Register
    columns: Register
    down: Register  # bytes
    across: Register


class _Writer(KernelBuilder):
    """A *room* is on the stack, and holds a matrix by columns."""

    def __init__(self) -> None:
        super().__init__()
        self._functions = dict(zip(_FUNCTIONS, self.read_numbers(len(_FUNCTIONS)), strict=True))
        self.faults = Variable(self, 0)  # not 0 once this matrix has failed

    def room(self, elements: int = _MOST_ELEMENTS) -> Register:
        return self.pointer(self.stack(8 * elements))

    def at(self, room: Register, index: Int) -> Register:
        return self.cast("ptrtoint", room, "i64") + index * 8

    @contextmanager
    def _elements(self, x: _Matrix) -> Iterator[tuple[Register, Register, Register]]:
        with self.loop(x.columns) as j, self.loop(x.rows) as i:
            yield i, j, x.address + i * x.down + j * x.across

    def copy_in(self, x: _Matrix) -> Register:
        room = self.room()
        with self._elements(x) as (i, j, address):
            self.store(bits := self.load("i64", address), self.at(room, j * x.rows + i))
            self.faults.set(self.select((bits & _EXPONENT).equals(_EXPONENT), 1, self.faults.get()))
        return room

    def copy_out(
        self,
        room: Register,
        pitch: Int,
        out: _Matrix,
        is_zero: Callable[[Register, Register], Register] | None = None,
    ) -> None:
        with self._elements(out) as (i, j, address):
            bits = self.load("i64", self.at(room, j * pitch + i))
            self.store(self.select(is_zero(i, j), 0, bits) if is_zero else bits, address)

    def lapack(self, name: str, *arguments: Register | int | str) -> None:
        """Fortran takes the address of each, and of the status. Then come the strings' lengths."""

        def passed(each: Register | int | str) -> Register:
            value = self.register(ord(each) if isinstance(each, str) else each)
            if value.type == "ptr":
                return value
            self.do("void", "store {}, {}", value, slot := self.allocate("i64"))
            return slot

        with self.when(self.faults.get().equals(0)):  # LAPACK may never end on NaN
            lengths, status = [1 for each in arguments if isinstance(each, str)], passed(0)
            self.call_address(self._functions[name], *map(passed, arguments), status, *lengths)
            self.faults.set(self.load("i64", self.at(status, 0)))


def _solve(b: _Writer, x: _Matrix, y: _Matrix, out: _Matrix) -> None:
    n, a, sides = x.rows, b.copy_in(x), b.copy_in(y)
    b.lapack("dgesv", n, y.columns, a, n, b.room(), sides, n)
    b.copy_out(sides, n, out)


def _cholesky(b: _Writer, x: _Matrix, out: _Matrix) -> None:
    b.lapack("dpotrf", "L", x.rows, a := b.copy_in(x), x.rows)
    b.copy_out(a, x.rows, out, lambda i, j: i < j)


def _slogdet(b: _Writer, x: _Matrix, sign: _Matrix, logarithm: _Matrix) -> None:
    n, a, pivots = x.rows, b.copy_in(x), b.room()
    b.lapack("dgetrf", n, n, a, n, pivots)
    signs, total = (Variable(b, b.literal("double", each)) for each in ("1.0", "0.0"))
    with b.when(b.faults.get().equals(0)), b.loop(n) as k:
        pivot, row = b.load("double", b.at(a, k * (n + 1))), b.load("i64", b.at(pivots, k))
        pivot = b.select(row.equals(k + 1), pivot, b.compute("double", "fneg {}", pivot))
        unit = b.call("double", "llvm.copysign.f64", b.literal("double", "1.0"), pivot)
        term = b.call("double", "llvm.log.f64", b.call("double", "llvm.fabs.f64", pivot))
        signs.set(b.compute("double", "fmul {}, {.name}", signs.get(), unit))
        total.set(b.compute("double", "fadd {}, {.name}", total.get(), term))
    b.store(signs.get(), sign.address)
    b.store(total.get(), logarithm.address)


def _qr(b: _Writer, x: _Matrix, q: _Matrix, r: _Matrix) -> None:
    m, a, scales, work = x.rows, b.copy_in(x), b.room(), (b.room(_WORKSPACE), _WORKSPACE)
    b.lapack("dgeqrf", m, x.columns, a, m, scales, *work)
    b.copy_out(a, m, r, lambda i, j: i > j)
    b.lapack("dorgqr", m, q.columns, b.min(m, x.columns), a, m, scales, *work)
    b.copy_out(a, m, q)


def _eigh(b: _Writer, x: _Matrix, values: _Matrix, vectors: _Matrix) -> None:
    n, a, work = x.rows, b.copy_in(x), (b.room(_WORKSPACE), _WORKSPACE, b.room(), _MOST_ELEMENTS)
    b.lapack("dsyevd", "V", "L", n, a, n, b.pointer(values.address), *work)
    b.copy_out(a, n, vectors)


def _svd(b: _Writer, x: _Matrix, u: _Matrix, values: _Matrix, vh: _Matrix) -> None:
    m, n, a, left, right = x.rows, x.columns, b.copy_in(x), b.room(), b.room()
    results = b.pointer(values.address), left, m, right, vh.rows
    work = b.room(_WORKSPACE), _WORKSPACE, b.room()
    b.either(
        u.columns.equals(vh.rows),
        lambda: b.lapack("dgesdd", "S", m, n, a, m, *results, *work),
        lambda: b.lapack("dgesdd", "A", m, n, a, m, *results, *work),
    )
    b.copy_out(left, m, u)
    b.copy_out(right, vh.rows, vh)


_ROUTINES: dict[str, Callable[..., None]] = {
    "solve": _solve,
    "cholesky": _cholesky,
    "slogdet": _slogdet,
    "qr": _qr,
    "eigh": _eigh,
    "svd": _svd,
}


def _write(name: str, inputs: int, outputs: int) -> KernelBuilder:
    b = _Writer()
    views = [(b.read_array(FLOAT64).address, *b.read_numbers(5)) for _ in range(inputs + outputs)]
    with b.loop(b.job.end, start=b.job.first) as k:
        b.stop_if_cancelled()
        matrices = [
            _Matrix(start + k * pitch, rows, columns, down, across)
            for start, rows, columns, pitch, down, across in views
        ]
        b.faults.set(0)
        _ROUTINES[name](b, *matrices)
        with b.when(b.faults.get().differs(0), rare=True):
            b.store(b.register(-1), matrices[inputs].address)  # a NaN
    return b


def suits(kernel: Call) -> bool:
    largest = max(math.prod(view.shape[1:]) for view in (*kernel.inputs, *kernel.outputs))
    is_real = kernel.inputs[0].dtype == FLOAT64
    return IN_WHEEL and kernel.name in _ROUTINES and is_real and largest <= _MOST_ELEMENTS


def prepare(threads: Threads, kernel: Call) -> Launch:
    use_one_blas_thread()  # which holds for every thread, in the wheel's library
    table, (count, rows, columns) = pack(*map(address_of, _FUNCTIONS)), kernel.inputs[0].shape
    for view in (*kernel.inputs, *kernel.outputs):
        sizes, strides = (*view.shape, 1, 1)[1:3], (*view.strides, 0, 0)[:3]
        table += pack_arrays(view) + pack(*sizes, *(8 * each for each in strides))
    code = jit.load(_write, kernel.name, len(kernel.inputs), len(kernel.outputs))
    return threads.launch(code, table, count, count * 32 * (8 + rows * columns))
