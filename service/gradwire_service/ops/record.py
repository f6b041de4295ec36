"""The record of an op, from which its routes, validation, catalogue entry and OpenAPI derive."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gradwire._core import DType, TensorSpec

from .attributes import Attribute

# Every op, by name. Making a record enters it here.
REGISTRY: dict[str, "Op"] = {}


@dataclass(frozen=True)
class Input:
    name: str
    description: str
    aliases: tuple[str, ...] = ()
    required: bool = True
    shape_only: bool = False
    unless: str | None = None  # its data is not read when this other input is given
    # The dtype of a bare list, from the earlier inputs' specs and the attributes; else float64.
    bare: Callable[..., DType] | None = None

    def reads_data(self, given: Collection[str]) -> bool:
        return not self.shape_only and self.unless not in given


X = Input("x", "The input.", ("X",))
Y = Input("y", "The second input.", ("Y",))


class Sample(NamedTuple):
    """A shape of x and y, with attributes, and the range that their values are drawn from."""

    shape: tuple[int, ...]
    attributes: Mapping[str, Any] = {}
    values: tuple[float, float] = (-1, 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Op:
    """An op has either `infer` and a kernel of its own, or `expand`, which writes it in others.

    One without a summary is private: other ops use it, but callers cannot.
    """

    name: str
    summary: str = ""
    formula: str = ""
    dtypes: tuple[DType, ...] = ()
    example: Mapping[str, Any] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()
    inputs: tuple[Input, ...] = (X,)
    attributes: tuple[Attribute, ...] = ()
    outputs: tuple[str, ...] = ("out",)

    # Takes the inputs' specs and the attributes by name. Raises if they do not fit together.
    infer: Callable[..., TensorSpec] | None = None
    # Takes a backend and the result, then the inputs and attributes by name. The result is not
    # empty. An input is an Array if its data is read, and a TensorSpec if not. Without a kernel,
    # the result is x's own memory.
    kernel: Callable[..., None] | None = None
    # Takes the inputs' nodes and the attributes by name, and gives a node, or one for each output.
    expand: Callable[..., Any] | None = None
    # For each input that has a gradient: (out_grad, the op's own node) -> that gradient, before it
    # is summed over broadcast axes and cast. See graph.backward.
    rules: dict[str, Callable[..., Any]] = field(default_factory=dict)

    in_place: bool = False  # the SDK has an in-place form
    overwrites: bool = False  # the kernel may be given an input of the result's size as its result
    scratch: float = 0.0  # the most working memory, as a fraction of the tensors in and out
    # Small calls that between them use each of the op's kernels. They are compiled at start-up.
    samples: tuple[Sample, ...] = ()
    derived_from: "Op | None" = None  # for a gradient or a jvp

    def __post_init__(self) -> None:
        REGISTRY[self.name] = self

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Each name that a field may go by, and the field."""
        fields: list[Input | Attribute] = [*self.inputs, *self.attributes]
        return {name: each.name for each in fields for name in (each.name, *each.aliases)}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {each.name: each.default for each in self.attributes}

    @cached_property
    def reads_everything(self) -> bool:
        return not any(each.shape_only or each.unless for each in self.inputs)
