from ..graph import Node, apply
from ..record import backward
from .scanning import cumulative

CUMSUM = cumulative(
    "cumsum", summary="The running sum along an axis.", formula="out[i] = x[0] + … + x[i]"
)


@backward(CUMSUM)
def _rule(g: Node, out: Node) -> Node:
    turned = {**out.attributes, "reverse": not out.attributes["reverse"]}
    return apply("cumsum", g, **turned).reshape(out["x"].shape)
