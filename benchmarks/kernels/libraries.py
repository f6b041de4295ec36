"""The peers, each set up at its best. Each gives a call that solves a problem, or None."""

import ctypes
import os
import platform
import sys
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import special

from benchmarks.kernels.in_process import SETTINGS, gradwire

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
HEAP_BYTES = 3 << 30
PADDLE_LONGEST_LINE = 128  # for cumprod's gradient, whose time is cubic in it


def _reuse_freed_memory():
    """Give the peers what gradwire's pool gives it: memory in huge pages, already faulted in.

    `out=` alone would leave out their temporaries and gradients.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in (M_TRIM_THRESHOLD, -1), (M_MMAP_MAX, 0), (M_ARENA_MAX, 1):
            ctypes.CDLL(None).mallopt(option, value)
        # NumPy asks for huge pages, and the heap keeps them. Aligned blocks fragment it, so it
        # needs far more room than any one call does.
        np.ones(HEAP_BYTES, np.uint8)


def _import_paddle():
    """Last, so that PyTorch keeps its own OpenMP runtime."""
    os.environ["KMP_BLOCKTIME"] = "10"  # ms; by default its threads spin through others' turns
    try:
        with warnings.catch_warnings(action="ignore"):
            import paddle
    except ModuleNotFoundError:
        print("Paddle is left out, since the bench extra is not installed.", file=sys.stderr)
        return None
    paddle.base.core.set_num_threads(SETTINGS.threads)
    return paddle


_reuse_freed_memory()
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
torch.set_num_threads(SETTINGS.threads)
paddle = _import_paddle()

IN_JAX = {
    "digamma": jax.scipy.special.digamma,
    "erfinv": jax.scipy.special.erfinv,
    "logsumexp": jax.nn.logsumexp,
    "cumprod": jnp.cumprod,
}
IN_SCIPY = {
    "digamma": special.digamma,
    "erfinv": special.erfinv,
    "logsumexp": special.logsumexp,
    "cumprod": np.cumprod,
}


def with_torch(problem):
    """A gradient is the backward pass alone, with whatever the forward pass saved for it."""
    dtype, function = getattr(torch, problem.x.dtype.name), getattr(torch, problem.op)
    x, *out_grad = (
        torch.tensor(each.astype(np.float64), dtype=dtype) for each in problem.tensors.values()
    )
    if not problem.gradient:
        call = partial(function, x, *problem.axes)
        return call if problem.op == "diag" else partial(call, out=call())  # diag's would copy
    out = function(x.requires_grad_(), *problem.axes)
    return lambda: torch.autograd.grad(out, x, out_grad, retain_graph=True)[0]


def with_jax(problem):
    """A gradient starts from x, since a saved pullback would already hold the derivative.

    Nothing is donated: like the others, JAX must leave its inputs as they are.
    """

    def forward(x):
        return IN_JAX[problem.op](x, *problem.axes)

    def backward(x, out_grad):
        return jax.vjp(forward, x)[1](out_grad)[0]

    jitted = jax.jit(backward if problem.gradient else forward)
    tensors = [jnp.array(each) for each in problem.tensors.values()]
    return lambda: jitted(*tensors).block_until_ready()


def with_scipy(problem):
    if problem.gradient or problem.x.itemsize == 2:
        return None
    return partial(IN_SCIPY[problem.op], problem.x, *problem.axes)


def with_paddle(problem):
    """As PyTorch. Its CPU kernels take no 16-bit floats."""
    if not paddle or problem.x.itemsize == 2:
        return None
    if problem.name == "cumprod_grad" and problem.x.shape[problem.axis] > PADDLE_LONGEST_LINE:
        return None
    function = getattr(paddle, problem.op)
    x, *out_grad = map(paddle.to_tensor, problem.tensors.values())
    if not problem.gradient:
        return partial(function, x, *problem.axes)
    x.stop_gradient = False
    out = function(x, *problem.axes)
    return lambda: paddle.grad(out, x, out_grad, retain_graph=True)[0]


LIBRARIES = {
    "gradwire": gradwire,
    "PyTorch": with_torch,
    "JAX": with_jax,
    "SciPy": with_scipy,
    "Paddle": with_paddle,
}


def calls(problem, libraries=LIBRARIES):
    return {name: call for name, library in libraries.items() if (call := library(problem))}


def as_float64(result):
    # NumPy cannot read PyTorch's bfloat16.
    return np.asarray(result.double() if torch.is_tensor(result) else result, np.float64)
