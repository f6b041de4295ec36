"""A likelihood for `gradwire serve --ops examples/ops`. node/fit.mjs minimises it."""

import gradwire
import gradwire.array_api as xp


@gradwire.op(example={"theta": [0.0, 0.0], "x": [0.5, 1.5]})
def gamma_nll(theta, x):
    """The mean negative log-likelihood of a gamma distribution.

    theta has the logarithms of its shape and its scale.
    """
    shape, scaled = xp.exp(theta[0]), x / xp.exp(theta[1])
    return xp.special.gammaln(shape) + theta[1] - xp.mean((shape - 1) * xp.log(scaled) - scaled)
