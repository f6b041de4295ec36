"""Factorisations of small matrices, as kernels that call LAPACK with no Python between.

NumPy calls the same routines, but a call of it takes longer than they do. A matrix that is not
finite, or that LAPACK refuses, only gets a NaN in its first result: see `library.prepare`.
"""

import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gradwire._core import FLOAT64

from ....ir.kernels import Call
from ... import Launch
from ...cofactors import WELL_CONDITIONED
from ...llvm import jit
from ...llvm.builder import Int, Register, Variable
from ..table import KernelBuilder, pack, pack_arrays
from ..threads import Threads
from .lapack import IN_WHEEL, address_of, use_one_blas_thread

_MOST_ELEMENTS = 4095  # of any matrix
_MOST_FOR_LU = 240 * 240  # which needs no workspace, and whose systems have a kernel to that size
_WORKSPACE = 6 << 12
_MOST_THREADS = 8  # since BLAS keeps a large buffer for each, and has only so many
_FUNCTIONS: tuple[str, ...] = "dgesv", "dpotrf", "dgetrf", "dgeqrf", "dorgqr", "dsyevd", "dgesdd"
_FUNCTIONS += "zgesv", "zpotrf", "zheevd"
_FOR_COMPLEX = "solve", "cholesky", "eigh"


def _bits(x: float) -> int:
    return int.from_bytes(struct.pack("<d", x), "little", signed=True)


class _Matrix(NamedTuple):
    address: Register
    rows: Register
    columns: Register
    down: Register  # bytes
    across: Register


class _Writer(KernelBuilder):
    """A *room* is on the stack, and holds a matrix by columns."""

    def __init__(self, is_complex: bool) -> None:
        super().__init__()
        self._functions = dict(zip(_FUNCTIONS, self.read_numbers(len(_FUNCTIONS)), strict=True))
        self.is_complex, self._size = is_complex, 16 if is_complex else 8
        self._type = "<2 x double>" if is_complex else "double"
        self.faults = Variable(self, 0)  # not 0 once this matrix has failed

    def room(self, elements: int = _MOST_ELEMENTS) -> Register:
        return self.pointer(self.stack(self._size * elements))

    def at(self, room: Register, index: Int) -> Register:
        return self.cast("ptrtoint", room, "i64") + index * self._size

    def number(self, x: float) -> Register:
        return self.cast("bitcast", _bits(x), "double")

    def magnitude(self, x: Register) -> Register:
        """Its bits without the sign, which are ordered as the sizes of numbers are."""
        return self.cast("bitcast", x, "i64") & (1 << 63) - 1

    def expect(self, x: Register, low: float, high: float) -> None:
        """The matrix fails unless low ≤ |x| < high."""
        holds = self.is_below(self.magnitude(x) - _bits(low), _bits(high) - _bits(low))
        self.faults.set(self.select(holds, self.faults.get(), 1))

    @contextmanager
    def elements(self, x: _Matrix) -> Iterator[tuple[Register, Register, Register]]:
        with self.loop(x.columns) as j, self.loop(x.rows) as i:
            yield i, j, x.address + i * x.down + j * x.across

    def copy_in(self, x: _Matrix, most: int = _MOST_ELEMENTS) -> Register:
        room = self.room(most)
        with self.elements(x) as (i, j, address):
            for part in range(0, self._size, 8):
                self.expect(number := self.load("double", address + part), 0, math.inf)
                self.store(number, self.at(room, j * x.rows + i) + part)
        return room

    def copy_out(
        self,
        room: Register,
        pitch: Int,
        out: _Matrix,
        is_zero: Callable[[Register, Register], Register] | None = None,
    ) -> None:
        with self.elements(out) as (i, j, address):
            x, zero = self.load(self._type, self.at(room, j * pitch + i)), "zeroinitializer"
            x = self.select(is_zero(i, j), self.literal(x.type, zero), x) if is_zero else x
            self.store(x, address)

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
    b.lapack("zgesv" if b.is_complex else "dgesv", n, y.columns, a, n, b.room(), sides, n)
    b.copy_out(sides, n, out)


def _lu(
    b: _Writer, x: _Matrix, factors: _Matrix, order: _Matrix, places: _Matrix, *slogdet: _Matrix
) -> None:
    n, a, swaps, rows = x.rows, b.copy_in(x, _MOST_FOR_LU), b.room(), b.room()
    b.lapack("dgetrf", n, n, a, n, swaps)
    b.copy_out(a, n, factors)
    _store_slogdet(b, n, a, swaps, *slogdet)
    with b.loop(n) as k:
        b.store(k, b.at(rows, k))
    with b.when(b.faults.get().equals(0)), b.loop(n) as k:
        other = b.at(rows, b.load("i64", b.at(swaps, k)) - 1)
        row = b.load("i64", other)
        b.store(b.load("i64", b.at(rows, k)), other)
        b.store(b.cast("sitofp", row, "double"), order.address + k * order.down)
        b.store(b.cast("sitofp", k, "double"), places.address + row * places.down)


def _cholesky(b: _Writer, x: _Matrix, out: _Matrix) -> None:
    b.lapack("zpotrf" if b.is_complex else "dpotrf", "L", x.rows, a := b.copy_in(x), x.rows)
    b.copy_out(a, x.rows, out, lambda i, j: i < j)


@contextmanager
def _signed_pivots(b: _Writer, n: Register, lu: Register, swaps: Register) -> Iterator[Register]:
    """Loops over the factors of the determinant."""
    with b.when(b.faults.get().equals(0)), b.loop(n) as k:
        pivot, row = b.load("double", b.at(lu, k * (n + 1))), b.load("i64", b.at(swaps, k))
        yield b.select(row.equals(k + 1), pivot, pivot * b.number(-1))


def _store_slogdet(
    b: _Writer, n: Register, lu: Register, swaps: Register, sign: _Matrix, logarithm: _Matrix
) -> None:
    signs, total = Variable(b, b.number(1)), Variable(b, b.number(0))
    with _signed_pivots(b, n, lu, swaps) as pivot:
        signs.set(signs.get() * b.call("double", "llvm.copysign.f64", b.number(1), pivot))
        size = b.call("double", "llvm.fabs.f64", pivot)
        total.set(total.get() + b.call("double", "llvm.log.f64", size))
    b.store(signs.get(), sign.address)
    b.store(total.get(), logarithm.address)


def _slogdet(b: _Writer, x: _Matrix, *results: _Matrix) -> None:
    n, a, swaps = x.rows, b.copy_in(x), b.room()
    b.lapack("dgetrf", n, n, a, n, swaps)
    _store_slogdet(b, n, a, swaps, *results)


def _determinant(b: _Writer, n: Register, lu: Register, swaps: Register) -> Register:
    product = Variable(b, b.number(1))
    with _signed_pivots(b, n, lu, swaps) as pivot:
        product.set(product.get() * pivot)
        b.expect(product.get(), 2.0**-800, 2.0**800)
    return product.get()


def _det(b: _Writer, x: _Matrix, out: _Matrix) -> None:
    n, a, swaps = x.rows, b.copy_in(x), b.room()
    b.lapack("dgetrf", n, n, a, n, swaps)
    b.store(_determinant(b, n, a, swaps), out.address)


def _cofactors(b: _Writer, x: _Matrix, out: _Matrix, turned_inverse: _Matrix) -> None:
    """Only of a matrix that is well conditioned, and far from the ends of the range, as it is."""
    n, a, swaps, inverse, peak = x.rows, b.copy_in(x), b.room(), b.room(), Variable(b, 0)
    with b.elements(x) as (i, j, address):
        peak.set(b.max(peak.get(), b.magnitude(b.load("double", address))))
        b.store(b.select(i.equals(j), b.number(1), b.number(0)), b.at(inverse, j * n + i))
    b.expect(largest := b.cast("bitcast", peak.get(), "double"), 2.0**-200, 2.0**200)
    b.lapack("dgesv", n, n, a, n, swaps, inverse, n)
    determinant = _determinant(b, n, a, swaps)
    with b.elements(out) as (i, j, address):
        element = b.load("double", b.at(inverse, i * n + j))
        b.expect(element * largest, 0, WELL_CONDITIONED / 2)
        b.store(element * determinant, address)
        b.store(element, turned_inverse.address + (address - out.address))


def _qr(b: _Writer, x: _Matrix, q: _Matrix, r: _Matrix) -> None:
    m, a, scales, work = x.rows, b.copy_in(x), b.room(), (b.room(_WORKSPACE), _WORKSPACE)
    b.lapack("dgeqrf", m, x.columns, a, m, scales, *work)
    b.copy_out(a, m, r, lambda i, j: i > j)
    b.lapack("dorgqr", m, q.columns, b.min(m, x.columns), a, m, scales, *work)
    b.copy_out(a, m, q)


def _eigh(b: _Writer, x: _Matrix, values: _Matrix, vectors: _Matrix) -> None:
    n, a, name = x.rows, b.copy_in(x), "zheevd" if b.is_complex else "dsyevd"
    half = _WORKSPACE // 2  # a complex room holds twice as many reals
    work: list[Int] = [b.room(half // 2), half // 2] if b.is_complex else []
    work += b.room(half >> b.is_complex), half, b.room(), _MOST_ELEMENTS
    b.lapack(name, "V", "L", n, a, n, b.pointer(values.address), *work)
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


def _svdvals(b: _Writer, x: _Matrix, values: _Matrix) -> None:
    m, a, spare = x.rows, b.copy_in(x), b.room()
    results = b.pointer(values.address), spare, 1, spare, 1
    b.lapack("dgesdd", "N", m, x.columns, a, m, *results, b.room(_WORKSPACE), _WORKSPACE, spare)


_ROUTINES: dict[str, Callable[..., None]] = {
    "lu": _lu,
    "solve": _solve,
    "cholesky": _cholesky,
    "slogdet": _slogdet,
    "det": _det,
    "cofactors": _cofactors,
    "qr": _qr,
    "svdvals": _svdvals,
    "eigh": _eigh,
    "svd": _svd,
}


def _write(name: str, is_complex: bool, inputs: int, outputs: int) -> KernelBuilder:
    b = _Writer(is_complex)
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
    names = _ROUTINES if kernel.inputs[0].dtype == FLOAT64 else _FOR_COMPLEX
    most = _MOST_FOR_LU if kernel.name == "lu" else _MOST_ELEMENTS
    return IN_WHEEL and kernel.name in names and largest <= most


def prepare(threads: Threads, kernel: Call) -> Launch:
    use_one_blas_thread()  # which holds for every thread, in the wheel's library
    table, (count, rows, columns) = pack(*map(address_of, _FUNCTIONS)), kernel.inputs[0].shape
    for view in (*kernel.inputs, *kernel.outputs):
        sizes, strides = (*view.shape, 1, 1)[1:3], (*view.strides, 0, 0)[:3]
        table += pack_arrays(view) + pack(*sizes, *(view.dtype.itemsize * each for each in strides))
    code = jit.load(
        _write,
        kernel.name,
        kernel.inputs[0].dtype != FLOAT64,
        len(kernel.inputs),
        len(kernel.outputs),
    )
    work = count * 32 * (8 + rows * columns)
    return threads.launch(code, table, count, work, most_threads=_MOST_THREADS)
