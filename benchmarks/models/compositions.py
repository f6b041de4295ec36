"""What it costs that norms, variances and the like stay in range: each beside its plain formula.

python -m benchmarks.models.compositions [VALUES]

Times a value with its gradient, through the SDK, on kept rows. Exits with 1 if one takes over
three times as long as its plain formula, or is cut into more kernels.
"""

import itertools
import re
import sys

import numpy as np

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import digits
from benchmarks.page import publish, table
from benchmarks.timing import medians

VALUES = int(sys.argv[1]) if sys.argv[1:] else 4_000_000
MOST_RATIO = 3


def plain_variance(x):
    return xp.mean((x - xp.mean(x, axis=1, keepdims=True)) ** 2, axis=1)


def plain_log_softmax(x):
    gaps = x - xp.stop_gradient(xp.max(x, axis=1, keepdims=True))
    return gaps - xp.special.logsumexp(gaps, axis=1, keepdims=True)


PAIRS = {
    "vector_norm": (
        lambda x: xp.linalg.vector_norm(x, axis=1),
        lambda x: xp.sqrt(xp.sum(x**2, axis=1)),
    ),
    "var": (lambda x: xp.var(x, axis=1), plain_variance),
    "std": (lambda x: xp.std(x, axis=1), lambda x: xp.sqrt(plain_variance(x))),
    "vecdot": (lambda x: xp.vecdot(x, x + 1), lambda x: xp.sum(x * (x + 1), axis=1)),
    "log_softmax": (lambda x: xp.special.log_softmax(x, axis=1), plain_log_softmax),
}


def measure(functions, x):
    """The time of each, and its number of kernels."""
    steps = [gradwire.value_and_grad(lambda s, x, f=f: xp.sum(f(x * s) ** 2)) for f in functions]
    scale = np.ones(x.shape[1], x.dtype)
    texts = [str(gradwire.explain(step)(scale, x)) for step in steps]
    calls = [lambda run=run: gradwire.compute(run(scale, x)) for run in map(gradwire.jit, steps)]
    kernels = [len(re.findall(r"^ *\d+\b", text, re.MULTILINE)) for text in texts]
    return medians(calls, 15, pause=0.05), kernels


def main():
    values, rows, met = np.random.default_rng(0).standard_normal(VALUES), [], True
    with gradwire.local(device="cpu") as remote:
        for name, dtype, width in itertools.product(PAIRS, ("float32", "float64"), (4, 500)):
            x = xp.asarray(values.reshape(-1, width), dtype=dtype, device=remote)
            (ours, plain), (kernels, fewest) = measure(PAIRS[name], x)
            label, counts = f"`{name}`, {dtype} rows of {width}", f"{kernels}, {fewest}"
            rows.append([label, digits(ours), digits(plain), f"{ours / plain:.2f}", counts])
            met &= ours <= MOST_RATIO * plain and kernels <= fewest
    publish("compositions", table(["ms", "`xp`", "plain formula", "ratio", "kernels"], rows))
    return met


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
