"""The record of an op, from which its routes, validation, catalogue entry and OpenAPI derive."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gradwire._dtypes import DType
from gradwire._tensors import TensorSpec

from .attributes import Attribute


@dataclass(frozen=True)
class Input:
    name: str
    description: str
    aliases: tuple[str, ...] = ()
    required: bool = True
    shape_only: bool = False
    unless: str | None = None  # its data is not read when this other input is given
    # The dtype of a bare list, from the earlier inputs and the attributes; float64 by default.
    bare: Callable[..., DType] | None = None

    def reads_data(self, given: Collection[str]) -> bool:
        return not self.shape_only and self.unless not in given


X = Input("x", "The input.", ("X",))


class Sample(NamedTuple):
    """A shape of x, with attributes, and the range that its values are drawn from."""

    shape: tuple[int, ...]
    attributes: Mapping[str, Any] = {}
    values: tuple[float, float] = (-1, 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Op:
    name: str
    summary: str
    formula: str
    dtypes: tuple[DType, ...]
    # Takes the inputs' specs and the attributes by name. Raises if they do not fit together.
    infer: Callable[..., TensorSpec]
    # Takes a backend and the result, then the inputs and attributes by name. The result is not
    # empty. An input is an Array if its data is read, and a TensorSpec if not.
    kernel: Callable[..., None]
    example: Mapping[str, Any]
    aliases: tuple[str, ...] = ()
    inputs: tuple[Input, ...] = (X,)
    attributes: tuple[Attribute, ...] = ()
    output: str = "out"
    in_place: bool = False  # the kernel may be given x as its result
    scratch: float = 0.0  # the most working memory, as a fraction of the tensors in and out
    # Small calls that between them use each of the op's kernels.
    samples: tuple[Sample, ...] = field(default=(Sample((5000,)),))
    gradient_of: "Op | None" = None

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Each name that a field may go by, and the field."""
        fields: list[Input | Attribute] = [*self.inputs, *self.attributes]
        return {name: each.name for each in fields for name in (each.name, *each.aliases)}
