"""Graphs of primitives. Applying an op infers its result's shape, and computes nothing.

A graph holds no tensor data. Nodes are immutable and interned, so equal expressions are one node.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import struct
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .dtypes import FLOAT64, INT64, DType, name_of
from .errors import InvalidShapeError, brief
from .lists import MAX_RANK
from .naming import ORIGINS
from .record import REGISTRY, Kind, Op, Primitive, Role, transparent
from .signs import is_positive
from .tensors import TensorSpec

Operand: TypeAlias = "Node | float"
T = TypeVar("T", bound=Hashable)

_interned: dict[bytes, weakref.ref[Node]] = {}  # by digest
_levels = itertools.count(1)
# If set, it is called for each node that is built, and may raise to stop a graph from growing.
ON_NODE: ContextVar[Callable[[], None] | None] = ContextVar("gradwire.on_node", default=None)
_built: ContextVar[set[Node] | None] = ContextVar("gradwire.built", default=None)


@dataclass(frozen=True)
class WeakScalar(TensorSpec):
    """A number with no stated dtype. It is float64, but never widens a float tensor."""


WEAK_SCALAR = WeakScalar(FLOAT64, ())


def digest_of(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def fingerprint(value: Any) -> str:
    """A text that only equal specs or attributes share. Unlike ==, it tells 0 from -0.0."""
    if isinstance(value, TensorSpec):
        return f"{type(value).__name__} {name_of(value.dtype)}{value.shape}{value.lod}"
    if isinstance(value, dict):
        return f"{{{','.join([f'{name}:{fingerprint(item)}' for name, item in value.items()])}}}"
    return name_of(value) if isinstance(value, np.dtype) else repr(value)


def _operator(op: str, *, swap: bool = False) -> Callable[[Node, Operand], Node]:
    return lambda a, b: apply(op, b, a) if swap else apply(op, a, b)


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class Node:
    """A primitive with its inputs and attributes. Only `build` and `with_inputs` make one."""

    op: Primitive
    inputs: Mapping[str, Node]
    attributes: Mapping[str, Any]
    specs: tuple[TensorSpec, ...]  # one for each result
    digest: bytes  # a hash of the whole expression
    level: int  # that of the newest placeholder that it is made from, or 0
    positive: bool  # see signs.py
    _head: bytes  # the op and its attributes, as they go into the digest

    @property
    def spec(self) -> TensorSpec:
        return self.specs[0]

    @property
    def dtype(self) -> DType:
        return self.specs[0].dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.specs[0].shape

    @property
    def results(self) -> tuple[Node, ...]:
        """A node for each result. A node with only one stands for that result itself."""
        if len(self.specs) == 1:
            return (self,)
        return tuple(apply("_result", self, index=k, spec=s) for k, s in enumerate(self.specs))

    @property
    def read(self) -> Mapping[str, Node]:
        """The inputs whose data is read."""
        if self.op.reads_everything:
            return self.inputs
        return {each.name: self[each.name] for each in self.op.inputs if not each.shape_only}

    @property
    def checked(self) -> list[Node]:
        """The inputs whose values may be refused while it runs."""
        named = (self[each.name] for each in self.op.inputs if each.checked)
        return [*named, *Role.INDEX.among(self.inputs).values()]

    def __getitem__(self, name: str) -> Node:
        return self.inputs[name]

    def with_inputs(self, inputs: Mapping[str, Node]) -> Node:
        """The same op on other inputs, which must have the same specs."""
        if inputs == self.inputs:
            return self
        return _intern(self.op, inputs, self.attributes, self._head, like=self)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __pow__ = _operator("pow")

    def __neg__(self) -> Node:
        return apply("negative", self)

    def reshape(self, shape: tuple[int, ...]) -> Node:
        return self if shape == self.shape else self.described(TensorSpec(self.dtype, shape))

    def astype(self, dtype: DType) -> Node:
        """A complex value gives its real part."""
        return self if dtype == self.dtype else self.broadcast(self.shape, dtype)

    def broadcast(self, shape: tuple[int, ...], dtype: DType) -> Node:
        return apply("_convert", self, shape=shape, dtype=dtype)

    def described(self, spec: TensorSpec) -> Node:
        """The same elements, with another shape or LoD."""
        return self if spec == self.spec else apply("_view", self, spec=spec)


def has_unknown_sizes(nodes: Iterable[Node]) -> bool:
    return any(-1 in node.shape for node in nodes)


def _inferred(
    infer: Callable[..., Any], inputs: Mapping[str, Node], attributes: Mapping[str, Any]
) -> tuple[TensorSpec, ...]:
    """Kernels trust their shapes, so every result's is checked here, whichever rule inferred it."""
    found = infer(**{name: each.spec for name, each in inputs.items()}, **attributes)
    specs = found if type(found) is tuple else (found,)
    for shape in (spec.shape for spec in specs if inputs):
        if (rank := len(shape)) > MAX_RANK:
            raise InvalidShapeError(f"the result would have rank {rank}; the most is {MAX_RANK}")
        # Only the shape route, which runs nothing, has parameters of unknown size.
        least = min(shape, default=0)
        if least < -1 or (least < 0 and not has_unknown_sizes(inputs.values())):
            raise InvalidShapeError(f"the result cannot have shape {brief(shape)}")
    return specs


def _intern(
    op: Primitive,
    inputs: Mapping[str, Node],
    attributes: Mapping[str, Any],
    head: bytes,
    like: Node | None = None,
) -> Node:
    if on_node := ON_NODE.get():
        on_node()
    operands = [name.encode() + inputs[name].digest for name in sorted(inputs)]
    digest = digest_of(b"\0".join([head, *operands]))
    known = _interned.get(digest)
    if (node := known() if known else None) is None:
        specs = like.specs if like else _inferred(op.infer, inputs, attributes)
        level = max([each.level for each in inputs.values()], default=attributes.get("level", 0))
        positive = is_positive(op, inputs, attributes)
        new = Node(op, inputs, attributes, specs, digest, level, positive, head)
        # The callback is built in, since a Ctrl-C is lost if it lands in Python that a GC runs.
        forget = partial(_interned.pop, digest)
        # Passes tell nodes apart by identity, so one that another thread has just made is taken.
        # The reference to `new` is then dropped at once, and its callback with it.
        if (node := _interned.setdefault(digest, weakref.ref(new, forget))()) is None:
            node, _interned[digest] = new, weakref.ref(new, forget)  # the entry had died
    if (built := _built.get()) is not None:
        built.add(node)
    if origins := ORIGINS.get():
        origins.note(digest, like.digest if like else b"")
    return node


@contextmanager
def recording() -> Iterator[set[Node]]:
    """Gives a set that receives every node that is built meanwhile, new or not."""
    outer, built = _built.get(), set[Node]()
    token = _built.set(built)
    try:
        yield built
    finally:
        _built.reset(token)
    if outer is not None:
        outer |= built


def build(op: Primitive, inputs: Mapping[str, Node], attributes: dict[str, Any]) -> Node:
    return _intern(op, inputs, attributes, (op.name + fingerprint(attributes)).encode())


def expand(op: Op, inputs: Mapping[str, Node], attributes: dict[str, Any]) -> tuple[Node, ...]:
    """The results of any op, written in primitives."""
    for name, variant in op.variants.items():
        op = variant if attributes.get(name) else op
    if isinstance(op, Primitive):
        return build(op, inputs, attributes).results
    assert op.expand
    if op.infer is None:
        found = op.expand(**inputs, **attributes)
        return (found,) if isinstance(found, Node) else tuple(found)
    (spec,) = _inferred(op.infer, inputs, attributes)
    if has_unknown_sizes(inputs.values()):  # so only the spec is asked for
        return (parameter("unknown", spec),)
    return (op.expand(**inputs, **attributes).described(spec),)


def apply(name: str, /, *operands: Operand, **fields: Any) -> Node:
    """An op's first result. Among `fields`, the nodes are inputs."""
    op = REGISTRY[name]
    inputs = {
        each.name: operand if isinstance(operand, Node) else constant(operand)
        for each, operand in zip(op.inputs, operands, strict=False)
    }
    attributes = dict(op.defaults)
    for field, value in fields.items():
        (inputs if isinstance(value, Node) else attributes)[field] = value
    return expand(op, inputs, attributes)[0]


def _infer_view(x: TensorSpec, spec: TensorSpec) -> TensorSpec:
    same_size = math.prod(x.shape) == math.prod(spec.shape) or -1 in x.shape
    if not same_size or x.dtype != spec.dtype:
        raise InvalidShapeError(f"the result cannot be {spec.dtype} of shape {brief(spec.shape)}")
    return spec


PARAMETER = Primitive(name="_parameter", kind=Kind.SOURCE, inputs=(), infer=lambda spec, **_: spec)
CONSTANT = Primitive(
    name="_constant", kind=Kind.SOURCE, inputs=(), free=True, infer=lambda spec, data: spec
)
RESULT = Primitive(name="_result", kind=Kind.RESULT, infer=lambda x, index, spec: spec)
VIEW = Primitive(name="_view", kind=Kind.LAYOUT, infer=_infer_view)  # see primitives/layout.py
transparent("_alias")
# x, with the `text` by which an error about its values is to call the step that reads it.
LABEL = transparent("_label", free=True)


def parameter(name: str, spec: TensorSpec, positive: bool = False) -> Node:
    return build(PARAMETER, {}, {"name": name, "spec": spec, "positive": positive})


def next_level() -> int:
    """A number above the level of every node so far."""
    return next(_levels)


def placeholder(spec: TensorSpec, positive: bool = False) -> Node:
    """A parameter that is unlike any other, to stand for a value that comes later."""
    return build(PARAMETER, {}, {"level": next_level(), "spec": spec, "positive": positive})


def constant(number: float) -> Node:
    return build(CONSTANT, {}, {"spec": WEAK_SCALAR, "data": struct.pack("d", number)})


def scalar(number: complex, dtype: DType) -> Node:
    """A constant that is written in its own dtype, so it need not be a float64."""
    data = np.array(number, dtype).tobytes()
    return build(CONSTANT, {}, {"spec": TensorSpec(dtype, ()), "data": data})


def integer(number: int, dtype: DType = INT64) -> Node:
    """It is exact up to 2^53."""
    return constant(number).astype(dtype)


def number_of(x: Node) -> complex | None:
    """The number, if x is a constant that was at most cast, broadcast and reshaped."""
    while x.op.name in ("_convert", "_view"):
        x = x["x"]
    return np.frombuffer(x.attributes["data"], x.dtype).item() if x.op is CONSTANT else None


def label_of(x: Node) -> str | None:
    """What an error about x's values is to call the step that reads it, if that has a name."""
    while x.op.kind is Kind.LAYOUT or x.op.name == "_where":  # as vmap puts between
        x = x["x"]
    return x.attributes["text"] if x.op is LABEL else None


def full(like: Node, number: float) -> Node:
    """A tensor of one number. Where a size is unknown nothing will be computed, so `like` does."""
    return like if -1 in like.shape else constant(number).broadcast(like.shape, like.dtype)


def alias(x: Node, name: str) -> Node:
    """x as a node of its own, which has a gradient apart from that of any equal expression."""
    return apply("_alias", x, name=name)


def postorder(
    roots: Iterable[T], children: Callable[[T], Iterable[T]], known: Container[T] = ()
) -> list[T]:
    """The roots and all that they lead to, each after its children, but for what is `known`."""
    seen: set[T] = set()
    order: list[T] = []
    path: list[tuple[Any, Iterator[T]]] = [(None, iter(roots))]
    while path:
        for child in path[-1][1]:
            if child not in seen and child not in known:
                seen.add(child)
                path.append((child, iter(children(child))))
                break
        else:
            order.append(path.pop()[0])
    return order[:-1]


def ancestry(nodes: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """These nodes and all that they are made from, inputs first."""
    return postorder(nodes, lambda node: node.inputs.values(), known)


def needed(nodes: Iterable[Node]) -> set[Node]:
    """These nodes and all whose data they need."""
    return set(postorder(nodes, lambda node: node.read.values()))


def substitute(nodes: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """`nodes`, with some of what they are made from replaced, all at once."""
    new = {old: node.described(old.spec) for old, node in replacements.items()}
    for node in ancestry(nodes, replacements):
        new[node] = node.with_inputs({name: new[each] for name, each in node.inputs.items()})
    return [new[node] for node in nodes]


@dataclass(frozen=True, eq=False)
class Graph:
    """A function from parameters to results."""

    parameters: Mapping[str, Node]
    results: tuple[Node, ...]
    nodes: tuple[Node, ...]  # all that the results are made from, in the order to compute them

    @classmethod
    def of(
        cls, parameters: Mapping[str, Node], results: Iterable[Node], order: Iterable[Node] = ()
    ) -> Graph:
        """The nodes follow `order` as far as it goes, since it decides how long values are held."""
        results = tuple(results)
        used = set(ancestry(results))
        nodes = ancestry([*filter(used.__contains__, order), *results])
        return cls(parameters, results, tuple(nodes))

    @cached_property
    def digest(self) -> bytes:
        parts = self.parameters.values(), self.nodes, self.results
        return digest_of(b"".join(digest_of(b"".join(n.digest for n in part)) for part in parts))

    def __repr__(self) -> str:
        return f"Graph({self.digest.hex()})"

    def __call__(self, arguments: Mapping[str, Node]) -> tuple[Node, ...]:
        """The results, with these nodes in place of the parameters."""
        replacements = {node: arguments[name] for name, node in self.parameters.items()}
        return tuple(substitute(self.results, replacements))
