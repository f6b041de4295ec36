"""The digamma that the peers serve: for each size, the fastest of PyTorch, jitted JAX and SciPy."""

import statistics
import timeit

import jax
import numpy as np
import scipy.special
import torch

_jitted = jax.jit(jax.scipy.special.digamma)
_CANDIDATES = (
    lambda x: torch.from_numpy(x).digamma().numpy(),
    lambda x: np.asarray(_jitted(x)),
    scipy.special.digamma,
)
_chosen = {}


def digamma(x):
    """The first call at a size times them all."""

    def seconds(candidate):
        return statistics.median(timeit.repeat(lambda: candidate(x), number=1, repeat=7))

    if x.size not in _chosen:
        _chosen[x.size] = min(_CANDIDATES, key=seconds)
    return _chosen[x.size](x)
