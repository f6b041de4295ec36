import numpy as np

import gradwire
import gradwire.array_api as xp

W = np.random.default_rng(0).normal(size=(800, 800)) / 40


@gradwire.op
def layer(x, row, scale=1.0):
    hidden = xp.tanh(xp.matmul(W, x * scale))
    return {"out": xp.sum(xp.matmul(hidden, W) ** 2) + hidden[xp.astype(row, xp.int64)], "x": x}


@gradwire.op
def halve(x):
    return gradwire.while_loop(lambda x: xp.sum(x) > 1, lambda x: x / 2, xp.matmul(W, x) ** 2)


@gradwire.op
def wander(x, data, *, steps: int = 20_000):
    """It has no product, so merging changes no bit."""
    end = gradwire.scan(lambda c, _: (xp.sin(c) + x, None), x, length=steps)[0]
    return {"out": xp.sum(end[:, None] * data), "spread": xp.special.logsumexp(x[:, None] * data)}
