"""The record of an op, which the client and the server both read.

Its routes, validation, catalogue entry, OpenAPI and SDK methods all derive from it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, Self, TypeVar

from .attributes import Attribute
from .dtypes import DType

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# The catalogue's order. A server's operator may add ops of their own.
GROUPS = (
    "main",
    "own",
    "companions",
    "elementwise",
    "special functions",
    "logic",
    "complex numbers",
    "shapes",
    "sorting and searching",
    "segments",
    "linear algebra",
    "random numbers",
)

# Every op, by name. Making a record enters it here.
REGISTRY: dict[str, "Op"] = {}


@dataclass(frozen=True)
class Input:
    name: str
    description: str
    aliases: tuple[str, ...] = ()
    required: bool = True
    checked: bool = False  # whether its values may be refused while the op runs
    shape_only: bool = False
    unless: str | None = None  # its data is not read when this other input is given
    # The dtype of a plain list, from the earlier inputs' specs and the attributes; else float64.
    list_dtype: Callable[..., DType] | None = None

    def reads_data(self, given: Collection[str]) -> bool:
        return not self.shape_only and self.unless not in given


X = Input("x", "The input.", ("X",))
Y = Input("y", "The second input.", ("Y",))


class Role(Enum):
    """What an input is for, where a node may have any number of them, as a loop does."""

    CARRY = "carry"  # that a loop hands from step to step; also any argument of a function
    SLICE = "slice"  # of which each step of a scan gets one row
    CAPTURED = "captured"  # that a body reads from outside
    OUT_GRAD = "out_grad"
    RESULT = "result"  # of a function, as its custom backward rule reads it
    RESIDUAL = "residual"  # that such a rule reads from outside
    PIECE = "piece"  # of a concatenation
    INDEX = "index"  # of a gather or a scatter

    def slots(self, values: Iterable[T]) -> dict[str, T]:
        """The values, by the names of this role's first slots."""
        return {Slot(self, position): value for position, value in enumerate(values)}

    def holds(self, name: str) -> bool:
        return isinstance(name, Slot) and name.role is self

    def among(self, named: Mapping[str, T]) -> dict[str, T]:
        """The entries that have this role."""
        return {name: value for name, value in named.items() if self.holds(name)}


class Slot(str):
    """The name of an input that has a role."""

    role: Role

    def __new__(cls, role: Role, position: int) -> Self:
        slot = super().__new__(cls, f"{role.value}{position}")
        slot.role = role
        return slot


@dataclass(frozen=True, kw_only=True, eq=False)
class Op:
    """What a caller can name. Unless it is a `Primitive`, `expand` writes it in primitives.

    An op without a summary is private: it has no route, and is not in the catalogue.
    """

    name: str
    group: str = "companions"
    summary: str = ""
    formula: str = ""
    dtypes: tuple[DType, ...] = ()
    example: Mapping[str, Any] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()
    inputs: tuple[Input, ...] = (X,)
    attributes: tuple[Attribute, ...] = ()
    outputs: tuple[str, ...] = ("out",)
    in_place: bool = False  # whether the SDK has an in-place form
    derived_from: "Op | None" = None  # for a gradient or a jvp

    # The shape rule. It takes the inputs' specs and the attributes by name, and gives the result's
    # spec, or a tuple of them. It raises if they do not fit together. Without one, the specs are
    # those of what `expand` gives.
    infer: Callable[..., Any] | None = None
    # Takes the inputs' nodes and the attributes by name, and gives a node, or one for each output.
    expand: Callable[..., Any] | None = None
    # By the name of a boolean attribute, the op that takes this one's place if that is true.
    variants: dict[str, "Op"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        REGISTRY[self.name] = self

    @property
    def has_methods(self) -> bool:
        """In the SDK. `array_api` and `Client.call` reach the others."""
        return (self.derived_from or self).group in ("main", "companions")

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Each name that a field may go by, and the field."""
        fields: list[Input | Attribute] = [*self.inputs, *self.attributes]
        return {name: each.name for each in fields for name in (each.name, *each.aliases)}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {each.name: each.default for each in self.attributes}


def _expanding(fields: Sequence[Input | Attribute], prefix: str, **record: Any) -> Callable[[F], F]:
    record["inputs"] = tuple(each for each in fields if isinstance(each, Input))
    record["attributes"] = tuple(each for each in fields if isinstance(each, Attribute))

    def enter(expand: F) -> F:
        Op(expand=expand, **{"name": prefix + expand.__name__.lstrip("_"), **record})
        return expand

    return enter


def public_op(
    summary: str,
    formula: str,
    dtypes: tuple[DType, ...],
    example: Mapping[str, Any],
    *fields: Input | Attribute,
    **record: Any,
) -> Callable[[F], F]:
    """Make an op of the function that expands it, which also gives its name, less an underscore.

    `fields` are its inputs, which may be left out if they are only x, and then its attributes.
    """
    fields = fields if fields and isinstance(fields[0], Input) else (X, *fields)
    described = {"summary": summary, "formula": formula, "dtypes": dtypes, "example": example}
    return _expanding(fields, "", **described, **record)


def array_step(*fields: Input | Attribute) -> Callable[[F], F]:
    """Make a private op that the SDK records for an array, such as xp.roll of a function `_roll`.

    It is a step of /v1/run and nothing else. No operator's op can have a name with a dot.
    """
    return _expanding(fields, "xp.")


class Kind(Enum):
    """How a primitive's results depend on its inputs. A pass has a rule for each kind."""

    SOURCE = auto()  # it has no inputs
    IDENTITY = auto()  # x itself, with another gradient, name or time to be computed
    LAYOUT = auto()  # x's elements, some of them or all, rearranged, repeated or converted
    JOIN = auto()  # its inputs' elements, each at a fixed place in the result
    ELEMENTWISE = auto()  # one formula at each position of inputs that broadcast
    REDUCTION = auto()  # over `axes`, which stay with size 1
    SCAN = auto()  # along `axis`
    GATHER = auto()  # reads at indices
    SCATTER = auto()  # writes at indices
    PRODUCT = auto()  # of the matrices in the last two axes
    LIBRARY = auto()  # a routine of NumPy's or CuPy's
    CONTROL = auto()  # it holds a graph as its `body`
    RESULT = auto()  # one of the results of a node that has several


@dataclass(frozen=True, kw_only=True, eq=False)
class Primitive(Op):
    """An op that graphs hold, and that the server lowers. Its axes count from the front."""

    kind: Kind
    infer: Callable[..., Any]
    costly: bool = False  # whether a loop should save a small result rather than compute it again
    free: bool = False  # whether it takes no computing, so that a loop need not hoist it
    # The backward rule of each input that has a gradient; see `Rule` in masks.py.
    rules: dict[str, Callable[..., Any]] = field(default_factory=dict)
    # In place of `rules`, for any number of inputs or results: (the node, its results' gradients by
    # their index, the names of some inputs, whether to keep masks) -> a gradient for each of those.
    pullback: Callable[..., Any] | None = None

    @cached_property
    def reads_everything(self) -> bool:
        return not any(each.shape_only for each in self.inputs)


def backward(op: Primitive, name: str = "x") -> Callable[[F], F]:
    """Enter a function as the backward rule of the input `name`.

    A rule is written in other ops, and is linear in its gradient. Higher derivatives and forward
    mode follow from that.
    """

    def enter(rule: F) -> F:
        op.rules[name] = rule
        return rule

    return enter


_identity = partial(Primitive, kind=Kind.IDENTITY, infer=lambda x, **_: x)


def transparent(name: str, **record: Any) -> Primitive:
    """A private op that gives x itself, and passes its gradient back unchanged."""
    return _identity(name=name, rules={"x": lambda g, _: g}, **record)


def custom_gradient(name: str, *inputs: str) -> Primitive:
    """A private op that gives x itself, but is differentiated by `inputs`, from which x was made.

    Use it where the rules of the ops that made x would lose accuracy.
    """
    return _identity(name=name, inputs=(X, *(Input(each, "") for each in inputs)), free=True)
