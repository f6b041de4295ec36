"""Large arrays with no device. A server keeps a copy of one, but any client may still use it."""

from collections.abc import Iterable
from typing import Any

from .._calls.routes import KeptTensor
from .._core import bytes_of
from .values import Value, lineage

# A recipe keeps all that it is made from alive, so only a modest one is worth having.
_MOST_VALUES = 100
_MOST_BYTES_PER_BYTE = 4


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
