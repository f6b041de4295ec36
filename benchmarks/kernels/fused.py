"""Each op inside a fused model, with its gradient, beside the op's two kernels run alone.

python -m benchmarks.kernels.fused [WORD ...], such as: erfinv float32

The model is sum(op(x * scale)), and its gradient is by a `scale` for each column. Its products and
sums count against it, though the kernels alone have none. `diag` only moves elements, and is never
part of a fused kernel.
"""

import numpy as np

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_most, digits
from benchmarks.kernels import in_process
from benchmarks.kernels.cases import HEADING, KERNELS, Problem, in_dtypes
from benchmarks.page import table
from benchmarks.selection import note, report, selected
from benchmarks.timing import medians

ROUNDS = 7
MOST_RATIO = 1
CASES = in_dtypes(KERNELS, "float32", "float64")


def measure(case):
    """The times of the op, its gradient and the model, whose results the first two check."""
    forward, axes = case.problem(), {} if case.axis is None else {"axis": case.axis}
    op = in_process.gradwire(forward)
    out = op().copy()
    backward = in_process.gradwire(Problem(case.op, case.axis, forward.x, np.ones_like(out)))

    @gradwire.value_and_grad
    def both(scale, x):
        return xp.sum(getattr(xp, case.op)(x * scale, **axes))

    model = in_process.traced(both, np.ones(case.shape[1], case.dtype), forward.x)
    right = np.sum(out, dtype=float), np.sum(backward() * forward.x, 0, float)
    for got, expected in zip(model(), right, strict=True):
        np.testing.assert_allclose(got, expected, 0, 1e-5 * abs(expected).max(), err_msg=case.label)
    return medians([op, backward, model], ROUNDS)


def main():
    rows, ratios = [], {}
    for case in selected(CASES):
        op, gradient, model = times = measure(case)
        ratios[case.label] = ratio = model / (op + gradient)
        rows.append((*case.heading, *map(digits, times), at_most(MOST_RATIO, ratio)))
    worst = max(ratios, key=ratios.get)
    report(
        "fused",
        table((*HEADING, "Alone", "Its gradient alone", "The model", "÷ those two"), rows),
        f"The highest is {at_most(MOST_RATIO, ratios[worst])}, for {worst}.",
    )
    note("fused", at_most(MOST_RATIO, ratios[worst]), f"≤ {MOST_RATIO}")


if __name__ == "__main__":
    main()
