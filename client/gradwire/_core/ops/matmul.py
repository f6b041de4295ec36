from ..dtypes import FLOAT32, FLOAT64, FLOATS
from ..errors import InvalidShapeError, brief
from ..graph import Node, apply
from ..record import Op, X, Y
from ..tensors import TensorSpec
from .shapes import REALS, broadcast_shapes, check_dtype, check_operand, promote


def _infer(x: TensorSpec, y: TensorSpec) -> TensorSpec:
    a, b = x.shape, y.shape
    if -1 not in (a[-1], b[-2]):
        check_operand("a matrix product", b, (*b[:-2], a[-1], b[-1]))
    return TensorSpec(x.dtype, (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]))


def _transposed(x: Node) -> Node:
    return apply("transpose", x, perm=(*range(len(x.shape) - 2), -1, -2))


# Matrices of one dtype that BLAS has.
Op(
    name="_matmul",
    inputs=(X, Y),
    contracts=True,
    infer=_infer,
    rules={
        "x": lambda g, out: apply("_matmul", g, _transposed(out["y"])),
        "y": lambda g, out: apply("_matmul", _transposed(out["x"]), g),
    },
)


def _matmul(x: Node, y: Node) -> Node:
    for field, each in (("x", x), ("y", y)):
        check_dtype("matmul", each.dtype, REALS, field)
        if not each.shape:
            raise InvalidShapeError(f"{field} is 0-d; use multiply for scalars", field)
    a = x.reshape((1, *x.shape)) if len(x.shape) == 1 else x
    b = y.reshape((*y.shape, 1)) if len(y.shape) == 1 else y
    if a.shape[-1] != b.shape[-2] and -1 not in (a.shape[-1], b.shape[-2]):
        shapes = f"x has shape {brief(x.shape)} and y {brief(y.shape)}"
        raise InvalidShapeError(f"{shapes}, so their inner sizes differ", "y")
    dtype = promote(x.spec, y.spec)
    dtype = dtype if dtype in FLOATS else FLOAT64
    working = FLOAT64 if dtype == FLOAT64 else FLOAT32
    out = apply("_matmul", a.astype(working), b.astype(working)).astype(dtype)
    *batch, rows, columns = out.shape
    return out.reshape((*batch, *[rows][: len(x.shape) - 1], *[columns][: len(y.shape) - 1]))


Op(
    name="matmul",
    summary="The matrix product, batched as in NumPy.",
    formula="out[…, i, j] = Σ x[…, i, k] y[…, k, j]",
    dtypes=REALS,
    example={"x": [[1.0, 2.0], [3.0, 4.0]], "y": [2.0, 0.5]},
    inputs=(X, Y),
    expand=_matmul,
)
