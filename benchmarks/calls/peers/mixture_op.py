"""The mixture of models/zoo.py, as ops for gradwire to serve."""

import gradwire
import gradwire.array_api as xp


@gradwire.op
def mixture(means, x):
    gaps = x[:, None, :] - means[None]
    return -xp.mean(xp.special.logsumexp(-0.5 * xp.sum(gaps * gaps, axis=2), axis=1))


@gradwire.op
def mixture_step(means, x):
    value, gradient = gradwire.value_and_grad(mixture)(means, x)
    return {"value": value, "gradient": gradient}
