"""Each library's error against mpmath, in ULP as docs/ops.md measures them.

python -m benchmarks.kernels.errors [WORD ...], such as: erfinv float64
"""

import numpy as np

from benchmarks.figures import digits
from benchmarks.kernels.cases import HEADING, Case, in_dtypes, uniform, with_gradients
from benchmarks.kernels.libraries import LIBRARIES, as_float64, calls
from benchmarks.page import table
from benchmarks.selection import report, save, selected
from support import exact

DIGAMMA_ROOT = 1.4616321449683623
PERCENTILES = 50, 90, 100


def mixture(*draws):
    """An equal share of the rows from each."""

    def draw(rng, shape):
        rows, *rest = shape
        return np.concatenate([each(rng, (rows // len(draws), *rest)) for each in draws])

    return draw


def decades(low, high):
    return lambda rng, shape: 10 ** rng.uniform(low, high, shape)


def signed(draw):
    return lambda rng, shape: rng.choice([-1, 1], shape) * draw(rng, shape)


def beside_the_root(rng, shape):
    return DIGAMMA_ROOT + signed(decades(-6, -1))(rng, shape)


def small_and_negative(rng, shape):
    return -decades(-15, 0)(rng, shape)


def just_under_one(rng, shape):
    return 1 - decades(-7, -1)(rng, shape)


def peak_at_zero(rng, shape):
    x = rng.uniform(-60, 0, shape)
    return x - x.max(1, keepdims=True)


def with_zeros(rng, shape):
    return np.where(rng.random(shape) < 0.02, 0, rng.uniform(0.5, 1.5, shape))


DIGAMMA = mixture(
    uniform(0, 20), decades(-15, 30), beside_the_root, uniform(-100, 0), small_and_negative
)
ERFINV = mixture(uniform(-1, 1), signed(decades(-30, 0)), signed(just_under_one))
LOGSUMEXP = mixture(uniform(-5, 5), uniform(-40, 40), uniform(1000, 1010), peak_at_zero)
CUMPROD = mixture(uniform(0.95, 1.05), signed(uniform(0.5, 1.5)), decades(-1, 1), with_zeros)
CASES = in_dtypes(
    with_gradients(
        [
            Case("digamma", DIGAMMA, shape=(2000,)),
            Case("erfinv", ERFINV, shape=(1500,)),
            Case("logsumexp", LOGSUMEXP, 1, "rows of 64", (400, 64)),
            Case("cumprod", CUMPROD, 1, "rows of 128", (80, 128)),
        ]
    ),
    "float32",
    "float64",
)


def errors(case):
    """Each library's PERCENTILES. Raises if gradwire is outside its documented bounds."""
    problem = case.problem(draw_out_grad=uniform(1, 1))
    expected = getattr(exact, problem.name)(problem.x, *problem.axes)
    results = {name: call() for name, call in calls(problem).items()}
    exact.assert_accurate(results["gradwire"], expected)

    def percentiles(result):
        pairs = zip(as_float64(result).ravel().tolist(), expected.flat, strict=True)
        ulps = [exact.ulps(got, value, scale, case.dtype) for got, (value, _, scale) in pairs]
        return np.percentile(ulps, PERCENTILES, method="higher").tolist()

    return {name: percentiles(result) for name, result in results.items()}


def cell(percentiles):
    *_, worst = percentiles
    return digits(worst) if worst < 1e4 else f"{worst:.0e}"


def main():
    found = {case: errors(case) for case in selected(CASES)}
    rows = [
        (*case.heading, *(cell(each[name]) if name in each else "" for name in LIBRARIES))
        for case, each in found.items()
    ]
    report("errors", table((*HEADING, *LIBRARIES), rows))
    save("errors", {case.label: each for case, each in found.items()})


if __name__ == "__main__":
    main()
