"""The CPU kernels beside PyTorch, jitted JAX, SciPy and Paddle, on the same 2048 by 2048 data.

python -m benchmarks.kernels.speed [WORD ...], such as: logsumexp_grad columns float32
"""

import statistics
from dataclasses import replace

from benchmarks.figures import at_least
from benchmarks.kernels.cases import CUMPROD, HEADING, KERNELS, in_dtypes, with_gradients
from benchmarks.kernels.libraries import LIBRARIES, PADDLE_LONGEST_LINE
from benchmarks.kernels.race import race
from benchmarks.page import table
from benchmarks.selection import note, report, save, selected

ROUNDS = 11
LEAST_MEAN, LEAST_SPEEDUP = 3.3, 1

CELLS = in_dtypes(with_gradients(KERNELS), "float32", "float64")
SMALL = [
    replace(CUMPROD, gradient=True, shape=(128, length), note=f"128 short rows of {length}")
    for length in (PADDLE_LONGEST_LINE // 4, PADDLE_LONGEST_LINE // 2, PADDLE_LONGEST_LINE)
]


def report_cells(races):
    rows = [
        (*case.heading, *each.cells(), at_least(LEAST_SPEEDUP, each.speedup))
        for case, each in races.items()
    ]
    mean = statistics.geometric_mean(each.speedup for each in races.values())
    lowest = min(races, key=lambda case: races[case].speedup)
    report(
        "kernels",
        table((*HEADING, *LIBRARIES, "Speed-up"), rows),
        f"The geometric mean of the speed-ups is {at_least(LEAST_MEAN, mean)}. "
        f"The lowest is {at_least(LEAST_SPEEDUP, races[lowest].speedup)}, for {lowest.label}.",
    )
    note("kernel-mean", at_least(LEAST_MEAN, mean), f"≥ {LEAST_MEAN}")
    note("kernel-least", at_least(LEAST_SPEEDUP, races[lowest].speedup), f"≥ {LEAST_SPEEDUP}")
    save("kernels", {case.label: each.times for case, each in races.items()})


def report_small(races):
    rows = [(*case.heading, *each.cells()) for case, each in races.items()]
    report("small-cumprod", table((*HEADING, *LIBRARIES), rows))


def main():
    chosen = selected(CELLS + SMALL)
    for cases, show in (CELLS, report_cells), (SMALL, report_small):
        if races := {case: race(case, ROUNDS) for case in cases if case in chosen}:
            show(races)


if __name__ == "__main__":
    main()
