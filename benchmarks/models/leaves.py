"""How the client's time grows with the number of leaves, for grad and scan without jit.

python -m benchmarks.models.leaves [LEAVES]
"""

import sys
import time

import numpy as np

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_most, digits
from benchmarks.page import publish, table

FACTOR, MOST_GROWTH = 2, 2.8  # quadratic time would grow 4 times
ROUNDS = 7


def descend(leaves):
    gradients = gradwire.grad(lambda leaves: sum(xp.sum(x * x) for x in leaves))(leaves)
    return [leaf - 0.25 * gradient for leaf, gradient in zip(leaves, gradients, strict=True)]


def loop(leaves):
    return gradwire.scan(lambda carry, _: ([x * 0.5 for x in carry], None), leaves, length=1)[0]


def seconds(halve, count):
    """This process's CPU time to halve every leaf and read it, so not the server's."""
    leaves = [xp.asarray(np.full(2, float(k))) for k in range(count)]
    start = time.process_time()
    results = [each.tolist() for each in gradwire.compute(halve(leaves))]
    spent = time.process_time() - start
    assert results == [[k / 2, k / 2] for k in range(count)]
    return spent


def main(count):
    rows, is_linear = [], True
    with gradwire.local(device="cpu") as remote, gradwire.default_device(remote):
        for name, halve in (("grad", descend), ("scan", loop)):
            few, many = (
                min(seconds(halve, n) for _ in range(ROUNDS)) for n in (count // FACTOR, count)
            )
            rows.append([f"`{name}`", digits(few), digits(many), at_most(MOST_GROWTH, many / few)])
            is_linear &= many / few <= MOST_GROWTH
    sizes = (f"{n:,} leaves, s" for n in (count // FACTOR, count))
    publish("leaves", table(["Transform", *sizes, "Growth"], rows))
    return is_linear


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if len(sys.argv) > 1 else 3000))
