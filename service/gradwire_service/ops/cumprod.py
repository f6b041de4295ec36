import math
from typing import Any

from gradwire._dtypes import COMPLEX, FLOATS, INT32, INT64, DType
from gradwire._errors import InvalidDTypeError
from gradwire._tensors import TensorSpec

from ..backends import Backend, fill
from ..backends.array import Array
from ..formulas import scans
from .attributes import BOOLEAN, DTYPE, INTEGER, Attribute
from .gradients import CHECKED_OUT, gradient
from .record import Op, Sample, X
from .rules import check_dtype, product, resolve_axis

_DTYPES = (*FLOATS, INT32, INT64, *COMPLEX)
_NEAR_ONE = (0.98, 1.02)
_ATTRIBUTES = (
    Attribute("dim", INTEGER, None, "The axis to run along; by default x is flattened.", ("axis",)),
    Attribute("dtype", DTYPE, None, "Cast x to this dtype first."),
    Attribute("exclusive", BOOLEAN, False, "Leave each element out of its own result."),
    Attribute("reverse", BOOLEAN, False, "Run from the end."),
)


def _infer(x: TensorSpec, dim: int | None, dtype: DType | None, **_: Any) -> TensorSpec:
    if dtype is None:
        check_dtype("cumprod", dtype := x.dtype, _DTYPES)
    check_dtype("cumprod", dtype, _DTYPES, "dtype")
    if x.dtype in COMPLEX and dtype not in COMPLEX:
        detail = f"dtype is {dtype}, which would drop the imaginary part of x; use a complex dtype"
        raise InvalidDTypeError(detail, "dtype")
    if dim is None:
        return TensorSpec(dtype, (product(x.shape),), x.lod if len(x.shape) == 1 else ())
    resolve_axis(dim, len(x.shape), "dim")
    return TensorSpec(dtype, x.shape, x.lod)


def _lines(arrays: list[Array], dim: int | None, reverse: bool) -> list[Array]:
    """Views as (outer, n, inner), in the direction of the scan. The first array has x's shape."""
    shape = (arrays[0].size,) if dim is None else arrays[0].shape or (1,)
    axis = (dim or 0) % len(shape)
    lines = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    return [
        each.reshape(lines).slice(1, slice(None, None, -1 if reverse else 1)) for each in arrays
    ]


def _kernel(
    backend: Backend,
    result: Array,
    x: Array,
    dim: int | None,
    exclusive: bool,
    reverse: bool,
    **_: Any,
) -> None:
    x, result = _lines([x, result], dim, reverse)
    backend.scan(scans.cumprod, [x], result, exclusive=exclusive)


CUMPROD = Op(
    name="cumprod",
    summary="The running product along an axis.",
    formula="out[i] = x[0] x[1] … x[i]",
    dtypes=_DTYPES,
    attributes=_ATTRIBUTES,
    infer=_infer,
    kernel=_kernel,
    in_place=True,
    example={"x": [2.0, 3.0, 4.0], "dim": 0},
    samples=(
        Sample((20, 300), {"dim": 1}, _NEAR_ONE),
        Sample((40, 300), {"dim": 0, "exclusive": True, "reverse": True}, _NEAR_ONE),
        Sample((20000,), {}, _NEAR_ONE),
    ),
)


def _grad(
    backend: Backend,
    result: Array,
    x: Array,
    out_grad: Array,
    dim: int | None,
    exclusive: bool,
    reverse: bool,
    **_: Any,
) -> None:
    x, out_grad, result = _lines([x, out_grad, result], dim, reverse)
    if exclusive:  # out[1:] is the plain product of x[:-1], and nothing depends on x[-1]
        fill(backend, result.slice(1, slice(-1, None)), 0)
        x, result = x.slice(1, slice(-1)), result.slice(1, slice(-1))
        out_grad = out_grad.slice(1, slice(1, None))
    if result.size:
        backend.scan_both_ways(scans.cumprod_grad, [x, out_grad], result)


CUMPROD_GRAD = gradient(
    CUMPROD,
    formula="x_grad[i] = Σ over j ≥ i of out_grad[j] conj(∂out[j] / ∂x[i])",
    reads=(X, CHECKED_OUT),
    kernel=_grad,
    scratch=1 / 3,
    out_grad=[1.0, 1.0, 1.0],
)
