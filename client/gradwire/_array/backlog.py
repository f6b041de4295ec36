"""Keeps a loop that never reads from growing without bound, by computing what has piled up.

Work is counted in steps, and data that waits to be sent counts as some too. Counting a value's own
backlog takes a walk, so that is done only once enough has been recorded since its oldest step.
"""

from .._core import bytes_of
from .evaluation import device_of, evaluate, finish
from .tracing import is_tracing
from .values import Step, Value, lineage

_MOST = 1000
_BYTES_PER_STEP = 1 << 15
_MODEST_BYTES = 1 << 20

_recorded = 0.0


def _weight(step: Step) -> float:
    unsent = (each.data for each in step.operands if each.handle is None and not each.is_held)
    inside = (_weight(each) for body in step.bodies.values() for each in body.steps)
    return 1 + sum(inside) + sum(d.nbytes for d in unsent if d is not None) / _BYTES_PER_STEP


def note(value: Value) -> None:
    """Count a value that an Array is about to hold."""
    global _recorded
    if value.trace or not value.step or value.since <= _recorded or is_tracing():
        return
    steps, origins = lineage([value], lambda each, _: each.since > _recorded)
    since = min([_recorded, *(each.since for each in origins)])
    _recorded += sum(map(_weight, steps))
    for each in filter(origins.get, origins):
        each.since = since
    if _recorded - since < 2 * _MOST:
        return
    steps, origins = lineage([value], lambda *_: True)
    backlog = sum(map(_weight, steps))
    value.since = _recorded - min(backlog, 1.9 * _MOST)
    # A large intermediate value is a poor place to stop, so the next few get their turn first.
    largest = max([_MODEST_BYTES, *(bytes_of(v.spec) for v, step in origins.items() if not step)])
    due = backlog > _MOST and len(steps) > 8
    if due and bytes_of(value.spec) > largest and backlog < 4 * _MOST:
        value.since = since
    elif due and not (client := device_of([value]))._is_async:
        finish(client, evaluate(client, [value]))
