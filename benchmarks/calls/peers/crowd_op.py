"""A network with 64 MB of weights, as gradwire serves it."""

import numpy as np
from crowd_weights import LAYERS, WIDTH

import gradwire
import gradwire.array_api as xp


@gradwire.op(example={"x": np.zeros((1, WIDTH), np.float32)})
def energy(x):
    for weights in LAYERS:
        x = xp.tanh(xp.matmul(x, weights))
    return xp.sum(x * x, axis=1)
