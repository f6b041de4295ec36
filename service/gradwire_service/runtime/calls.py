"""From a request's fields to an op's nodes. Shapes are known before anything is allocated."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from gradwire._core import (
    FLOAT64,
    LISTS,
    DType,
    InvalidArgumentError,
    TensorSpec,
    brief,
    unknown_field,
)
from gradwire._wire import check_size, describe, read_tensor

from ..ops.attributes import REQUIRED
from ..ops.graph import BARE_SCALAR, Node, build
from ..ops.record import Op
from .meter import Meter
from .plan import Program
from .store import Kept

Finder: TypeAlias = Callable[[str, str], Kept]  # (id, field)
# (value, field, the dtype that it takes if it is bare) -> its node
Reader: TypeAlias = Callable[[Any, str, DType], Node]


def source(
    value: Any, field: str, bare: DType, find: Finder | None, unknown_sizes: bool = False
) -> Node:
    if find and isinstance(value, dict) and "id" in value:
        if type(value["id"]) is not str:
            raise InvalidArgumentError(
                f"{field}.id is {brief(value['id'])}; expected a string", field
            )
        kept = find(value["id"], field)
        own = {"id": kept.id, **describe(kept.spec)}
        for name in value:
            given = tuple(value[name]) if type(value[name]) in LISTS else value[name]
            if name != "lod" and (name not in own or given != own[name]):
                detail = f"{field}.{name[:60]} is not that of the kept tensor; send only its id"
                raise InvalidArgumentError(detail, field)
        return Node(kept.spec, value=kept, label=field)
    tensor = read_tensor(value, field, bare, unknown_sizes=unknown_sizes)
    weak = not isinstance(value, dict) and not tensor.spec.shape and bare == FLOAT64
    return Node(BARE_SCALAR if weak else tensor.spec, value=tensor.data, label=field)


def _by_own_names(op: Op, document: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for spelling, value in document.items():
        name = op.spellings.get(spelling)
        if name is None:
            raise unknown_field(spelling, op.spellings)
        if fields.get(name) is None:
            fields[name] = value
        elif value is not None:
            both = " and ".join(each for each in document if op.spellings.get(each) == name)
            raise InvalidArgumentError(f"{both} are the same field; give only one", name)
    return fields


def bind(op: Op, document: Mapping[str, Any], read: Reader) -> tuple[Node, ...]:
    """Validate one application of `op`, and give a node for each of its outputs."""
    fields = _by_own_names(op, document)
    attributes = {}
    for attribute in op.attributes:
        name = attribute.name
        attributes[name] = attribute.read(fields[name]) if name in fields else attribute.default
        if attributes[name] is REQUIRED:
            raise InvalidArgumentError(f"{op.name} needs {name}: {attribute.kind.accepts}", name)
    inputs: dict[str, Node] = {}
    for each in op.inputs:
        if (value := fields.get(each.name)) is not None:
            bare = FLOAT64
            if each.bare and not (isinstance(value, dict) and value.get("dtype")):
                bare = each.bare(**{name: node.spec for name, node in inputs.items()}, **attributes)
            inputs[each.name] = read(value, each.name, bare)
        elif each.required:
            raise InvalidArgumentError(f"{op.name} needs the tensor {each.name}", each.name)
    return build(op, inputs, attributes)


def outputs(
    op: Op,
    document: Mapping[str, Any],
    find: Finder | None = None,
    meter: Meter | None = None,
    *,
    unknown_sizes: bool = False,
) -> dict[str, Node]:
    def read(value: Any, field: str, bare: DType) -> Node:
        node = source(value, field, bare, find, unknown_sizes)
        if meter:
            meter.add_data(node, value)
        return node

    return dict(zip(op.outputs, bind(op, document, read), strict=True))


def infer(op: Op, document: Mapping[str, Any], find: Finder, meter: Meter) -> dict[str, TensorSpec]:
    nodes = outputs(op, document, find, meter, unknown_sizes=True)
    for name, node in nodes.items():
        check_size(node.shape, name)
    return {name: node.spec for name, node in nodes.items()}


def prepare(
    op: Op,
    document: Mapping[str, Any],
    find: Finder | None = None,
    meter: Meter | None = None,
    *,
    keep: bool = False,
) -> Program:
    """A single op is a program of one step, whose few nodes are not worth counting."""
    results = outputs(op, document, find, meter)
    return Program({}, results) if keep else Program(results, {})


def prepare_put(value: Any, meter: Meter) -> Program:
    node = source(value, "tensor", FLOAT64, None)
    meter.add_data(node, value)
    return Program({}, {"": node})
