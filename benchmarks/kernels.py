"""The CPU kernels beside PyTorch, jitted JAX and SciPy, on the same 2048 by 2048 data.

gradwire's time includes validating the call and allocating its result. Prints a Markdown table.
"""

import statistics
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import special

from gradwire._buffers import BufferPool
from gradwire_service.ops import OPS
from gradwire_service.runtime.calls import prepare
from gradwire_service.runtime.devices import open_cpu
from gradwire_service.runtime.execution import execute
from gradwire_service.settings import Settings
from timing import medians

jax.config.update("jax_enable_x64", True)

SHAPE = 2048, 2048
# op: the range of x, its axes, and the function in PyTorch, JAX and SciPy or NumPy.
WORK = {
    "digamma": ((0.1, 20), [None], torch.digamma, jax.scipy.special.digamma, special.digamma),
    "erfinv": ((-0.999, 0.999), [None], torch.erfinv, jax.scipy.special.erfinv, special.erfinv),
    "logsumexp": ((-5, 5), [1, 0], torch.logsumexp, jax.nn.logsumexp, special.logsumexp),
    "cumprod": ((0.95, 1.05), [1, 0], torch.cumprod, jnp.cumprod, np.cumprod),
}


def ours(backend, name, attributes, **arrays):
    tensors = {
        key: {"dtype": array.dtype.name, "shape": array.shape, "data": array.tobytes()}
        for key, array in arrays.items()
    }
    return lambda: (
        execute(backend, prepare(OPS[name], tensors | attributes)).fetched.popitem()[1].data
    )


def contenders(backend, name, x, axis):
    """For the op and then its gradient. PyTorch's gradient reuses a forward pass, untimed."""
    *_, in_torch, in_jax, in_scipy = WORK[name]
    axes, attributes = ((), {}) if axis is None else ((axis,), {"axis": axis})
    leaf, on_device = torch.from_numpy(x).requires_grad_(), jnp.asarray(x)
    jitted = jax.jit(lambda x: in_jax(x, *axes))
    yield (
        name,
        {
            "gradwire": ours(backend, name, attributes, x=x),
            "PyTorch": partial(in_torch, leaf.detach(), *axes),
            "JAX": lambda: jitted(on_device).block_until_ready(),
            "SciPy": partial(in_scipy, x, *axes),
        },
    )
    out = in_torch(leaf, *axes)
    # From x, as ours is: a saved pullback would already hold the derivative.
    ones, pull = torch.ones_like(out), jax.jit(lambda x, g: jax.vjp(jitted, x)[1](g)[0])
    ones_on_device = jnp.asarray(ones.numpy())
    yield (
        f"{name}_grad",
        {
            "gradwire": ours(backend, f"{name}_grad", attributes, x=x, out_grad=ones.numpy()),
            "PyTorch": lambda: torch.autograd.grad(out, leaf, ones, retain_graph=True)[0],
            "JAX": lambda: pull(on_device, ones_on_device).block_until_ready(),
        },
    )


def main():
    backend, ratios = open_cpu(Settings(), BufferPool(1 << 30)), []
    print("| Op | Axis | dtype | gradwire | PyTorch | JAX | SciPy | Fastest peer ÷ gradwire |")
    print("|---|---|---|---|---|---|---|---|")
    for dtype in ("float32", "float64"):
        for op, (span, axes, *_) in WORK.items():
            x = np.random.default_rng(0).uniform(*span, SHAPE).astype(dtype)
            for axis in axes:
                for name, calls in contenders(backend, op, x, axis):
                    np.testing.assert_allclose(calls["gradwire"](), calls["PyTorch"](), 1e-3, 1e-5)
                    times = medians(list(calls.values()), 7)
                    ratios.append(min(times[1:]) / times[0])
                    cells = [f"{each:.1f}" for each in times] + [""] * (4 - len(times))
                    place = "" if axis is None else axis
                    print(
                        f"| `{name}` | {place} | {dtype} |",
                        " | ".join(cells),
                        f"| {ratios[-1]:.2f} |",
                    )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}; lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
