"""Running a function once on placeholders, to record its steps."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar

from .._core import TensorSpec
from .values import Body, Trace, Value, add_step, innermost_trace, lineage

_TRACING = ContextVar("gradwire.tracing_arrays", default=False)


def is_tracing() -> bool:
    return _TRACING.get()


def placeholder(like: Value, spec: TensorSpec | None = None) -> Value:
    return Value(spec or like.spec, device=like.device, weak=like.weak)


def trace(f: Callable[[], Iterable[Value]], inputs: Sequence[Value]) -> Body:
    """`inputs` are new placeholders for `f`. What none of them changes is left outside."""
    own, outer = Trace(), _TRACING.get()
    for each in inputs:
        each.trace = own
    try:
        _TRACING.set(True)
        outputs = list(f())
        innermost_trace(outputs)
    finally:
        own.is_open = False
        _TRACING.set(outer)
    steps, origins = lineage(outputs, lambda value, _: value.trace is own)
    return Body(list(inputs), outputs, steps, [each for each in origins if each.trace is not own])


def record_call(body: Body, arguments: Sequence[Value]) -> list[Value]:
    """The body's outputs for these arguments, as one step."""
    if not body.outputs:
        return []
    specs = [each.spec for each in body.outputs]
    return add_step("checkpoint", {"args": arguments}, {}, {"body": body}, specs)
