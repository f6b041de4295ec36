"""The value and gradient of models/zoo.py's mixture as a Tesseract, in jitted JAX."""

import jax
import jax.numpy as jnp
from pydantic import BaseModel
from tesseract_core.runtime import Array, Float32


class InputSchema(BaseModel):
    means: Array[(None, None), Float32]
    x: Array[(None, None), Float32]


class OutputSchema(BaseModel):
    value: Float32
    gradient: Array[(None, None), Float32]


@jax.jit
@jax.value_and_grad
def _both(means, x):
    gaps = x[:, None, :] - means[None]
    return -jnp.mean(jax.scipy.special.logsumexp(-0.5 * jnp.sum(gaps * gaps, axis=2), axis=1))


def apply(inputs: InputSchema) -> OutputSchema:
    value, gradient = _both(inputs.means, inputs.x)
    return OutputSchema(value=value, gradient=gradient)
