"""The tensors that callers keep on the server.

Only `find` and `describe` may be called off the event loop.
"""

import asyncio
import bisect
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from gradwire._core import StoreFullError, TensorSpec, UnknownTensorError, brief, bytes_of
from gradwire._wire import KeptDescription, count_offsets

from ...backends import Buffer
from ..scheduling.admission import Admission, Share
from .idempotency import IdempotencyKey, IdempotencyKeys
from .losses import Losses

_ENTRY_BYTES = 1024
OFFSET_BYTES = 40  # a Python integer, and its place in a tuple
# Tensors to go through before other calls get a turn on the event loop.
_BATCH = 500


class Place(NamedTuple):
    """A tensor's place in its owner's listing."""

    number: int  # counts up from 1 as tensors are made
    id: str


@dataclass(eq=False, slots=True)
class Kept:
    id: str
    owner: bytes
    spec: TensorSpec
    buffer: Buffer
    number: int
    key: IdempotencyKey | None
    last_used: float = field(default_factory=time.monotonic)
    holders: int = 1  # the store, and each call that is reading it


class Store:
    """Tensors take at most a quarter of the host's budget, and half of a GPU's."""

    def __init__(self, admission: Admission, idle_seconds: float) -> None:
        self._admission, self._ticket = admission, admission.kept
        self.id_prefix = secrets.token_urlsafe(3)  # tells this store's ids from any other's
        self._idle_seconds, self._losses = idle_seconds, Losses(idle_seconds, self.id_prefix)
        self.idempotency_keys = IdempotencyKeys()
        self._numbers = itertools.count(1)
        self._places: dict[bytes, list[Place]] = {}  # for each owner, in order
        self._entries: dict[str, Kept] = {}
        self._promised = Share()  # to calls that are making tensors

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def size_bytes(self) -> int:
        return self._ticket.held.host + self._ticket.held.device

    def _cost(self, spec: TensorSpec) -> Share:
        overhead = _ENTRY_BYTES + OFFSET_BYTES * count_offsets(spec)
        if self._admission.device:
            return Share(host=overhead, device=bytes_of(spec))
        return Share(host=overhead + bytes_of(spec))

    def _expired(self, kept: Kept) -> bool:
        return kept.holders == 1 and time.monotonic() - kept.last_used > self._idle_seconds

    def find(self, owner: bytes, id: str, field: str) -> Kept:
        kept = self._entries.get(id)
        if kept is None or kept.owner != owner:
            cause = self._losses.explain(owner, id)
        elif self._expired(kept):
            cause = self._losses.expired
        else:
            kept.last_used = time.monotonic()
            return kept
        raise UnknownTensorError(f"there is no kept tensor {brief(id)}: {cause}", field)

    def count(self, owner: bytes) -> int:
        return len(self._places.get(owner, ()))

    def places(self, owner: bytes, after: int, limit: int | None) -> list[Place]:
        """The owner's first tensors whose numbers are greater than `after`."""
        places = self._places.get(owner, [])
        start = bisect.bisect_left(places, (after + 1,))
        return places[start : None if limit is None else start + limit]

    def describe(self, id: str) -> KeptDescription | None:
        """None if it has gone. This is no use of it, so it does not put off its expiry."""
        kept = self._entries.get(id)
        return None if kept is None or self._expired(kept) else KeptDescription(id, kept.spec)

    def _release(self, kept: Kept) -> None:
        kept.holders -= 1
        if not kept.holders:
            self._admission.settle(self._ticket, -self._cost(kept.spec))

    def _remove(self, kept: Kept, cause: str) -> None:
        self._losses.add(kept.owner, kept.id, cause)
        places = self._places[kept.owner]
        del self._entries[kept.id], places[bisect.bisect_left(places, (kept.number,))]
        if kept.key:
            self.idempotency_keys.remove_id(kept.key, kept.id)
        self._release(kept)

    async def _in_batches(self, ids: Iterable[str]) -> AsyncIterator[Kept]:
        for count, id in enumerate(ids, 1):
            if not count % _BATCH:
                await asyncio.sleep(0)
            if id in self._entries:
                yield self._entries[id]

    async def delete(self, owner: bytes, ids: Iterable[str]) -> None:
        async for kept in self._in_batches(ids):
            if kept.owner == owner:
                self._remove(kept, self._losses.deleted)

    async def renew(self, owner: bytes, ids: Iterable[str]) -> None:
        """Count this as a use of each. One that has expired stays so."""
        async for kept in self._in_batches(ids):
            if kept.owner == owner and not self._expired(kept):
                kept.last_used = time.monotonic()

    async def expire(self) -> None:
        # The newest go first, since that moves the fewest places.
        async for kept in self._in_batches(reversed(list(self._entries))):
            if self._expired(kept):
                self._remove(kept, self._losses.expired)

    @contextmanager
    def reading(self, tensors: Sequence[Kept]) -> Iterator[None]:
        """One that is deleted meanwhile stays counted, since its memory stays in use."""
        for kept in tensors:
            if not kept.holders:
                self._admission.settle(self._ticket, self._cost(kept.spec))
            kept.holders += 1
        try:
            yield
        finally:
            for kept in tensors:
                kept.last_used = time.monotonic()
                self._release(kept)

    @contextmanager
    def making(self, tensors: Iterable[KeptDescription]) -> Iterator[None]:
        """Hold room for these tensors while they are computed."""
        cost = Share()
        for tensor in tensors:
            if tensor.id not in self._entries:
                cost = cost.plus(self._cost(tensor.spec))
        total = self._ticket.held.plus(self._promised).plus(cost)
        for needed, limit, source in (
            (total.host, self._admission.host // 4, "a quarter of GRADWIRE_MEMORY"),
            (total.device, self._admission.device // 2, "half of GRADWIRE_DEVICE"),
        ):
            if any(cost) and needed > limit:
                raise StoreFullError(
                    f"kept tensors would take {needed} bytes; the limit is {limit} "
                    f"({source}_BUDGET_BYTES). Delete some, or let them expire"
                )
        self._promised = self._promised.plus(cost)
        try:
            yield
        finally:
            self._promised = self._promised.plus(-cost)

    def add(
        self,
        owner: bytes,
        key: IdempotencyKey | None,
        made: Iterable[tuple[KeptDescription, Buffer]],
    ) -> None:
        """The first tensor to be given an id keeps it."""
        if key:
            key.check_not_deleted()
        places, cost = self._places.setdefault(owner, []), Share()
        for tensor, buffer in made:
            id = tensor.id
            if id not in self._entries:
                places.append(Place(next(self._numbers), id))
                self._entries[id] = Kept(id, owner, tensor.spec, buffer, places[-1].number, key)
                cost = cost.plus(self._cost(tensor.spec))
                if key:
                    key.ids.add(id)
            self._entries[id].last_used = time.monotonic()
        self._admission.settle(self._ticket, cost)
