"""The tensors that callers keep: who has which, and for how long. cache.py says where they are.

Only `find` and `describe` may be called off the event loop.
"""

import asyncio
import bisect
import itertools
import os
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from gradwire._core import StoreFullError, TensorSpec, UnknownTensorError, brief
from gradwire._wire import KeptDescription

from .cache import Kept, TensorCache
from .files import BadFile, TensorFile
from .folder import THREADS, DataFolder, caller_of, files_in, folder_of
from .idempotency import IdempotencyKey, IdempotencyKeys
from .losses import Losses
from .quota import Quota

T = TypeVar("T")

# Tensors to go through before other calls get a turn on the event loop.
_BATCH = 500


class Place(NamedTuple):
    """A tensor's place in its owner's listing."""

    number: int  # counts up from 1 as tensors are made
    id: str


class _Found(NamedTuple):
    """A file in the folder of kept tensors."""

    path: Path
    last_used: float
    spec: TensorSpec | None  # of one that the store did not know of


async def _in_batches(items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    for start in range(0, len(items), _BATCH):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + _BATCH]


class Store:
    """Every tensor is counted against the disk, so that all can go there when the server stops."""

    def __init__(
        self,
        cache: TensorCache,
        folder: DataFolder,
        disk: Quota,
        memory: Quota,
        idle_seconds: float,
    ) -> None:
        """`memory` is for what cannot leave it: the entries, and the smallest tensors."""
        self.cache, self._folder, self._disk, self._memory = cache, folder, disk, memory
        self.id_prefix = secrets.token_urlsafe(3)  # tells this store's ids from any other's
        self._idle_seconds, self._losses = idle_seconds, Losses(idle_seconds, self.id_prefix)
        self.upkeep_seconds = min(idle_seconds / 4, 15)  # between two calls of `expire`
        self.idempotency_keys = IdempotencyKeys()
        self.sizes = Counter[str]()  # the bytes of the data, by owner
        self._numbers = itertools.count(1)
        self._places: dict[str, list[Place]] = {}  # for each owner, in order
        self._entries: dict[str, Kept] = {}
        self._on_disk: dict[str, asyncio.Lock] = {}  # held while a caller's folder is looked at
        self._writes_through = False

    def __len__(self) -> int:
        return len(self._entries)

    def _expired(self, kept: Kept, grace: float = 0) -> bool:
        return kept.holders == 1 and time.monotonic() - kept.last_used > self._idle_seconds + grace

    def find(self, owner: str, id: str) -> Kept | None:
        """None if it is not known to be there. Another server may have left it on the disk."""
        kept = self._entries.get(id)
        if kept is None or kept.owner != owner or self._expired(kept):
            return None
        kept.last_used = time.monotonic()
        return kept

    def missing(self, owner: str, id: str, field: str) -> Exception:
        kept = self._entries.get(id)
        is_own = kept is not None and kept.owner == owner
        cause = self._losses.expired if is_own else self._losses.explain(owner, id)
        return UnknownTensorError(f"there is no kept tensor {brief(id)}: {cause}", field)

    def count(self, owner: str) -> int:
        return len(self._places.get(owner, ()))

    def places(self, owner: str, after: int = 0, limit: int | None = None) -> list[Place]:
        """The owner's first tensors whose numbers are greater than `after`."""
        places = self._places.get(owner, [])
        start = bisect.bisect_left(places, (after + 1,))
        return places[start : None if limit is None else start + limit]

    def describe(self, id: str) -> KeptDescription | None:
        """None if it has gone. This is no use of it, so it does not put off its expiry."""
        kept = self._entries.get(id)
        return None if kept is None or self._expired(kept) else KeptDescription(id, kept.spec)

    def _charge(self, owner: str, tensors: Sequence[Kept], sign: int) -> None:
        size = disk = fixed = 0
        for kept in tensors:
            size, disk, fixed = size + kept.size, disk + kept.disk_size, fixed + kept.fixed_size
        self.sizes[owner] += sign * size
        self._disk.used[owner] += sign * disk
        self._memory.used[owner] += sign * fixed

    def _enter(self, owner: str, tensors: Sequence[Kept]) -> None:
        places = self._places.setdefault(owner, [])
        for kept in tensors:
            kept.number, self._entries[kept.id] = next(self._numbers), kept
            places.append(Place(kept.number, kept.id))
        self._charge(owner, tensors, 1)
        self.cache.add(tensors)

    def _remove(self, owner: str, tensors: Sequence[Kept], cause: str) -> None:
        places = self._places.get(owner, [])
        for kept in tensors:
            del self._entries[kept.id], places[bisect.bisect_left(places, (kept.number,))]
            if kept.key:
                self.idempotency_keys.remove_id(kept.key, kept.id)
            self._losses.add(owner, kept.id, cause)
        self._charge(owner, tensors, -1)
        self.cache.release(tensors)

    def _here(self, owner: str, ids: Iterable[str]) -> list[Kept]:
        return [kept for id in ids if (kept := self._entries.get(id)) and kept.owner == owner]

    async def _own(self, owner: str, ids: Sequence[str]) -> AsyncIterator[list[Kept]]:
        """Those of these tensors that the owner has, here or on the disk, in batches."""
        ids = list(dict.fromkeys(ids))
        if len(self._here(owner, ids)) < len(ids):
            await self.look_on_disk(owner)
        async for batch in _in_batches(ids):
            yield self._here(owner, batch)

    async def delete(self, owner: str, ids: Sequence[str], by_admin: bool = False) -> None:
        async for batch in self._own(owner, ids):
            self._remove(owner, batch, self._losses.freed if by_admin else self._losses.deleted)
        await self.cache.remove_files()

    def _newest_first(self, owner: str) -> list[str]:
        """Removing them in this order moves the fewest places."""
        return [place.id for place in reversed(self._places.get(owner, ()))]

    async def free(self, owner: str, by_admin: bool) -> None:
        """Delete all of a caller's tensors."""
        await self.look_on_disk(owner)
        await self.delete(owner, self._newest_first(owner), by_admin)

    async def renew(self, owner: str, ids: Sequence[str]) -> None:
        """Count this as a use of each. One that has expired stays so."""
        async for batch in self._own(owner, ids):
            for kept in batch:
                self.find(owner, kept.id)

    async def expire(self) -> None:
        await self.look_everywhere()
        grace = 2 * self.upkeep_seconds  # another server that uses a file says so at its upkeep
        for owner in list(self._places):
            async for ids in _in_batches(self._newest_first(owner)):
                old = [
                    x for x in self._here(owner, ids) if self._expired(x, grace if x.path else 0)
                ]
                self._remove(owner, old, self._losses.expired)
        await self.cache.remove_files()

    def _read_folder(self, owner: str) -> dict[str, _Found]:
        """This also puts off the expiry of each file whose tensor has been used here."""
        found, to_clock = {}, time.time() - time.monotonic() + self._idle_seconds
        for path, status in files_in(self._folder.kept / folder_of(owner)):
            kept, last_used, spec = self._entries.get(path.stem), status.st_mtime - to_clock, None
            with suppress(OSError, BadFile):
                if kept is None and last_used + self._idle_seconds * 2 < time.monotonic():
                    path.unlink()
                elif kept is None:
                    with closing(TensorFile(path)) as file:
                        spec = file.spec
                elif kept.last_used > last_used + self.upkeep_seconds / 8:
                    os.utime(path, (time.time(), kept.last_used + to_clock))
            found[path.stem] = _Found(path, last_used, spec)
        return found

    async def look_on_disk(self, owner: str) -> None:
        """Take in what other servers, and earlier ones, have done to this caller's files."""
        async with self._on_disk.setdefault(owner, asyncio.Lock()):
            written = list(self.cache.written.get(owner, ()))
            files = await self._folder.run(self._read_folder, owner)
            async for ids in _in_batches(list(files)):
                for id in ids:
                    path, last_used, spec = files[id]
                    if kept := self._entries.get(id):
                        kept.last_used = max(kept.last_used, last_used)
                    elif spec and not self._losses.cause(owner, id):
                        self._enter(owner, [Kept(id, owner, spec, path=path, last_used=last_used)])
            async for batch in _in_batches(written):
                lost = [x for x in batch if x.id not in files and self._entries.get(x.id) is x]
                for kept in lost:
                    self.cache.forget_file(kept)
                self._remove(owner, [x for x in lost if not x.is_in_memory], self._losses.deleted)

    async def look_everywhere(self) -> None:
        folders = await self._folder.run(
            lambda: [each.name for each in self._folder.kept.glob("*")]
        )
        for owner in {*map(caller_of, folders), *self.cache.written}:
            await self.look_on_disk(owner)

    @contextmanager
    def making(self, owner: str, tensors: Iterable[Kept]) -> Iterator[None]:
        """Hold room for these tensors while they are computed."""
        new = [each for each in tensors if each.id not in self._entries]
        with (
            self._memory.promising(owner, sum(each.fixed_size for each in new)),
            self._disk.promising(owner, sum(each.disk_size for each in new)),
        ):
            yield

    def add(self, owner: str, key: IdempotencyKey | None, made: Sequence[Kept]) -> list[Kept]:
        """The first tensor to be given an id keeps it. Gives the new ones, for `secure`."""
        new, now = [each for each in made if each.id not in self._entries], time.monotonic()
        if key:
            key.check_not_deleted()
            key.ids.update([each.id for each in new])
        self._enter(owner, new)
        for each in made:
            self._entries[each.id].last_used = now
        return new

    async def secure(self, owner: str, new: list[Kept]) -> None:
        """Make room in memory for new tensors and, if the server is stopping, write them out."""
        try:
            await self.cache.make_room()
            if self._writes_through:
                await self._write(new)
        except StoreFullError:
            await self.delete(owner, [each.id for each in new])
            raise

    async def _write(self, tensors: Iterable[Kept]) -> None:
        """A tensor that cannot be written does not keep the others from it."""
        pending, faults = iter(tensors), []

        async def write_some() -> None:
            for kept in pending:
                try:
                    await self.cache.write(kept)
                except StoreFullError as fault:
                    faults.append(fault)

        await asyncio.gather(*(write_some() for _ in range(THREADS // 2)))
        if faults:
            raise faults[0]

    async def hand_over(self) -> None:
        """Write every tensor out, and new ones from now on, for the next server to find."""
        self._writes_through = True
        await self._write([each for each in self._entries.values() if not self._expired(each)])
        await self.look_everywhere()
