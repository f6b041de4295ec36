"""JAX as a contender. See libraries.py."""

import jax
import jax.numpy as jnp

from benchmarks.models.libraries import functional, library

jax.config.update("jax_enable_x64", True)


def _segment_logsumexp(x, ids, count):
    peaks = jax.lax.stop_gradient(jax.ops.segment_max(x, ids, count))
    return peaks + jnp.log(jax.ops.segment_sum(jnp.exp(x - peaks[ids]), ids, count))


JAX = library(
    jnp,
    jax.scipy.special,
    softplus=jax.nn.softplus,
    relu=jax.nn.relu,
    cumprod=jnp.cumprod,
    scan=jax.lax.scan,
    softmax=jax.nn.softmax,
    segment_logsumexp=_segment_logsumexp,
)


def with_jax(*problem):
    return functional(jax, JAX, jnp.asarray, jax.block_until_ready, *problem)
