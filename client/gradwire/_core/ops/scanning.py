"""The constructor of ops that accumulate along an axis."""

from typing import Any

from ..attributes import BOOLEAN, BY_SEQUENCE, DTYPE, INTEGER, Attribute
from ..dtypes import BOOL, COMPLEX, FLOAT32, FLOATS, INT32, INT64, DType
from ..errors import InvalidDTypeError
from ..graph import Node, apply
from ..masks import Mask, expanded
from ..record import Op
from ..tensors import TensorSpec
from .shapes import check_dtype, product, resolve_axis

_DTYPES = (*FLOATS, INT32, INT64, *COMPLEX)
_ATTRIBUTES = (
    Attribute("dim", INTEGER, None, "The axis to run along; by default x is flattened.", ("axis",)),
    Attribute("dtype", DTYPE, None, "Cast x to this dtype first."),
    Attribute(
        "exclusive", BOOLEAN, False, "Leave each element out of its own result.", keyword_only=True
    ),
    Attribute("reverse", BOOLEAN, False, "Run from the end.", keyword_only=True),
    BY_SEQUENCE,
)


def check_cast(source: DType, dtype: DType) -> None:
    if source in COMPLEX and dtype not in COMPLEX:
        detail = f"dtype is {dtype}, which would drop the imaginary part of x; use a complex dtype"
        raise InvalidDTypeError(detail, "dtype")


def cumulative(name: str, **record: Any) -> Op:
    def infer(x: TensorSpec, dim: int | None, dtype: DType | None, **_: Any) -> TensorSpec:
        if dtype is None or x.dtype == BOOL:
            check_dtype(name, dtype := x.dtype, _DTYPES)
        check_dtype(name, dtype, _DTYPES, "dtype")
        check_cast(x.dtype, dtype)
        if dim is None:
            return TensorSpec(dtype, (product(x.shape),), x.lod if len(x.shape) == 1 else ())
        resolve_axis(dim, len(x.shape), "dim")
        return TensorSpec(dtype, x.shape, x.lod)

    return Op(
        name=name,
        dtypes=_DTYPES,
        example={"x": [2.0, 3.0, 4.0], "dim": 0},
        attributes=_ATTRIBUTES,
        infer=infer,
        **record,
    )


def reached(used: Mask, shape: tuple[int, ...], **along: Any) -> Mask:
    """Whether any element so far is used, in a scan with cumsum's attributes."""
    if used is None and not along["exclusive"]:
        return None
    return apply("cumsum", expanded(used, shape).astype(FLOAT32), **along).astype(BOOL)


def mask_of_terms(used: Mask, out: Node) -> Mask:
    """From the mask of a scan's results, that of its x: whatever comes before a used result."""
    dim, exclusive, reverse = (out.attributes[k] for k in ("dim", "exclusive", "reverse"))
    found = reached(used, out.shape, dim=dim, exclusive=exclusive, reverse=not reverse)
    return found and found.reshape(out["x"].shape)
