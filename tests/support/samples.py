"""Inputs for the op table. A function named `*_cases` yields arguments that cover a domain."""

import itertools

import ml_dtypes
import numpy as np

FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = FLOATS + COMPLEX + INTEGERS
REALS = FLOATS + INTEGERS

CUBE = np.linspace(-1.3, 2.1, 24).reshape(2, 3, 4)
WITH_ZEROS = np.array([[2, 0, 3, -1.5], [0.5, 0, 0, 4], [0, 1, 2, 3]])
MATRIX = np.ones((2, 3))


def magnitudes(rng, dtype, count):
    """Positive numbers from the smallest subnormal to the largest finite one."""
    info = ml_dtypes.finfo(dtype)
    return 2.0 ** rng.uniform(int(info.minexp) - int(info.nmant), int(info.maxexp) - 0.01, count)


def beside(points, dtype, reach=3):
    steps = np.arange(-reach, reach + 1) * float(ml_dtypes.finfo(dtype).eps) / 2
    return np.outer(points, 1 + steps).ravel()


def digamma_cases(rng, dtype):
    roots = [1.4616321449683622, -0.5040830082644554, -1.5734984731623905, -2.6107208684441447]
    yield {"x": rng.uniform(0.001, 12, 500)}
    yield {"x": rng.uniform(-40, -0.001, 300)}
    yield {"x": magnitudes(rng, dtype, 400) * rng.choice([-1, 1], 400)}
    yield {"x": beside([*roots, -1, -2, -100, -0.5, 1, 2], dtype)}
    yield {"x": roots[0] + rng.normal(size=100) * 10 ** rng.uniform(-15, -1, 100)}


def erfinv_cases(rng, dtype):
    digits = int(ml_dtypes.finfo(dtype).nmant)
    yield {"x": rng.uniform(-0.99, 0.99, 300)}
    yield {"x": (1 - 2 ** -rng.uniform(1, digits + 1, 200)) * rng.choice([-1, 1], 200)}
    yield {"x": np.minimum(magnitudes(rng, dtype, 100), 0.5)}
    yield {"x": np.minimum(beside([np.sqrt(1 - np.exp(-6.25))], dtype), 1 - 2.0**-digits)}


def logsumexp_cases(rng, dtype):
    for shape, axis in [((5, 131), 1), ((131, 19), 0), ((37, 3), -1), ((3, 5, 7), (0, 2))]:
        for scale in (0.01, 3, 100):
            yield {"x": rng.normal(size=shape) * scale, "axis": axis}
    yield {"x": rng.normal(size=(4, 50)) + 6e4}
    masked = np.where(rng.random((20, 70)) < 0.8, -np.inf, rng.normal(size=(20, 70)))
    masked[:, 3] = masked[3] = -1
    # A peak of 0 beside small terms, down to terms that underflow alone but not together.
    lowest = np.log(float(ml_dtypes.finfo(dtype).smallest_subnormal))
    small = np.linspace(lowest - 3, -1, 40)[:, None] - rng.random((40, 200))
    small[np.arange(40), rng.integers(0, 200, 40)] = 0
    for x in (masked, small):
        yield {"x": x, "axis": 1}
        yield {"x": x.T, "axis": 0}


def cumprod_cases(rng, dtype):
    layouts = [((3, 300), 1), ((35, 18), 0), ((21, 3), -1), ((2, 9, 3), 1), ((4, 5), None)]
    flags = itertools.product([False, True], repeat=2)
    for (exclusive, reverse), (shape, dim) in itertools.product(flags, layouts):
        attributes = {"dim": dim, "exclusive": exclusive, "reverse": reverse}
        x = np.exp(rng.normal(size=shape) * 0.1) * rng.choice([-1, 1], shape)
        if dtype in COMPLEX:
            x = x * np.exp(1j * rng.uniform(0, 7, shape))
        yield {"x": x, **attributes}
        yield {"x": np.where(rng.random(shape) < 0.03, 0, x), **attributes}
        if dtype in FLOATS:  # in and out of range, again and again
            yield {"x": magnitudes(rng, dtype, shape) * np.sign(x), **attributes}
    if dtype in FLOATS:  # far out of range and back, on a line long enough to be cut into pieces
        down = np.repeat([2.0**-13, 2.0**13], 2100) * rng.uniform(0.9, 1.1, 4200)
        yield {"x": down}
        yield {"x": np.stack([down, down[::-1]], 1), "dim": 0, "reverse": True, "exclusive": True}


def diag_cases(rng, dtype):
    for shape, offset in itertools.product([(1,), (19,), (4, 21), (21, 4)], [0, 2, -3, 30]):
        x = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype in COMPLEX else 0)
        yield {"x": x, "offset": offset, "padding_value": 0.1}


def polygamma_cases(rng, dtype):
    for n in (2, 3, 8):
        x = [rng.uniform(0.01, 30, 60), rng.uniform(-9, 0, 40), magnitudes(rng, dtype, 20)]
        x = np.concatenate(x).astype(dtype).astype(float)
        yield {"x": x[(x > 0) | (x % 1 != 0)], "n": n}


def sum_cases(rng, dtype):
    for shape, axis in [((3, 5000), 1), ((700, 19), 0), ((40, 3), 1)]:
        yield {"x": rng.normal(size=shape) + rng.choice([0, 1]), "axis": axis}
    yield {"x": np.full((1, 30_000), 0.1), "axis": 1}


def softmax_cases(rng, dtype):
    yield {"x": rng.normal(size=(9, 70)) * 10, "axis": -1}


class RandomAttributes:
    """Draws attributes for an op on `x`. Most of them are valid, and a few are far out of range."""

    EXTREMES = (2**31, 2**63 - 1, -(2**63))

    def __init__(self, rng, x, dtypes):
        self.rng, self.x, self.dtypes = rng, x, dtypes

    def mostly(self, usual):
        return self.rng.choice([*self.EXTREMES, -4, 4]) if self.rng.random() < 0.04 else usual

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def flag(self):
        return self.rng.random() < 0.5

    def axis(self):
        return self.mostly(self.rng.randint(-max(self.x.ndim, 1), max(self.x.ndim - 1, 0)))

    def axes(self):
        return [self.axis() for _ in range(self.rng.randrange(3))]

    def shuffled(self, values):
        return self.rng.sample(values, len(values))

    def reduction(self):
        return {"axis": self.one_of(None, self.axis(), self.axes()), "keepdim": self.flag()}

    def scan(self):
        axis = self.one_of(None, self.axis())
        return {"axis": axis, "exclusive": self.flag(), "reverse": self.flag()}

    def reshape(self):
        whole = self.one_of(self.x.shape, [self.x.size], [1, self.x.size])
        sizes = [self.mostly(self.one_of(n, n, n, 0, -1)) for n in whole]
        return {"shape": self.shuffled(sizes) + self.one_of([], [], [1], [-1], [0])}

    def slice(self):
        axes, bounds = self.axes(), (None, *self.EXTREMES, *range(-3, 4))
        return {
            "axes": axes,
            "starts": [self.one_of(*bounds) for _ in axes],
            "ends": [self.one_of(*bounds) for _ in axes],
            "strides": [self.mostly(self.one_of(1, 1, -1, 2, -2, 0)) for _ in axes],
        }
