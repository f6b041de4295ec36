"""The discrete Fourier transform along the last axis."""

import numpy as np

from ..dtypes import COMPLEX, FLOAT32
from ..graph import Node, apply
from ..masks import any_over, mixing
from ..record import Kind, Primitive
from ..tensors import TensorSpec
from .layout import positions

# A transform's adjoint is the transform in the other direction, with this norm.
ADJOINT_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _infer(x: TensorSpec, n: int, inverse: bool, real: bool, norm: str) -> TensorSpec:
    if real and inverse:
        return TensorSpec(np.finfo(x.dtype).dtype, (*x.shape[:-1], n))
    if real:
        return TensorSpec(COMPLEX[x.dtype != FLOAT32], (*x.shape[:-1], n // 2 + 1))
    return TensorSpec(x.dtype, x.shape)


def _weighted(half: Node, n: int, weight: float) -> Node:
    """Half of a spectrum, with a weight on each term that also stands for its mirror image."""
    twice = positions(half.shape[-1:], 0) * 2
    alone = apply("logical_or", apply("equal", twice, 0), apply("equal", twice, n))
    return half * apply("where", alone, 1, weight).astype(half.dtype)


def _rule(g: Node, out: Node) -> Node:
    n, inverse, real, norm = (out.attributes[k] for k in ("n", "inverse", "real", "norm"))
    g = _weighted(g, n, 0.5) if real and not inverse else g
    found = apply("_fft", g, n=n, inverse=not inverse, real=real, norm=ADJOINT_NORMS[norm])
    return _weighted(found, n, 2) if real and inverse else found


# NumPy's fft, ifft, rfft or irfft, of a signal of n points. x needs no padding or cutting.
Primitive(
    name="_fft",
    kind=Kind.LIBRARY,
    infer=_infer,
    rules={"x": mixing(_rule, lambda used, x: any_over(used, len(x.shape), [len(x.shape) - 1]))},
)
