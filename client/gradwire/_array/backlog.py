"""Keeps a loop that never reads from growing without bound, by computing what has piled up.

Work is counted in steps, and data that waits to be sent counts as some too. Counting a value's own
backlog takes a walk, so that is done only once enough has been recorded since its oldest step.
Each step that is recorded pays for a few visits of such walks, which keeps their total linear.
"""

from .._core import bytes_of
from . import unread
from .evaluation import compute_ahead, device_of, evaluate, finish
from .keeping import count_steps
from .tracing import is_tracing
from .values import Step, Value, lineage

_MOST = 1000
_BYTES_PER_STEP = 1 << 15
_MODEST_BYTES = 1 << 20
_VISITS_PER_STEP, _MOST_VISITS = 16, 100_000

_recorded = 0.0
_visits_left = 0


def _unsent_bytes(step: Step) -> int:
    unsent = (each.data for each in step.operands if each.kept is None and not each.is_held)
    return sum(data.nbytes for data in unsent if data is not None)


def _weight(step: Step) -> float:
    inside = (_weight(each) for body in step.bodies.values() for each in body.steps)
    return 1 + sum(inside) + _unsent_bytes(step) / _BYTES_PER_STEP


def _count_new_steps(value: Value) -> None:
    global _recorded, _visits_left
    steps, origins = lineage([value], lambda each, _: each.since > _recorded)
    since = min([_recorded, *(each.since for each in origins)])
    _recorded += sum(map(_weight, steps))
    unread.count_bytes(sum(map(_unsent_bytes, steps)))
    _visits_left = min(_visits_left + _VISITS_PER_STEP * count_steps(steps), _MOST_VISITS)
    for step in steps:
        for each in filter(None, (result() for result in step.results)):
            each.since = since


def _is_due(value: Value) -> bool:
    global _visits_left
    if _recorded - value.since < 2 * _MOST or _visits_left <= 0:
        return False
    steps, origins = lineage([value])
    _visits_left -= len(origins) + count_steps(steps)
    backlog = sum(map(_weight, steps))
    # A large intermediate value is a poor place to stop, so the next few get their turn first.
    largest = max([_MODEST_BYTES, *(bytes_of(v.spec) for v, step in origins.items() if not step)])
    due = backlog > _MOST and len(steps) > 8
    if due and bytes_of(value.spec) > largest and backlog < 4 * _MOST:
        return False
    value.since = _recorded - min(backlog, 1.9 * _MOST)
    return due


def note(value: Value) -> None:
    """Count a value that an Array is about to hold."""
    if value.trace or is_tracing():
        return
    if not value.step:
        unread.count_bytes(bytes_of(value.spec))
        return
    unread.add(value)
    if value.since <= _recorded:
        return
    _count_new_steps(value)
    if _is_due(value) and not (client := device_of([value]))._is_async:
        # The loop's other results go along, since each would otherwise take the same steps again.
        if others := unread.slight(client, value):
            finish(client, compute_ahead(client, [*others, value]))
        finish(client, evaluate(client, [value]))
    elif unread.is_review_due() and (client := unread.home_of(value)) and not client._is_async:
        finish(client, compute_ahead(client, unread.review(client)))
