"""How the time grows for a loop whose lazy losses are read only afterwards.

python -m benchmarks.models.unread [SCALE], where a SCALE below 1 shortens the loops. Exits with 1
if twice the steps take over 2.6 times as long.
"""

import sys
import time

import numpy as np

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_most, digits
from benchmarks.page import publish, table
from support.servers import serve

RATE, MOST_GROWTH, ROUNDS = 0.001, 2.6, 3


def loss(w):
    return xp.mean((w - 1) ** 2)


def step(w):
    return w - RATE * w.size / 2 * gradwire.grad(loss)(w)


def in_turn(losses):
    return [float(each) for each in losses]


def backwards(losses):
    return in_turn(losses[::-1])[::-1]


def stacked(losses):
    return np.asarray(xp.stack(losses))


# The steps, the number of weights, the update, and how the losses are read.
CASES = {
    "Eager, read in turn": (400, 1000, step, in_turn),
    "Eager, read backwards": (400, 1000, step, backwards),
    "Eager, stacked": (2600, 1000, step, stacked),
    "Beside a jitted step with 4 MB of weights": (300, 500_000, gradwire.jit(step), in_turn),
}


def seconds(count, size, update, read):
    """Of the loop and the reading together."""
    start, w, losses = time.perf_counter(), xp.asarray(np.zeros(size)), []
    for _ in range(count):
        losses.append(loss(w))
        w = update(w)
    found = read(losses)
    elapsed = time.perf_counter() - start
    np.testing.assert_allclose(found, (1 - RATE) ** (2 * np.arange(count)))
    return elapsed


def main(scale):
    rows, steepest = [], 0
    with serve() as server, gradwire.Client(server.url) as remote, gradwire.default_device(remote):
        for label, (steps, *case) in CASES.items():
            count = round(steps * scale)
            once, twice = (
                np.median([seconds(each, *case) for _ in range(ROUNDS)])
                for each in (count, 2 * count)
            )
            growth = twice / once
            rows.append([label, count, digits(once), digits(twice), at_most(MOST_GROWTH, growth)])
            steepest = max(steepest, growth)
    publish("unread", table(["Losses", "Steps", "Seconds", "For twice the steps", "Growth"], rows))
    return steepest <= MOST_GROWTH


if __name__ == "__main__":
    sys.exit(0 if main(float(sys.argv[1]) if sys.argv[1:] else 1) else 1)
