"""Which of a program's values a server keeps, and where to cut a program that is too long.

A large value with no device is kept with its recipe, so that any client may still use it.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from .._calls.routes import KeptTensor
from .._core import bytes_of, size_of
from .programs import ProgramWriter, is_small
from .values import Step, Value, lineage

_VIEWS = "reshape", "transpose", "slice", "broadcast_to"  # which cost nothing to do again
_SELECTIONS = "diag", "slice", "take", "xp.index"
_MOST_LOOKS = 8
_FEW_STEPS = 8
_SPARE_BYTES = 1 << 26
# A recipe keeps all that it is made from alive, so only a modest one is worth having.
_MOST_VALUES = 100
_MOST_BYTES_PER_BYTE = 4


def count_steps(steps: Iterable[Step]) -> int:
    """As the server counts them: with those in bodies."""
    return sum(1 + sum(count_steps(body.steps) for body in s.bodies.values()) for s in steps)


def _pending_results(step: Step) -> list[Value]:
    results = (each() for each in step.results)
    return [each for each in results if each and each.step]


def other_results(steps: Iterable[Step]) -> list[Value]:
    """A step with several results offers all that are still needed, so that it runs only once."""
    return [each for step in steps if len(step.results) > 1 for each in _pending_results(step)]


def _held(program: ProgramWriter) -> list[Value]:
    """What other arrays hold, so that it is not computed or sent again.

    A value that is larger than any input is left out, since fusion may never have to store it.
    """
    most = max((bytes_of(each.spec) for each in program.inputs), default=0)
    return [
        value
        for value, step in program.origins.items()
        if value.is_held
        and (
            value.kept is None and not is_small(value)
            if step is None
            else step.op not in _VIEWS or is_small(value)
        )
        and (is_small(value) or bytes_of(value.spec) <= most)
    ]


def _computed_again(program: ProgramWriter, steps: Sequence[Step]) -> list[Value]:
    """What the new steps take from steps that have run before, such as a loop's latest weights.

    With these kept, reading a loop's results in turn does not start from its beginning each time.
    """
    if count_steps(each for each in steps if each.has_run) < _FEW_STEPS:
        return []
    room = max(_SPARE_BYTES, 2 * sum(bytes_of(each.spec) for each in program.inputs))
    taken = (v for step in reversed(steps) if not step.has_run for v in step.operands)
    chosen = []
    for step in dict.fromkeys(map(program.origins.get, taken)):  # the newest first
        if step and step.has_run and step.op != "broadcast_to":
            for value in _pending_results(step):
                if bytes_of(value.spec) <= room:
                    chosen.append(value)
                    room -= bytes_of(value.spec)
    return chosen


def _uses_all(value: Value, step: Step) -> bool:
    """Whether a step may need all of its operands, and is not a look at a part of one."""
    x = step.inputs.get("x")
    return not (
        step.op in _SELECTIONS and isinstance(x, Value) and size_of(value.spec) < size_of(x.spec)
    )


def worth_keeping(
    program: ProgramWriter, wanted: Sequence[Value], steps: Sequence[Step]
) -> list[Value]:
    """What to keep or to fetch besides the `wanted` values, to save work later.

    That leaves out a large value of which they take only a part, unless such looks are repeated.
    A loop over its rows, or one that prints its state, would otherwise start afresh each time.
    """
    useful = [*_held(program), *_computed_again(program, steps)]
    if not any(step.op in _SELECTIONS for step in steps):
        return useful
    whole = lineage([*wanted, *other_results(lineage(wanted, _uses_all)[0])], _uses_all)[1]
    glimpsed = [v for v in program.origins if not (v in whole or v.kept or is_small(v))]
    looks = max((each.looks for each in glimpsed), default=0)
    for each in glimpsed:
        each.looks += 1
    extra = {*useful} & {*glimpsed}
    # A loop's new state takes no more room than the old one, which it frees.
    freed = sum(bytes_of(v.spec) for v in program.inputs if v.kept and not v.is_held)
    if looks >= _MOST_LOOKS or (looks and sum(bytes_of(v.spec) for v in extra) <= freed):
        return useful
    return [each for each in useful if each not in extra]


def halfway(values: Sequence[Value]) -> list[Value]:
    """What to compute first, to leave about half of the steps. It is empty if they are few."""
    count = len(lineage(values)[0])
    return _cut(values, range(count // 3, 2 * count // 3)) if count > _FEW_STEPS else []


def first_steps(values: Sequence[Value], most: int) -> list[Value]:
    """What to compute first, in about `most` steps. It is empty if that would be all of them."""
    count = len(lineage(values)[0])
    while most < count:
        if found := _cut(values, range(most // 2, most)[::-1]):
            return found
        most += 1  # those were only broadcasts
    return []


def _cut(values: Sequence[Value], after: range) -> list[Value]:
    """The values that cross a cut after one of these steps, where they take the fewest bytes."""
    steps, origins = lineage(values)
    count = len(steps)
    last_use = dict.fromkeys(values, count)
    for place, step in reversed(list(enumerate(steps))):
        # A broadcast is done again rather than stored, so its operand is needed for as long.
        broadcast = step.results[0]() if step.op == "broadcast_to" else None
        use = last_use.pop(broadcast, place) if broadcast else place
        for each in step.operands:
            last_use[each] = max(use, last_use.get(each, 0))
    places: dict[Step | None, int] = {step: place for place, step in enumerate(steps)}
    spans = {v: (places[origins[v]], use) for v, use in last_use.items() if origins[v]}
    changes = [0] * (count + 1)
    for value, (made, use) in spans.items():
        changes[made] += bytes_of(value.spec)
        changes[use] -= bytes_of(value.spec)
    bytes_after = list(itertools.accumulate(changes))
    cut = min(after, key=bytes_after.__getitem__)
    return [value for value, (made, use) in reversed(spans.items()) if made <= cut < use]


def _has_modest_recipe(value: Value) -> bool:
    """Whether a few steps make it from data in this process, with no device among them."""
    room, seen, waiting = _MOST_BYTES_PER_BYTE * bytes_of(value.spec), {value}, [value]
    while waiting:
        each = waiting.pop()
        step = each.step or each.recipe
        if each.data is not None or each.kept is not None:
            room -= bytes_of(each.spec)
        if each.device or room < 0 or len(seen) > _MOST_VALUES:
            return False
        if step:
            if each.recipe and not each.is_held:  # or a loop would keep its earlier results
                return False
            waiting += set(step.operands) - seen
            seen.update(step.operands)
    return True


def keep_on(client: Any, value: Value, kept: KeptTensor) -> None:
    """Note the server's copy of a value, before its step is dropped."""
    if value.data is None:
        value.recipe = value.step if value.step and _has_modest_recipe(value) else None
        if value.recipe is None:
            value.device = client
    value.kept = kept


def bring_to(client: Any, values: Iterable[Value]) -> None:
    """Among all that these values need, drop the copies that this client cannot use."""
    for value in lineage(values)[1]:
        if (kept := value.kept) is None or (value.data is None and value.recipe is None):
            continue
        if kept.client._closed or kept.client.url != client.url:
            value.step, value.recipe, value.kept = value.recipe, None, None
            bring_to(client, [value])
