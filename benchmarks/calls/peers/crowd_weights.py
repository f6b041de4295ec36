"""The weights of the network that a crowd calls, and its value and gradient in NumPy."""

import numpy as np

WIDTH = 2000
LAYERS = list(np.random.default_rng(0).standard_normal((4, WIDTH, WIDTH), np.float32) / 45)


def energy(x, with_gradient=False):
    """Of each row."""
    hidden = []
    for weights in LAYERS:
        hidden.append(x := np.tanh(x @ weights))
    found = {"out": np.sum(x * x, axis=1)}
    if with_gradient:
        gradient = 2 * x
        for weights, h in zip(LAYERS[::-1], hidden[::-1], strict=True):
            gradient = (gradient * (1 - h * h)) @ weights.T
        found["x_grad"] = gradient
    return found
