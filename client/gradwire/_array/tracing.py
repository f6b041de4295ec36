"""Running a function once on placeholders, to record its steps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from .._core import TensorSpec
from .closures import Closure
from .values import Body, Step, Trace, Value, add_step, innermost_trace, lineage, without_lod

_TRACING = ContextVar("gradwire.tracing_arrays", default=False)
_MAY_NOT_RUN = ContextVar("gradwire.may_not_run", default=False)


def is_tracing() -> bool:
    return _TRACING.get()


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def conditional(holds: bool = True) -> AbstractContextManager[None]:
    """For tracing a body that may never run. What fails in it must fail only if it does."""
    return setting(_MAY_NOT_RUN, holds or may_not_run())


def may_not_run() -> bool:
    return _MAY_NOT_RUN.get()


def _can_fail(step: Step) -> bool:
    return bool(step.bodies or step.checked)


def _risky_steps(
    outputs: Iterable[Value], own: Trace, is_risky: Callable[[Step], bool]
) -> set[Step]:
    """Of the steps that only this trace knows, those that are risky or follow one that is."""
    risky: set[Step] = set()
    for step in lineage(outputs, lambda _, step: step.order > own.start)[0]:
        is_private = not any(each and each.is_held for each in (find() for find in step.results))
        if is_private and (is_risky(step) or any(each.step in risky for each in step.operands)):
            risky.add(step)
    return risky


def placeholder(like: Value, spec: TensorSpec | None = None) -> Value:
    return Value(spec or like.spec, device=like.device, weak=like.weak)


def trace(
    f: Callable[[], Sequence[Value]], inputs: Sequence[Value], keeps_all: bool = False
) -> Body:
    """`inputs` are new placeholders for `f`. What none of them changes is left outside.

    The exception is what could fail there, though the body never runs. With `keeps_all`, every
    step that `f` records stays in the body.
    """
    own = Trace()
    for each in inputs:
        each.trace = own
    # In a context of its own, no Ctrl-C can leave a variable set once the trace has ended.
    context = copy_context()
    context.run(_TRACING.set, True)
    try:
        outputs = list(context.run(f))
        innermost_trace(outputs)
    finally:
        own.is_open = False
    is_risky = (lambda step: True) if keeps_all else _can_fail
    risky = _risky_steps(outputs, own, is_risky) if may_not_run() else set()
    steps, origins = lineage(outputs, lambda value, step: value.trace is own or step in risky)
    captured = [value for value, step in origins.items() if not step and value.trace is not own]
    return Body(list(inputs), outputs, steps, captured)


def trace_body(
    f: Callable[[], list[Value]],
    inputs: Sequence[Value],
    whose: str = "a loop's function",
    keeps_all: bool = False,
) -> Body:
    """For a function that may run any number of times, and so cannot assign to outer arrays."""
    closure = Closure()

    def run() -> list[Value]:
        with closure:
            return f()

    body = trace(run, inputs, keeps_all)
    closure.refuse_assignments(whose, "return the new value, as a loop does its carry")
    return body


def record_call(body: Body, arguments: Sequence[Value]) -> list[Value]:
    """The body's outputs for these arguments, as one step. Like a loop's, they have no LoD."""
    if not body.outputs:
        return []
    specs = [without_lod(each.spec) for each in body.outputs]
    return add_step("checkpoint", {"args": arguments}, {}, {"body": body}, specs)
