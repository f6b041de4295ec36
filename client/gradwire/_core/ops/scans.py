"""cumsum, and the constructor that it shares with cumprod."""

from typing import Any

from ..attributes import BOOLEAN, BY_SEQUENCE, DTYPE, INTEGER, Attribute
from ..dtypes import BOOL, COMPLEX, FLOATS, INT32, INT64, DType
from ..errors import InvalidDTypeError
from ..graph import Node, apply
from ..record import Op
from ..shapes import check_dtype, product, resolve_axis
from ..tensors import TensorSpec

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


def as_lines(
    x: Node, dim: int | None, exclusive: bool, reverse: bool, **_: Any
) -> tuple[Node, dict[str, Any]]:
    """x with an axis to run along, and the primitive's attributes."""
    x = x.reshape((product(x.shape),)) if dim is None or not x.shape else x
    axis = resolve_axis(dim or 0, len(x.shape), "dim")
    return x, {"axis": axis, "exclusive": exclusive, "reverse": reverse}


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

    def expand(x: Node, dtype: DType | None, **attributes: Any) -> Node:
        x, way = as_lines(x, **attributes)
        return apply(f"_{name}", x, dtype=x.dtype if dtype is None else dtype, **way)

    return Op(
        name=name,
        dtypes=_DTYPES,
        example={"x": [2.0, 3.0, 4.0], "dim": 0},
        attributes=_ATTRIBUTES,
        infer=infer,
        expand=expand,
        **record,
    )


cumulative("cumsum", summary="The running sum along an axis.", formula="out[i] = x[0] + … + x[i]")
