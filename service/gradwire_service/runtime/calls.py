"""A call of one op, which is a graph of one node."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from gradwire._core import (
    FLOAT64,
    REQUIRED,
    DType,
    InvalidArgumentError,
    Node,
    Op,
    TensorSpec,
    build,
    digest_of,
    fingerprint,
    unknown_field,
)
from gradwire._wire import check_size

from ..compiler.cache import CACHE
from .arguments import Argument, Arguments
from .programs import BoundProgram, compile_program

T = TypeVar("T", Argument, Node)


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


def bind(
    op: Op, document: Mapping[str, Any], read: Callable[[Any, str, DType], T]
) -> tuple[dict[str, T], dict[str, Any]]:
    """An op's inputs and attributes. `read` takes a value, its field, and a plain list's dtype."""
    fields = _by_own_names(op, document)
    attributes = {}
    for attribute in op.attributes:
        name = attribute.name
        attributes[name] = attribute.read(fields[name]) if name in fields else attribute.default
        if attributes[name] is REQUIRED:
            raise InvalidArgumentError(f"{op.name} needs {name}: {attribute.kind.accepts}", name)
    inputs: dict[str, T] = {}
    for each in op.inputs:
        if (value := fields.get(each.name)) is not None:
            dtype = FLOAT64
            if each.list_dtype and not (isinstance(value, dict) and value.get("dtype")):
                specs = {name: earlier.spec for name, earlier in inputs.items()}
                dtype = each.list_dtype(**specs, **attributes)
            inputs[each.name] = read(value, each.name, dtype)
        elif each.required:
            raise InvalidArgumentError(f"{op.name} needs the tensor {each.name}", each.name)
    return inputs, attributes


def _outputs(op: Op, inputs: dict[str, Argument], attributes: dict[str, Any]) -> dict[str, Node]:
    node = build(op, {name: each.parameter for name, each in inputs.items()}, attributes)
    return dict(zip(op.outputs, node.inlined(), strict=True))


def infer(op: Op, document: Mapping[str, Any], arguments: Arguments) -> dict[str, TensorSpec]:
    nodes = _outputs(op, *bind(op, document, arguments.read))
    for name, node in nodes.items():
        check_size(node.shape, name)
    return {name: arguments.with_lod(node.spec) for name, node in nodes.items()}


def _bound(
    text: str, arguments: Arguments, results: Callable[[], dict[str, Node]], keep: bool
) -> BoundProgram:
    """`text` and the arguments' signature must settle what `results` gives."""
    key = digest_of(f"{text} {keep} {arguments.signature()}".encode())
    if (program := CACHE.get(key)) is None:
        program = compile_program(arguments, *(({}, results()) if keep else (results(), {})))
        CACHE.put(key, program, program.size_bytes)
    return BoundProgram(program, arguments)


def prepare(
    op: Op, document: Mapping[str, Any], arguments: Arguments | None = None, *, keep: bool = False
) -> BoundProgram:
    """`arguments` is empty so far, and knows how to find kept tensors."""
    arguments = Arguments() if arguments is None else arguments
    inputs, attributes = bind(op, document, arguments.read)
    text = f"{op.name}{list(inputs)}{fingerprint(attributes)}"
    return _bound(text, arguments, lambda: _outputs(op, inputs, attributes), keep)


def prepare_move(value: Any, field: str, arguments: Arguments, *, keep: bool) -> BoundProgram:
    """A program whose one result, with an empty name, is this tensor itself."""
    argument = arguments.read(value, field)
    return _bound("", arguments, lambda: {"": argument.parameter}, keep)
