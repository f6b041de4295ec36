"""What an Array stands for: a value that has been computed, or the step that will compute it.

A step is an op of /v1/run. Its result's shape and dtype are inferred as soon as it is recorded.
"""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from .._calls import arguments
from .._calls.routes import KeptTensor
from .._core import (
    REQUIRED,
    STEPS,
    WEAK_SCALAR,
    Level,
    Op,
    TensorSpec,
    constant,
    expand,
    parameter,
    postorder,
)
from .._core.errors import InvalidArgumentError, TracingError
from .._core.tensors import LoDTensor
from .._wire import check_size
from .devices import DEFAULT, common_device
from .pace import Pace

# A float is a number that the server takes in the dtype of the tensor beside it.
Operand: TypeAlias = "Value | float"

_PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]
clock = itertools.count(1)
# If set, it is called for each step that is recorded, and may raise to stop the recording.
ON_STEP: ContextVar[Callable[[], None] | None] = ContextVar("gradwire.on_step", default=None)


@dataclass(eq=False)
class Trace:
    """One run of a function on placeholders."""

    start: int = field(default_factory=clock.__next__)
    is_open: bool = True


class Hold:
    """What an Array has of its value. While there is one, the value is worth keeping."""

    __slots__ = "__weakref__", "value"

    def __init__(self, value: Value) -> None:
        self.value = value


@dataclass(slots=True)
class Habit:
    """Whether the caller has read one of a jitted function's results since its last call."""

    was_read: bool = False


@dataclass(eq=False, slots=True, weakref_slot=True)
class Value:
    """It has a `step`, or else `data`, a `kept` tensor or both. With none it is a placeholder."""

    spec: TensorSpec
    data: NDArray[Any] | None = None  # which nothing changes
    kept: KeptTensor | None = None
    device: Any = None
    weak: bool = False  # it is from Python numbers alone, and takes the dtype of what it meets
    step: Step | None = None
    index: int = 0  # among the step's results
    trace: Trace | None = None  # the innermost one whose placeholders it is made from
    default_device: Any = field(default_factory=DEFAULT.get)
    since: float = float("inf")  # see backlog.py
    was_tried: bool = False  # see unread.py
    looks: int = 0  # see keeping.py
    habit: Habit | None = None
    prefetched: NDArray[Any] | None = None  # a copy of `kept`, which the first read is given
    pace: Pace | None = None
    recipe: Step | None = None  # the step that computed it, if another client may need to again
    _hold: weakref.ref[Hold] | None = None

    def hold(self) -> Hold:
        if (found := self._hold() if self._hold else None) is None:
            self._hold = weakref.ref(found := Hold(self))
        return found

    @property
    def is_held(self) -> bool:
        """Whether an array has this value, or will once it has followed an assignment."""
        return bool(self._hold and self._hold())

    def host_array(self) -> NDArray[Any]:
        """The data with its LoD, if it has one. This is no copy."""
        assert self.data is not None
        return LoDTensor(self.data, self.spec.lod) if self.spec.lod else self.data


class BaseArray:
    """What the modules beneath `Array` know of one: it stands for a value."""

    __slots__ = ()

    @property
    def _value(self) -> Value:
        raise NotImplementedError


def without_lod(spec: TensorSpec) -> TensorSpec:
    return TensorSpec(spec.dtype, spec.shape)


class Body(NamedTuple):
    """A traced function."""

    inputs: list[Value]
    outputs: list[Value]
    steps: list[Step]  # in order
    captured: list[Value]  # that it reads from outside


@dataclass(eq=False, slots=True)
class Step:
    op: str
    inputs: Mapping[str, Operand | Sequence[Value]]
    attributes: Mapping[str, Any]
    bodies: Mapping[str, Body]
    operands: list[Value]  # its inputs, and what its bodies capture
    line: tuple[str, int]  # of the user's code
    results: list[weakref.ref[Value]] = field(default_factory=list)
    order: int = field(default_factory=clock.__next__)
    has_run: bool = False  # in some program, though its results may not have been kept
    out_of_range: str | None = None  # what its failure means, if it checks a Python integer

    @property
    def checked(self) -> list[str]:
        """The inputs whose values the server may refuse."""
        inputs = STEPS[self.op].inputs if self.op in STEPS else ()
        return [each.name for each in inputs if each.checked and each.name in self.inputs]


def _users_line() -> tuple[str, int]:
    frame: FrameType = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def innermost_trace(values: Iterable[Value]) -> Trace | None:
    found = None
    for value in values:
        if (trace := value.trace) is None:
            continue
        if not trace.is_open:
            raise TracingError(
                "this array was made inside a function that jit, grad or a loop traced, and has no "
                "value outside it. Return it from that function"
            )
        if found is None or trace.start > found.start:
            found = trace
    return found


def _values_in(inputs: Iterable[Operand | Sequence[Value]]) -> Iterator[Value]:
    for each in inputs:
        if isinstance(each, Value):
            yield each
        elif not isinstance(each, float):
            yield from each


def add_step(
    op: str,
    inputs: Mapping[str, Operand | Sequence[Value]],
    attributes: Mapping[str, Any],
    bodies: Mapping[str, Body],
    specs: Sequence[TensorSpec],
) -> list[Value]:
    if on_step := ON_STEP.get():
        on_step()
    operands = [*_values_in(inputs.values()), *(v for b in bodies.values() for v in b.captured)]
    placed = [*operands, *(each for body in bodies.values() for each in body.outputs)]
    trace, device = innermost_trace(operands), common_device(each.device for each in placed)
    default = DEFAULT.get() or next((v.default_device for v in operands if v.default_device), None)
    step = Step(op, inputs, attributes, bodies, operands, _users_line())
    results = [
        Value(spec, None, None, device, False, step, k, trace, default)
        for k, spec in enumerate(specs)
    ]
    step.results += map(weakref.ref, results)
    return results


def spec_of(operand: Operand) -> TensorSpec:
    return operand.spec if isinstance(operand, Value) else WEAK_SCALAR


def read_attributes(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every attribute of the op, as the server will read it."""
    found = {a.name: a.read(given[a.name]) if a.name in given else a.default for a in op.attributes}
    for name, value in found.items():
        if value is REQUIRED:
            raise InvalidArgumentError(f"{op.name} needs {name}", name)
    return found


@functools.lru_cache(4096)
def _infer(
    name: str, inputs: tuple[tuple[str, TensorSpec | None], ...], attributes: tuple[Any, ...]
) -> tuple[TensorSpec, ...]:
    op, given = STEPS[name], {key: value for key, _, value in attributes}
    nodes = {key: parameter(key, spec) if spec else constant(0) for key, spec in inputs}
    specs = [each.spec for each in expand(op, nodes, read_attributes(op, given))]
    for spec in specs:
        check_size(spec.shape, "the result")
    return tuple(TensorSpec(spec.dtype, spec.shape, spec.lod) for spec in specs)


def _infer_with_lods(
    name: str, inputs: tuple[tuple[str, Any], ...], attributes: tuple[Any, ...]
) -> Sequence[TensorSpec]:
    """Shape rules take a LoD as levels without offsets. Each says which input has the offsets."""

    def with_levels(place: int, spec: TensorSpec) -> TensorSpec:
        levels = (Level(place, k, len(each) - 1, each[-1]) for k, each in enumerate(spec.lod))
        return replace(spec, lod=tuple(levels))

    def with_offsets(spec: TensorSpec) -> TensorSpec:
        return replace(spec, lod=tuple(inputs[level[0]][1].lod[level[1]] for level in spec.lod))

    described = ((key, spec and with_levels(k, spec)) for k, (key, spec) in enumerate(inputs))
    return [with_offsets(spec) for spec in _infer(name, tuple(described), attributes)]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if type(value) is list else value


def record_all(
    op: str, inputs: Mapping[str, Operand], attributes: Mapping[str, Any]
) -> list[Value]:
    plain = {key: _frozen(value) for key, value in arguments.attributes(attributes).items()}
    specs = tuple((key, v.spec if isinstance(v, Value) else None) for key, v in inputs.items())
    typed: tuple[Any, ...] = tuple((key, type(value), value) for key, value in plain.items())
    infer = _infer_with_lods if any(spec and spec.lod for _, spec in specs) else _infer
    return add_step(op, inputs, plain, {}, infer(op, specs, typed))


def record(op: str, x: Operand, /, **fields: Any) -> Value:
    """An op with one result. Among `fields`, the values and `y` are inputs."""
    inputs = {k: fields.pop(k) for k in list(fields) if k == "y" or isinstance(fields[k], Value)}
    (result,) = record_all(op, {"x": x, **inputs}, fields)
    tensors = [each for key, each in (("x", x), *inputs.items()) if key != "condition"]
    result.weak = "dtype" not in fields and all(isinstance(v, float) or v.weak for v in tensors)
    return result


def lineage(
    values: Iterable[Value], inside: Callable[[Value, Step], bool] | None = None
) -> tuple[list[Step], dict[Value, Step | None]]:
    """The steps that these values need, in order, and every value on the way with its step.

    A value has None if it has no step, or if `inside(value, step)` is false.
    """
    found: dict[Value, Step | None] = {}
    steps: set[Step] = set()

    def sources(value: Value) -> list[Value]:
        step = value.step  # read once, since another thread may compute the value
        found[value] = step = step if step and (inside is None or inside(value, step)) else None
        if step is None or step in steps:  # its other results have the same operands
            return []
        steps.add(step)
        return step.operands

    postorder(values, sources)
    return sorted(steps, key=lambda step: step.order), found
