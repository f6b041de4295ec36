"""A call of one op: its fields, and the graph that it expands into."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from gradwire._core import (
    FLOAT64,
    REQUIRED,
    CallError,
    DType,
    Input,
    InvalidArgumentError,
    InvalidShapeError,
    Node,
    Op,
    TensorSpec,
    brief,
    expand,
    nearest,
    origins,
    parameter,
    tracking_origins,
    unknown_field,
)
from gradwire._wire import check_size, is_null, plain_reference, unboxed

from .arguments import Argument, Arguments
from .meter import Meter
from .programs import BoundProgram, cached_program, compile_program
from .versions import Version

T = TypeVar("T", Argument, Node)

_TRIAL_SIZES = 2, 101
# These show up x[:2] and x[::128]. A far larger one could fill memory with a NumPy constant.
_FURTHER_TRIAL_SIZES = 1, 4099


@dataclass(frozen=True, kw_only=True, eq=False)
class TracedOp(Op):
    """An op whose results depend on the call: an operator's own, or a derivative of any op.

    Its `outputs` are those of its example.
    """

    # From the inputs, the attributes, a meter and what errors are to call the op, to its results.
    trace: Callable[[Mapping[str, Node], Mapping[str, Any], Meter, str], dict[str, Node]]
    takes_any_gradient: bool = False  # whether each field that ends in _grad is an input
    version: Version | None = None  # only the operator's have one
    # Those of the example, or those that a model's file declares. Without either, they are empty.
    input_specs: Mapping[str, TensorSpec] = field(default_factory=dict)
    result_specs: Mapping[str, TensorSpec] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """No other op is written in it, so it stays out of the registry."""


def version_of(op: Op) -> Version | None:
    return op.version if isinstance(op, TracedOp) else None


def with_fields(op: Op, names: Iterable[str]) -> Op:
    """The op, with an input for each of these names that it takes without having declared it."""
    if not (isinstance(op, TracedOp) and op.takes_any_gradient):
        return op
    further = [name for name in names if name.endswith("_grad") and name not in op.spellings]
    inputs = *op.inputs, *(Input(name, "", required=False) for name in further)
    return replace(op, inputs=inputs) if further else op


def _by_own_names(op: Op, document: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for spelling, value in document.items():
        name = op.spellings.get(spelling)
        if name is None:
            raise unknown_field(spelling, op.spellings)
        if is_null(fields.get(name)):
            fields[name] = value
        elif not is_null(value):
            both = " and ".join(each for each in document if op.spellings.get(each) == name)
            raise InvalidArgumentError(f"{both} are the same field; give only one", name)
    return fields


def bind(
    op: Op, document: Mapping[str, Any], read: Callable[[Any, str, DType], T]
) -> tuple[dict[str, T], dict[str, Any]]:
    """An op's inputs and attributes. `read` takes a value, its field, and a plain list's dtype."""
    op = with_fields(op, document)
    fields = _by_own_names(op, document)
    attributes = {}
    for attribute in op.attributes:
        name = attribute.name
        attributes[name] = attribute.read(fields[name]) if name in fields else attribute.default
        if attributes[name] is REQUIRED:
            raise InvalidArgumentError(f"{op.name} needs {name}: {attribute.type.accepts}", name)
    inputs: dict[str, T] = {}
    for each in op.inputs:
        if not is_null(value := fields.get(each.name)):
            dtype = FLOAT64
            if each.list_dtype and not (isinstance(value, dict) and value.get("dtype")):
                specs = {name: earlier.spec for name, earlier in inputs.items()}
                dtype = each.list_dtype(**specs, **attributes)
            inputs[each.name] = read(plain_reference(value), each.name, dtype)
        elif each.required:
            raise InvalidArgumentError(f"{op.name} needs the tensor {each.name}", each.name)
    return inputs, attributes


def results_of(
    op: Op, inputs: Mapping[str, Node], attributes: dict[str, Any], meter: Meter, label: str
) -> dict[str, Node]:
    if isinstance(op, TracedOp):
        if op.version:
            meter.versions.add(op.version)
        return op.trace(inputs, attributes, meter, label)
    origins().begin(op.name.removeprefix("xp."), label)
    return dict(zip(op.outputs, expand(op, inputs, attributes), strict=True))


def _with_trial_sizes(
    op: Op, inputs: Mapping[str, Argument], attributes: dict[str, Any], meter: Meter
) -> dict[str, TensorSpec]:
    """Python code needs numbers, so it is given several for -1. Sizes that then differ are -1."""

    def sized(spec: TensorSpec, size: int) -> TensorSpec:
        return replace(spec, shape=tuple(size if n == -1 else n for n in spec.shape), lod=())

    def trial(size: int) -> dict[str, Node]:
        nodes = {name: parameter(name, sized(each.spec, size)) for name, each in inputs.items()}
        return results_of(op, nodes, attributes, meter, op.name)

    def ranks(results: dict[str, Node]) -> list[tuple[str, int]]:
        return [(name, len(x.shape)) for name, x in results.items()]

    first, second = trials = list(map(trial, _TRIAL_SIZES))
    if ranks(first) != ranks(second):
        raise InvalidShapeError(f"the results of {op.name} depend on the sizes that are -1")
    for size in _FURTHER_TRIAL_SIZES:
        with suppress(CallError):  # the function need not take every size
            if ranks(results := trial(size)) == ranks(first):
                trials.append(results)
    # Unless an input is empty, a size of 0 means that every trial was too small, as for x[9000:].
    may_be_empty = any(0 in each.spec.shape for each in inputs.values())

    def common(*sizes: int) -> int:
        return sizes[0] if len(set(sizes)) == 1 and (sizes[0] or may_be_empty) else -1

    return {
        name: TensorSpec(x.dtype, tuple(map(common, *(each[name].shape for each in trials))))
        for name, x in first.items()
    }


def _outputs(
    op: Op, inputs: dict[str, Argument], attributes: dict[str, Any], meter: Meter
) -> dict[str, Node]:
    nodes = {name: each.parameter for name, each in inputs.items()}
    return results_of(op, nodes, attributes, meter, op.name)


def infer(op: Op, document: Mapping[str, Any], arguments: Arguments) -> dict[str, TensorSpec]:
    inputs, attributes = bind(op, document, arguments.read)
    if isinstance(op, TracedOp) and any(-1 in each.spec.shape for each in inputs.values()):
        return _with_trial_sizes(op, inputs, attributes, arguments.meter)
    nodes = _outputs(op, inputs, attributes, arguments.meter)
    for name, node in nodes.items():
        check_size(node.shape, name)
    return {name: arguments.with_lod(node.spec) for name, node in nodes.items()}


def _bound(
    call: Hashable,
    arguments: Arguments,
    results: Callable[[], dict[str, Node]],
    keep: bool,
    merges: bool = False,
) -> BoundProgram:
    """`call` and the arguments' signature must settle what `results` gives."""
    key = call, keep, arguments.signature()
    if (program := cached_program(key)) is None:
        with tracking_origins():
            fetched, kept = ({}, results()) if keep else (results(), {})
            program = compile_program(arguments, fetched, kept, merges=merges)
        program.cache_as(key)
    return BoundProgram(program, arguments)


def prepare(
    op: Op,
    document: Mapping[str, Any],
    arguments: Arguments | None = None,
    *,
    keep: bool = False,
    only: Sequence[str] = (),
) -> BoundProgram:
    """`arguments` is empty so far, and knows how to find kept tensors.

    If `only` names any results, the others are not computed.
    """
    arguments = Arguments() if arguments is None else arguments
    inputs, attributes = bind(op, document, arguments.read)
    call = f"{op.name}{list(inputs)}{list(attributes.values())}{only}", version_of(op)

    def results() -> dict[str, Node]:
        found = _outputs(op, inputs, attributes, arguments.meter)
        for name in only:
            if name not in found:
                detail = f"there is no output {brief(name)}"
                raise InvalidArgumentError(f"{detail}. {nearest(name, found)}")
        return {name: found[name] for name in only} or found

    try:
        return _bound(call, arguments, results, keep, merges=bool(version_of(op)) and not keep)
    except InvalidShapeError as error:
        # R writes a number as a list of one, which is that number where only a 0-d tensor fits.
        given = document.get(field := error.field or "")
        if field in inputs and (number := unboxed(given)) is not given:
            arguments.clear()
            with suppress(InvalidShapeError):
                return prepare(op, {**document, field: number}, arguments, keep=keep, only=only)
        raise


def prepare_move(value: Any, field: str, arguments: Arguments, *, keep: bool) -> BoundProgram:
    """A program whose one result, with an empty name, is this tensor itself."""
    argument = arguments.read(value, field)
    return _bound("", arguments, lambda: {"": argument.parameter}, keep)
