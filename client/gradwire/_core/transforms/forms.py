"""The steps of a program that hold a body: loops, branches, and transforms of a function."""

from collections.abc import Callable
from typing import NamedTuple

from ..attributes import BOOLEAN, INTEGER, INTEGER_LIST, Attribute
from ..graph import Node
from .cond import cond
from .custom import custom_vjp
from .derivatives import checkpoint, jvp, vjp
from .jacobian import hessian, jacobian
from .scan import scan
from .vmap import vmap
from .while_loop import while_loop


class Form(NamedTuple):
    """A step of a program that holds bodies. `apply` takes its fields in this order."""

    apply: Callable[..., list[Node]]
    bodies: tuple[str, ...]
    inputs: tuple[str, ...]  # each is a list of tensors
    attributes: tuple[Attribute, ...] = ()


_LENGTH = Attribute("length", INTEGER, None, "The number of steps.")
_REVERSE = Attribute("reverse", BOOLEAN, False, "Whether to start from the last of xs.")
_IN_AXES = Attribute(
    "in_axes", INTEGER_LIST, (0,), "The axis to map, of each of args or of them all."
)
_OUT_AXES = Attribute("out_axes", INTEGER_LIST, (0,), "Where that axis goes in the results.")
_AUX = Attribute("aux", INTEGER, 0, "How many of the last outputs are not differentiated.")
FORMS = {
    "scan": Form(scan, ("body",), ("init", "xs"), (_LENGTH, _REVERSE)),
    "while_loop": Form(while_loop, ("cond", "body"), ("init",)),
    "cond": Form(cond, ("if_true", "if_false"), ("pred", "args")),
    "vmap": Form(vmap, ("body",), ("args",), (_IN_AXES, _OUT_AXES)),
    "checkpoint": Form(checkpoint, ("body",), ("args",)),
    "vjp": Form(vjp, ("body",), ("primals", "out_grads")),
    "jvp": Form(jvp, ("body",), ("primals", "tangents")),
    "jacobian": Form(jacobian, ("body",), ("primals",), (_AUX,)),
    "hessian": Form(hessian, ("body",), ("primals",)),
    "custom_vjp": Form(custom_vjp, ("body", "backward"), ("args",)),
}
