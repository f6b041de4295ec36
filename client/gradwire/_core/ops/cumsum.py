from ..graph import Node, apply
from ..masks import Gradient
from ..record import backward
from .scanning import cumulative, mask_of_terms

CUMSUM = cumulative(
    "cumsum", summary="The running sum along an axis.", formula="out[i] = x[0] + … + x[i]"
)


@backward(CUMSUM)
def _rule(g: Gradient, out: Node) -> Gradient:
    turned = {**out.attributes, "reverse": not out.attributes["reverse"]}
    value = apply("cumsum", g.value, **turned).reshape(out["x"].shape)
    return Gradient(value, mask_of_terms(g.used, out))
