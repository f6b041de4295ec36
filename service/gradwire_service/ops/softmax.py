from .attributes import INTEGER, Attribute
from .graph import Node, apply, full
from .record import Op
from .rules import REALS, floating


def _softmax(x: Node, axis: int) -> Node:
    x = x.astype(floating("softmax", x.spec))
    ones = full(apply("logsumexp", x, axis=(axis,)).spec, 1)
    return apply("logsumexp_grad", x, out_grad=ones, axis=(axis,))


Op(
    name="softmax",
    summary="Exponentials, normalised to sum to 1 along an axis.",
    formula="out = exp(x) / Σ exp(x)",
    dtypes=REALS,
    example={"x": [[1.0, 2.0], [3.0, 3.0]]},
    attributes=(Attribute("axis", INTEGER, -1, "The axis to normalise."),),
    expand=_softmax,
)
