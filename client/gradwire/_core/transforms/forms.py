"""The steps of a program that hold a body: loops, checkpoints, and a function's derivatives."""

from collections.abc import Callable
from typing import NamedTuple

from ..attributes import BOOLEAN, INTEGER, Attribute
from ..graph import Node
from .derivatives import checkpoint, jvp, vjp
from .scan import scan
from .while_loop import while_loop


class Form(NamedTuple):
    """A step of a program that holds bodies. `apply` takes its fields in this order."""

    apply: Callable[..., list[Node]]
    bodies: tuple[str, ...]
    inputs: tuple[str, ...]  # each is a list of tensors
    attributes: tuple[Attribute, ...] = ()


_LENGTH = Attribute("length", INTEGER, None, "The number of steps.")
_REVERSE = Attribute("reverse", BOOLEAN, False, "Whether to start from the last of xs.")
FORMS = {
    "scan": Form(scan, ("body",), ("init", "xs"), (_LENGTH, _REVERSE)),
    "while_loop": Form(while_loop, ("cond", "body"), ("init",)),
    "checkpoint": Form(checkpoint, ("body",), ("args",)),
    "vjp": Form(vjp, ("body",), ("primals", "out_grads")),
    "jvp": Form(jvp, ("body",), ("primals", "tangents")),
}
