"""A mixture model's step over a million kept rows beside eager PyTorch, and a long tiny program.

Exits with 1 if a target is missed.
"""

import sys
from functools import partial
from unittest import mock

import numpy as np
import torch

import gradwire
from benchmarks.figures import at_most, digits
from benchmarks.page import publish
from benchmarks.timing import medians

ROWS, COLUMNS, COMPONENTS = 1_000_000, 4, 8
MOST_CALLS = 3


def loss(m, parameters, points):
    logits, means, log_scales = parameters
    z = (points[:, None] - means) * m.exp(-log_scales)
    log_density = m.sum(z**2, 2) * -0.5 + (logits - m.sum(log_scales, 1))
    return m.logsumexp(logits, 0) - m.mean(m.logsumexp(log_density, 1))


def bytes_moved(remote, call):
    """Of the bodies and the headers, in both directions."""
    sizes, transport = [], remote._sender.transport

    def counting(request, reply, send=transport.send):
        send(request, reply)
        fields = *request.headers.items(), *reply.headers.items()
        sizes.extend(len(name) + len(value) + 4 for name, value in fields)
        sizes.extend([request.body.size, len(reply.body)])

    with mock.patch.object(transport, "send", counting):
        call()
    return sum(sizes)


def mixture(remote):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(ROWS, COLUMNS)).astype(np.float32)
    shapes = (COMPONENTS,), (COMPONENTS, COLUMNS), (COMPONENTS, COLUMNS)
    parameters = tuple(rng.normal(size=shape).astype(np.float32) / 3 for shape in shapes)
    step, kept = gradwire.jit(gradwire.value_and_grad(partial(loss, remote))), remote.put(points)

    def eager():
        leaves = [torch.tensor(each, requires_grad=True) for each in parameters]
        return torch.autograd.grad(loss(torch, leaves, torch.from_numpy(points)), leaves)

    for got, expected in zip(step(parameters, kept)[1], eager(), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)
    moved = bytes_moved(remote, lambda: step(parameters, kept))
    ours, theirs = medians([lambda: step(parameters, kept), eager], 7)
    publish(
        "mixture",
        f"It takes {digits(ours)} ms and moves {moved:,} bytes. "
        f"Eager PyTorch takes {digits(theirs)} ms in process.",
    )
    return moved < 10_000 and ours <= theirs


def tiny(remote):
    def chain(x):
        for _ in range(50):
            x = remote.sigmoid(x) * x
        return x

    x, program = np.ones(16, np.float32), gradwire.jit(chain)
    single, long = medians([lambda: remote.sigmoid(x), lambda: program(x)], 500, pause=0)
    publish(
        "tiny-steps",
        f"It takes {digits(long)} ms, or {at_most(MOST_CALLS, long / single)} single calls "
        f"of {digits(single)} ms.",
    )
    return long < MOST_CALLS * single


if __name__ == "__main__":
    with gradwire.local(device="cpu") as client:
        met = [mixture(client), tiny(client)]
    sys.exit(0 if all(met) else 1)
