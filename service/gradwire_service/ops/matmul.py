from gradwire._core import FLOAT32, FLOAT64, FLOATS, InvalidShapeError, TensorSpec, brief

from ..backends import Backend, fill
from ..backends.array import Array
from .graph import Node, apply
from .record import Op, X, Y
from .rules import REALS, broadcast_shapes, check_dtype, check_operand, promote


def _turned(items: tuple[int, ...], turn: bool) -> tuple[int, ...]:
    return (*items[:-2], items[-1], items[-2]) if turn else items


def _infer(x: TensorSpec, y: TensorSpec, turn: tuple[bool, bool]) -> TensorSpec:
    a, b = _turned(x.shape, turn[0]), _turned(y.shape, turn[1])
    if -1 not in (a[-1], b[-2]):
        check_operand("a matrix product", b, (*b[:-2], a[-1], b[-1]))
    return TensorSpec(x.dtype, (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]))


def _kernel(backend: Backend, result: Array, x: Array, y: Array, turn: tuple[bool, bool]) -> None:
    if not x.size:
        fill(backend, result, 0)
        return
    a, b = (
        m.view(_turned(m.shape, t), _turned(m.strides, t))
        for m, t in zip((x, y), turn, strict=True)
    )
    backend.library.matmul(a, b, result)


def _by_x(g: Node, out: Node) -> Node:
    turn_x, turn_y = out.attributes["turn"]
    if turn_x:
        return apply("_matmul", out["y"], g, turn=(turn_y, True))
    return apply("_matmul", g, out["y"], turn=(False, not turn_y))


def _by_y(g: Node, out: Node) -> Node:
    turn_x, turn_y = out.attributes["turn"]
    if turn_y:
        return apply("_matmul", g, out["x"], turn=(True, turn_x))
    return apply("_matmul", out["x"], g, turn=(not turn_x, False))


# Matrices of one dtype that BLAS has, either of which may be read as its transpose.
Op(
    name="_matmul",
    inputs=(X, Y),
    infer=_infer,
    kernel=_kernel,
    rules={"x": _by_x, "y": _by_y},
    scratch=1,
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
    out = apply("_matmul", a.astype(working), b.astype(working), turn=(False, False)).astype(dtype)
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
