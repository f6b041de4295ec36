"""The discrete Fourier transform along one axis."""

from ..attributes import BOOLEAN, INTEGER, Attribute, one_of
from ..dtypes import COMPLEX, FLOAT32, FLOAT64, FLOATS, NUMBERS, REALS
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import Node, apply
from ..primitives.fourier import ADJOINT_NORMS
from ..primitives.layout import along, part_of, permuted
from ..record import Op
from ..shapes import check_dtype


def _resized(x: Node, size: int) -> Node:
    """Cut, or padded with zeros, at the end of the last axis."""
    if size <= x.shape[-1]:
        return along(x, -1, 0, size)
    shape = (*x.shape[:-1], size)
    return apply("_pad", x, shape=shape, part=part_of(shape, [(-1, slice(x.shape[-1]))]))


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


Op(
    name="fft",
    group="complex numbers",
    summary="The discrete Fourier transform along one axis, or its inverse.",
    formula="out[k] = Σ x[j] exp(-2πi jk / n)",
    dtypes=NUMBERS,
    example={"x": [1.0, 2.0, 0.0, -1.0]},
    attributes=(
        Attribute("n", INTEGER, None, "The signal's length. x is cut or padded to fit it."),
        Attribute("axis", INTEGER, -1, "The axis to transform."),
        Attribute("inverse", BOOLEAN, False, "Go from the spectrum to the signal."),
        Attribute("real", BOOLEAN, False, "The signal is real, and the spectrum has n // 2 + 1."),
        Attribute("norm", one_of(*ADJOINT_NORMS), "backward", "Which direction divides by n."),
    ),
    expand=_fft,
)
