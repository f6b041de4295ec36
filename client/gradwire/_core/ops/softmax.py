from typing import Any

from ..attributes import BY_SEQUENCE, INTEGER, Attribute
from ..graph import Node
from ..primitives.softmax import softmax
from ..record import Op
from ..shapes import REALS, floating
from .reducing import reduced_axes


def _softmax(x: Node, axis: int, **_: Any) -> Node:
    x = x.astype(floating("softmax", x.spec))
    return softmax(x, reduced_axes(len(x.shape), (axis,), reduce_all=False))


Op(
    name="softmax",
    summary="Exponentials, normalised to sum to 1 along an axis.",
    formula="out = exp(x) / Σ exp(x)",
    dtypes=REALS,
    example={"x": [[1.0, 2.0], [3.0, 3.0]]},
    attributes=(Attribute("axis", INTEGER, -1, "The axis to normalise."), BY_SEQUENCE),
    expand=_softmax,
)
