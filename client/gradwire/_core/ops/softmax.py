from ..attributes import BY_SEQUENCE, INTEGER, Attribute
from ..record import Op
from .shapes import REALS, floating
from .softmax_jacobian import softmax

Op(
    name="softmax",
    summary="Exponentials, normalised to sum to 1 along an axis.",
    formula="out = exp(x) / Σ exp(x)",
    dtypes=REALS,
    example={"x": [[1.0, 2.0], [3.0, 3.0]]},
    attributes=(Attribute("axis", INTEGER, -1, "The axis to normalise."), BY_SEQUENCE),
    expand=lambda x, axis, **_: softmax(x.astype(floating("softmax", x.spec)), axis=(axis,)),
)
