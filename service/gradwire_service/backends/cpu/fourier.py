"""Fourier transforms of short lines whose length has no prime factor over 5, by Stockham's method.

A real line is transformed as a complex one of half the length. An inverse is the conjugate of the
transform of the conjugate. So one kernel serves them all. It takes four lines at once if it can,
with their elements side by side. Each gets the same bits as it would alone.
"""

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...ir.kernels import Call
from .. import Launch
from ..llvm import jit
from ..llvm.builder import Int, Register, Variable
from .expressions import shuffle
from .memory import concatenate
from .table import KernelBuilder, divide_up, pack, pack_arrays
from .threads import Threads

_RADICES, _LONGEST = (4, 2, 3, 5), 8192
_COMPLEX, _SIZE = "<2 x double>", 16
_ABREAST, _LONGEST_ABREAST = 4, 2048  # lines, and the complex numbers in each


@functools.cache  # of fewer than 200 lengths
def _roots(n: int) -> Any:
    """exp(-2πi k / n). Whole quarter turns are taken out first, since those are exact."""
    quarters, rest = np.divmod(4 * np.arange(n) + n // 2, n)
    return np.exp(-0.5j * np.pi * ((rest - n // 2) / n)) * np.array([1, -1j, -1, 1j])[quarters % 4]


class _Writer(KernelBuilder):
    """A complex number takes two lanes, and a vector holds one number or several."""

    @property
    def vector(self) -> str:
        return f"<{self.lanes} x double>"

    def number(self, z: complex) -> Register:
        words = np.full(self.lanes // 2, z, complex).view(np.uint64)
        return self.literal(self.vector, f"<{', '.join(f'double 0x{x:016X}' for x in words)}>")

    def read_complex(self) -> Register:
        real, imaginary = (self.cast("bitcast", x, "<1 x double>") for x in self.read_numbers(2))
        return shuffle(self, real, imaginary, [0, 1] * (self.lanes // 2))

    def conjugate(self, x: Register) -> Register:
        return x * self.number(1 - 1j)

    def _exchanged(self, x: Register) -> Register:
        return shuffle(self, x, x, [lane ^ 1 for lane in range(self.lanes)])

    def turned(self, x: Register) -> Register:
        """-i x."""
        return self.conjugate(self._exchanged(x))

    def times(self, x: Register, y: Register) -> Register:
        """y is a single number."""
        real, imaginary = (shuffle(self, y, y, [k] * self.lanes) for k in range(2))
        crossed = self._exchanged(x) * (imaginary * self.number(-1 + 1j))
        return self.call(self.vector, f"llvm.fmuladd.v{self.lanes}f64", x, real, crossed)

    def get(self, line: Register, k: Int) -> Register:
        return self.load(self.vector, line + k * _SIZE)

    def put(self, line: Register, k: Int, x: Register) -> None:
        self.store(x, line + k * _SIZE)

    def butterfly(self, x: list[Register]) -> list[Register]:
        """The transform of as many numbers as a radix."""
        if (n := len(x)) == 2:
            return [x[0] + x[1], x[0] - x[1]]
        if n == 4:
            (a, b), (c, d) = self.butterfly(x[::2]), self.butterfly(x[1::2])
            even, odd = self.butterfly([a, c]), self.butterfly([b, self.turned(d)])
            return [even[0], odd[0], even[1], odd[1]]
        # Mirrored elements have the same cosine, and opposite sines.
        pairs = {k: self.butterfly([x[k], x[-k]]) for k in range(1, (n + 1) // 2)}
        found = [sum((total for total, _ in pairs.values()), x[0])] * n
        for j in pairs:
            cosines, sines = [x[0]], []
            for k, (total, difference) in pairs.items():
                root = _roots(n)[j * k % n]
                cosines.append(total * self.number(root.real * (1 + 1j)))
                sines.append(difference * self.number(-root.imag * (1 + 1j)))
            same, opposite = (sum(rest, first) for first, *rest in (cosines, sines))
            found[j], found[-j] = self.butterfly([same, self.turned(opposite)])
        return found


def _write(abreast: int) -> KernelBuilder:
    """`abreast` lines go through together. They are in *sheets*, which each have `lines`."""
    b = _Writer(2 * abreast)
    x, out = (b.read_array(np.dtype(complex)).address for _ in range(2))
    roots, n, lines, groups = b.read_numbers(4)
    # These count complex numbers: a line's, in a room and in the arrays, and distances in those.
    size, read, written, step, x_pitch, out_pitch = b.read_numbers(6)
    before, after = b.read_complex(), b.read_complex()  # a factor for each part
    rooms = Variable(b, b.scratch()), Variable(b, b.scratch() + (size + 1) * (abreast * _SIZE))

    def root(k: Register) -> Register:
        return b.load(_COMPLEX, roots + k * _SIZE)

    @contextmanager
    def from_one_room_to_the_other() -> Iterator[tuple[Register, Register]]:
        source, target = (each.get() for each in rooms)
        yield source, target
        rooms[0].set(target)
        rooms[1].set(source)

    def untangle() -> None:
        """Between a real line's spectrum, and that of its pairs as complex numbers."""
        with from_one_room_to_the_other() as (source, target), b.loop(size + 1) as k:
            own, mirrored = (b.get(source, at * abreast) for at in (k, size - k))
            even, odd = b.butterfly([own, b.conjugate(mirrored)])
            b.put(target, k * abreast, even + b.turned(b.times(odd, root(k))))

    def split(radix: int, length: Register, width: int) -> None:
        """Makes each transform of this length several shorter ones, `width` of them at a time."""
        count, shorter, pitch = size // length * abreast, length // radix, n // length
        b.lanes = 2 * width
        with from_one_room_to_the_other() as (source, target), b.loop(shorter) as k:
            twiddles = [root(k * j * pitch) for j in range(1, radix)]
            with b.loop(count, width) as q:
                given = [b.get(source, (k + j * shorter) * count + q) for j in range(radix)]
                first, *others = b.butterfly(given)
                for j, each in enumerate([first, *map(b.times, others, twiddles)]):
                    b.put(target, (k * radix + j) * count + q, each)
        b.lanes = 2 * abreast

    def split_by(radix: int, length: Variable) -> None:
        def divides() -> Register:
            return (length.get() % radix).equals(0)

        with b.when(divides()), b.repeat(divides):
            now = length.get()
            narrow, wide = (functools.partial(split, radix, now, k) for k in (1, _ABREAST))
            if abreast > 1:
                wide()
            else:  # after its first split, one line may be enough transforms to fill a vector
                b.either((size // now % _ABREAST).equals(0), wide, narrow)
            length.set(now // radix)

    with b.loop(b.job.end, start=b.job.first) as group:
        b.stop_if_cancelled()
        # A last group that is short repeats the last line.
        own = [b.min(group % groups * abreast + k, lines - 1) for k in range(abreast)]
        sheet = group // groups * lines
        with b.loop(read) as k:
            starts = (x + (sheet * read + line * x_pitch + k * step) * _SIZE for line in own)
            numbers = concatenate(b, [b.load(_COMPLEX, each) for each in starts])
            b.put(rooms[0].get(), k * abreast, numbers * before)
        with b.when(read > size):
            for line, end in itertools.product(range(abreast), (b.register(0), size)):
                # These terms of a real line's spectrum are real.
                b.store(b.register(0), rooms[0].get() + (end * abreast + line) * _SIZE + 8)
            untangle()
        length = Variable(b, size)
        for radix in _RADICES:
            split_by(radix, length)
        with b.when(written > size):
            b.put(rooms[0].get(), size * abreast, b.get(rooms[0].get(), 0))
            untangle()
        with b.loop(written) as k:
            numbers = b.get(rooms[0].get(), k * abreast) * after
            for j, place in enumerate(own):
                number = shuffle(b, numbers, numbers, [2 * j, 2 * j + 1])
                b.put(out, sheet * written + place * out_pitch + k * step, number)
    return b


def suits(kernel: Call) -> bool:
    options = dict(kernel.options)
    if kernel.name != "fft" or (options["real"] and options["n"] % 2):
        return False
    # A length divides a high power of 2 * 3 * 5 only if it has no other prime factor.
    return bool(options["n"] <= _LONGEST and pow(2 * 3 * 5, 64, options["n"]) == 0)


def prepare(threads: Threads, kernel: Call) -> Launch:
    n, inverse, real, norm = map(dict(kernel.options).__getitem__, ("n", "inverse", "real", "norm"))
    views, (outer, _, inner) = (*kernel.inputs, *kernel.outputs), kernel.inputs[0].shape
    sign, size = (-1) ** inverse, n // 2 if real else n
    scale = n**-0.5 if norm == "ortho" else 1 / n if (norm == "backward") == inverse else 1
    scale /= 2 if real and not inverse else 1
    moved = [view.shape[1] * view.dtype.itemsize // _SIZE for view in views]
    sheets, lines, pitches = (1, outer, moved) if inner == 1 else (outer, inner, [1, 1])
    abreast = _ABREAST if lines > 2 and size <= _LONGEST_ABREAST else 1
    groups, scratch = divide_up(lines, abreast), 2 * (size + 1) * abreast * _SIZE
    numbers = _roots(n).ctypes.data, n, lines, groups, size, *moved, inner, *pitches
    factors = np.array([1, sign, scale, sign * scale], float).tobytes()
    table, work = pack_arrays(*views) + pack(*numbers) + factors, 4 * outer * inner * size
    return threads.launch(jit.load(_write, abreast), table, sheets * groups, work, scratch)
