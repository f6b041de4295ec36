"""Fourier transforms of short lines whose length has no prime factor over 5, by Stockham's method.

A real line is transformed as a complex one of half the length. An inverse is the conjugate of the
transform of the conjugate. So one kernel serves them all.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...ir.kernels import Call
from .. import Launch
from ..llvm import jit
from ..llvm.builder import Int, Register, Variable
from .expressions import shuffle
from .table import KernelBuilder, pack, pack_arrays
from .threads import Threads

_RADICES, _LONGEST = (4, 2, 3, 5), 8192
_COMPLEX, _SIZE = "<2 x double>", 16


@functools.cache  # of fewer than 200 lengths
def _roots(n: int) -> Any:
    """exp(-2πi k / n). Whole quarter turns are taken out first, since those are exact."""
    quarters, rest = np.divmod(4 * np.arange(n) + n // 2, n)
    return np.exp(-0.5j * np.pi * ((rest - n // 2) / n)) * np.array([1, -1j, -1, 1j])[quarters % 4]


class _Writer(KernelBuilder):
    """A complex number is a vector of two lanes."""

    def number(self, z: complex) -> Register:
        parts = (f"double 0x{part:016X}" for part in np.array([z], complex).view(np.uint64))
        return self.literal(_COMPLEX, f"<{', '.join(parts)}>")

    def read_complex(self) -> Register:
        real, imaginary = (self.cast("bitcast", x, "<1 x double>") for x in self.read_numbers(2))
        return shuffle(self, real, imaginary, [0, 1])

    def each_lane(self, name: str, x: Register, y: Register) -> Register:
        return self.compute(_COMPLEX, name + " {}, {.name}", x, y)

    def conjugate(self, x: Register) -> Register:
        return self.each_lane("fmul", x, self.number(1 - 1j))

    def turned(self, x: Register) -> Register:
        """-i x."""
        return self.conjugate(shuffle(self, x, x, [1, 0]))

    def times(self, x: Register, y: Register) -> Register:
        real, imaginary = (shuffle(self, y, y, [k, k]) for k in range(2))
        signed = self.each_lane("fmul", imaginary, self.number(-1 + 1j))
        crossed = self.each_lane("fmul", shuffle(self, x, x, [1, 0]), signed)
        return self.call(_COMPLEX, "llvm.fmuladd.v2f64", x, real, crossed)

    def get(self, line: Register, k: Int) -> Register:
        return self.load(_COMPLEX, line + k * _SIZE)

    def put(self, line: Register, k: Int, x: Register) -> None:
        self.store(x, line + k * _SIZE)

    def butterfly(self, x: list[Register]) -> list[Register]:
        """The transform of as many numbers as a radix."""
        add, n = functools.partial(self.each_lane, "fadd"), len(x)
        if n == 2:
            return [add(*x), self.each_lane("fsub", *x)]
        if n == 4:
            (a, b), (c, d) = self.butterfly(x[::2]), self.butterfly(x[1::2])
            even, odd = self.butterfly([a, c]), self.butterfly([b, self.turned(d)])
            return [even[0], odd[0], even[1], odd[1]]
        # Mirrored elements have the same cosine, and opposite sines.
        pairs = {k: self.butterfly([x[k], x[-k]]) for k in range(1, (n + 1) // 2)}
        found = [functools.reduce(add, (total for total, _ in pairs.values()), x[0])] * n
        for j in pairs:
            cosines, sines = [x[0]], []
            for k, (total, difference) in pairs.items():
                root = _roots(n)[j * k % n]
                cosines.append(self.each_lane("fmul", total, self.number(root.real * (1 + 1j))))
                sines.append(self.each_lane("fmul", difference, self.number(-root.imag * (1 + 1j))))
            same, opposite = (functools.reduce(add, each) for each in (cosines, sines))
            found[j], found[-j] = self.butterfly([same, self.turned(opposite)])
        return found


def _write() -> KernelBuilder:
    b = _Writer()
    x, out = (b.read_array(np.dtype(complex)).address for _ in range(2))
    roots, n, size, read, written = b.read_numbers(5)  # the last three count complex numbers
    before, after = b.read_complex(), b.read_complex()  # a factor for each part
    rooms = Variable(b, b.scratch()), Variable(b, b.scratch() + (size + 1) * _SIZE)

    @contextmanager
    def from_one_room_to_the_other() -> Iterator[tuple[Register, Register]]:
        source, target = (each.get() for each in rooms)
        yield source, target
        rooms[0].set(target)
        rooms[1].set(source)

    def untangle() -> None:
        """Between a real line's spectrum, and that of its pairs as complex numbers."""
        with from_one_room_to_the_other() as (source, target), b.loop(size + 1) as k:
            even, odd = b.butterfly([b.get(source, k), b.conjugate(b.get(source, size - k))])
            b.put(target, k, b.each_lane("fadd", even, b.turned(b.times(odd, b.get(roots, k)))))

    def split(radix: int, length: Register) -> Register:
        """Makes each transform of this length several shorter ones, and gives their length."""
        count, shorter, pitch = size // length, length // radix, n // length
        with from_one_room_to_the_other() as (source, target), b.loop(shorter) as k:
            twiddles = [b.get(roots, k * j * pitch) for j in range(1, radix)]
            with b.loop(count) as q:
                given = [b.get(source, (k + j * shorter) * count + q) for j in range(radix)]
                first, *others = b.butterfly(given)
                for j, each in enumerate([first, *map(b.times, others, twiddles)]):
                    b.put(target, (k * radix + j) * count + q, each)
        return shorter

    def copy(source: Register, target: Register, count: Register, factors: Register) -> None:
        with b.loop(count) as k:
            b.put(target, k, b.each_lane("fmul", b.get(source, k), factors))

    with b.loop(b.job.end, start=b.job.first) as line:
        b.stop_if_cancelled()
        copy(x + line * read * _SIZE, rooms[0].get(), read, before)
        with b.when(read > size):
            for end in (0, size):  # these terms of a real line's spectrum are real
                b.store(b.register(0), rooms[0].get() + end * _SIZE + 8)
            untangle()
        length = Variable(b, size)
        for radix in _RADICES:

            def divides(radix: int = radix) -> Register:
                return (length.get() % radix).equals(0)

            with b.when(divides()), b.repeat(divides):
                length.set(split(radix, length.get()))
        with b.when(written > size):
            b.put(rooms[0].get(), size, b.get(rooms[0].get(), 0))
            untangle()
        copy(rooms[0].get(), out + line * written * _SIZE, written, after)
    return b


def suits(kernel: Call) -> bool:
    options = dict(kernel.options)
    if kernel.name != "fft" or (options["real"] and options["n"] % 2):
        return False
    # A length divides a high power of 2 * 3 * 5 only if it has no other prime factor.
    return bool(options["n"] <= _LONGEST and pow(2 * 3 * 5, 64, options["n"]) == 0)


def prepare(threads: Threads, kernel: Call) -> Launch:
    n, inverse, real, norm = map(dict(kernel.options).__getitem__, ("n", "inverse", "real", "norm"))
    views, lines, sign = (
        (*kernel.inputs, *kernel.outputs),
        kernel.inputs[0].shape[0],
        (-1) ** inverse,
    )
    scale = n**-0.5 if norm == "ortho" else 1 / n if (norm == "backward") == inverse else 1
    scale /= 2 if real and not inverse else 1
    size, moved = n // 2 if real else n, (view.nbytes // lines // _SIZE for view in views)
    table = pack_arrays(*views) + pack(_roots(n).ctypes.data, n, size, *moved)
    table += np.array([1, sign, scale, sign * scale], float).tobytes()
    return threads.launch(jit.load(_write), table, lines, 8 * lines * size, 2 * (size + 1) * _SIZE)
