"""The source of an op's methods, written from its record.

`methods.py` compiles it on import, and `make stubs` copies the signatures and docstrings to stubs.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .._core import FORWARD_OPS, GRADIENTS, REQUIRED, Attribute, Input, Op

# The JAX and PyTorch bridges have only these.
MAIN_OPS = tuple(op.name for op in FORWARD_OPS if op.group == "main")


class MethodSource(NamedTuple):
    name: str
    header: str  # the line that starts with `def`
    docstring: str
    body: str


def _tensor_parameter(tensor: Input) -> str:
    spec = " | TensorSpec" if tensor.shape_only or tensor.unless else ""
    return f"{tensor.name}: ArrayLike{spec}" + ("" if tensor.required else " | None = None")


def _attribute_parameter(attribute: Attribute) -> str:
    nullable = " | None" if attribute.default is None else ""
    default = "" if attribute.default is REQUIRED else f" = {attribute.default!r}"
    return f"{attribute.name}: {attribute.type.annotation}{nullable}{default}"


def _header(name: str, op: Op) -> str:
    """Tensors come first, the required ones leading. A gradient takes only keywords."""
    tensors = sorted(op.inputs, key=lambda each: (not each.required, bool(each.unless)))
    positional = [
        *map(_tensor_parameter, tensors),
        *(_attribute_parameter(each) for each in op.attributes if not each.keyword_only),
    ]
    keywords = [_attribute_parameter(each) for each in op.attributes if each.keyword_only]
    if op.derived_from:
        positional, keywords = [], positional + keywords
    parameters = ["self", *positional, *(["*", *keywords] if keywords else [])]
    if any(each.aliases for each in op.attributes):
        parameters.append("**aliases: Any")
    return f"def {name}({', '.join(parameters)}) -> {'R' if len(op.outputs) == 1 else 'Any'}:"


def _docstring(op: Op) -> str:
    if op.derived_from:
        notes = [f"Only the shape of {i.name} is sent." for i in op.inputs if i.shape_only]
        notes += [f"{i.name} is read if there is no {i.unless}." for i in op.inputs if i.unless]
        return " ".join([op.summary, f"{op.formula}.", *notes])
    lines = [f"{op.summary} {op.formula}", ""]
    for each in op.attributes:
        aliases = f" Also spelled {' or '.join(each.aliases)}." if each.aliases else ""
        lines.append(f"{each.name}: {each.description}{aliases}")
    example = ", ".join(f"{name}={value!r}" for name, value in op.example.items())
    return "\n".join([*lines, f"Example: {op.name}({example})"])


def _define(name: str, op: Op, docstring: str, in_place: bool = False) -> MethodSource:
    body = f"return self._apply(of_method({op.name!r}, locals(), {in_place}))"
    return MethodSource(name, _header(name, op), docstring, body)


def definitions() -> Iterator[MethodSource]:
    """The methods of every op: the op, its gradient and, if it has one, its in-place form."""
    for op in (each for each in FORWARD_OPS if each.has_methods):
        gradient = GRADIENTS[op]
        yield _define(op.name, op, _docstring(op))
        yield _define(gradient.name, gradient, _docstring(gradient))
        if op.in_place:
            docstring = (
                f"`{op.name}` in place. The result must have the shape and dtype of x, which is "
                "overwritten only once the whole reply is in."
            )
            yield _define(f"{op.name}_", op, docstring, in_place=True)
