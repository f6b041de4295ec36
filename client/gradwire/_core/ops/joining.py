from ..attributes import INTEGER, Attribute
from ..dtypes import ANY_DTYPE
from ..errors import InvalidShapeError, brief
from ..graph import Node
from ..primitives.elementwise.logic import promoted
from ..primitives.joins import concatenate
from ..record import Op, X, Y
from ..shapes import resolve_axis


def _concat(x: Node, y: Node, axis: int) -> Node:
    axis = resolve_axis(axis, len(x.shape), "axis")
    sizes = enumerate(zip(x.shape, y.shape, strict=False))
    differ = any(k != axis and a != b and -1 not in (a, b) for k, (a, b) in sizes)
    if differ or not x.shape or len(x.shape) != len(y.shape):
        shapes = f"shapes {brief(x.shape)} and {brief(y.shape)}"
        raise InvalidShapeError(f"{shapes} cannot be joined along axis {axis}", "y")
    return concatenate(promoted(x, y), axis)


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
