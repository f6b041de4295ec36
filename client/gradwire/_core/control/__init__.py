"""Ops that hold a body: loops, checkpoints, and the derivatives of a whole function."""

from collections.abc import Callable
from typing import NamedTuple

from ..attributes import BOOLEAN, INTEGER, Attribute
from ..graph import Node
from .bodies import Function, check_carries
from .derivatives import CHECKPOINT, checkpoint, jvp, vjp
from .scans import scan, scan_length
from .while_loops import NO_REVERSE_MODE, WHILE, WHILE_TRANSPOSED, check_condition, while_loop

__all__ = [
    "CHECKPOINT",
    "FORMS",
    "NO_REVERSE_MODE",
    "WHILE",
    "WHILE_TRANSPOSED",
    "Function",
    "check_carries",
    "check_condition",
    "jvp",
    "scan_length",
    "vjp",
]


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
