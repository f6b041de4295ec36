from ..attributes import INTEGER, Attribute
from ..errors import InvalidShapeError, brief
from ..graph import Node, apply
from ..record import Op, X, Y
from ..tensors import TensorSpec
from .elementwise import ANY_DTYPE
from .logic import promoted
from .masking import moving
from .shapes import resolve_axis


def along(x: Node, axis: int, start: int | None, end: int | None) -> Node:
    """x[start:end] on one axis."""
    return apply("slice", x, axes=(axis,), starts=(start,), ends=(end,))


def _infer(x: TensorSpec, y: TensorSpec, axis: int) -> TensorSpec:
    a, b = x.shape[axis], y.shape[axis]
    size = -1 if -1 in (a, b) else a + b
    return TensorSpec(x.dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _by_x(g: Node, out: Node) -> Node:
    return along(g, axis := out.attributes["axis"], None, out["x"].shape[axis])


def _by_y(g: Node, out: Node) -> Node:
    return along(g, axis := out.attributes["axis"], out["x"].shape[axis], None)


Op(name="_concat", inputs=(X, Y), infer=_infer, rules={"x": moving(_by_x), "y": moving(_by_y)})


def _concat(x: Node, y: Node, axis: int) -> Node:
    axis = resolve_axis(axis, len(x.shape), "axis")
    sizes = enumerate(zip(x.shape, y.shape, strict=False))
    differ = any(k != axis and a != b and -1 not in (a, b) for k, (a, b) in sizes)
    if differ or not x.shape or len(x.shape) != len(y.shape):
        shapes = f"shapes {brief(x.shape)} and {brief(y.shape)}"
        raise InvalidShapeError(f"{shapes} cannot be joined along axis {axis}", "y")
    return apply("_concat", *promoted(x, y), axis=axis)


Op(
    name="concat",
    group="shapes",
    summary="Two tensors, one after the other along an axis.",
    formula="out = [x, y]",
    dtypes=ANY_DTYPE,
    example={"x": [1.0, 2.0], "y": [3.0]},
    inputs=(X, Y),
    attributes=(Attribute("axis", INTEGER, 0, "The axis to join along."),),
    expand=_concat,
)
