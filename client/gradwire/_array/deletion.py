"""Freeing a deleted array's tensor, with no harm to the arrays that were made from it."""

from typing import Any

from .._calls.routes import KeptTensor, SavedVersion
from .._core import bytes_of
from .._http.call import Work
from .._http.deletions import delete
from . import unread
from .evaluation import compute_ahead
from .values import Step, Value, lineage


def _readers(kept: KeptTensor) -> list[Value]:
    """The values that arrays hold, and that cannot be computed without this tensor."""
    values = unread.sweep()
    reading: set[Step] = set()
    for step in lineage(values)[0]:
        if any(v.step in reading or (v.kept and v.kept.id == kept.id) for v in step.operands):
            reading.add(step)
    return [each for each in values if each.step in reading]


def freeing(client: Any, kept: KeptTensor | None, is_shared: bool) -> Work[None]:
    """Compute what needs the tensor, and delete it.

    It stays until its last user is gone if it `is_shared` with a copy or a view, or if the results
    that need it would take more room than it does, or cannot be computed now.
    """
    if kept is None or isinstance(kept, SavedVersion):
        return
    if not is_shared and (readers := _readers(kept)):
        growth = sum(bytes_of(each.spec) for each in readers) - bytes_of(kept.spec)
        if growth <= unread.SLIGHT_BYTES and all(v.device in (client, None) for v in readers):
            yield from compute_ahead(client, readers)
        is_shared = any(each.step for each in readers)
    if is_shared:
        kept.own()
    else:
        yield delete(kept.session, kept.id)
