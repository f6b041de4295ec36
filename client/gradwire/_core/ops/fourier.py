"""The discrete Fourier transform: its primitive, for the last axis, and its op, for any axis."""

import numpy as np

from ..attributes import BOOLEAN, INTEGER, Attribute, one_of
from ..dtypes import COMPLEX, FLOAT32, FLOAT64, FLOATS, NUMBERS, REALS
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import Node, apply
from ..masks import mixing, whole_along
from ..primitives.elementwise.complex import complex_op
from ..primitives.layout import along, part_of, permuted, positions
from ..record import Kind, Primitive
from ..shapes import check_dtype
from ..tensors import TensorSpec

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
    costly=True,
    infer=_infer,
    rules={"x": mixing(_rule, whole_along(-1))},
)


def _resized(x: Node, size: int) -> Node:
    """Cut, or padded with zeros, at the end of the last axis."""
    if size <= x.shape[-1]:
        return along(x, -1, 0, size)
    shape = (*x.shape[:-1], size)
    return apply("_pad", x, shape=shape, part=part_of(shape, [(-1, slice(x.shape[-1]))]))


@complex_op(
    "The discrete Fourier transform along one axis, or its inverse.",
    "out[k] = Σ x[j] exp(-2πi jk / n)",
    NUMBERS,
    {"x": [1.0, 2.0, 0.0, -1.0]},
    Attribute("n", INTEGER, None, "The signal's length. x is cut or padded to fit it."),
    Attribute("axis", INTEGER, -1, "The axis to transform."),
    Attribute("inverse", BOOLEAN, False, "Go from the spectrum to the signal."),
    Attribute("real", BOOLEAN, False, "The signal is real, and the spectrum has n // 2 + 1."),
    Attribute("norm", one_of(*ADJOINT_NORMS), "backward", "Which direction divides by n."),
)
def _fft(x: Node, n: int | None, axis: int, inverse: bool, real: bool, norm: str) -> Node:
    rank, from_reals, to_reals = len(x.shape), real and not inverse, real and inverse
    check_dtype("rfft" if from_reals else "fft", x.dtype, REALS if from_reals else NUMBERS)
    if not -rank <= axis < rank or x.shape[axis] == -1:
        detail = f"x has shape {brief(x.shape)}; expected an axis {axis} of known size"
        raise InvalidShapeError(detail, "axis")
    if n is None:
        n = 2 * (x.shape[axis] - 1) if to_reals else x.shape[axis]
    if n < 1:
        raise InvalidArgumentError(f"the signal would have {n} points; give an n of 1 or more", "n")
    double = x.dtype not in (*FLOATS[:-1], COMPLEX[0])
    x = x.astype(((FLOAT32, FLOAT64) if from_reals else COMPLEX)[double])
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    lines = _resized(permuted(x, order), n // 2 + 1 if to_reals else n)
    return permuted(apply("_fft", lines, n=n, inverse=inverse, real=real, norm=norm), order)
