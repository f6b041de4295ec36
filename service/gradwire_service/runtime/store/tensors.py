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
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from gradwire._core import StoreFullError, TensorSpec, UnknownTensorError, brief, bytes_of
from gradwire._wire import KeptDescription

from ...backends import Buffer
from .cache import Kept, TensorCache, fixed_bytes
from .files import BadFile, TensorFile
from .folder import THREADS, DataFolder, caller_of, files_in, folder_of
from .idempotency import IdempotencyKey, IdempotencyKeys
from .losses import Losses
from .quota import Quota
from .sizes import disk_bytes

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


async def _in_batches(items: Iterable[T]) -> AsyncIterator[T]:
    for count, item in enumerate(items, 1):
        if not count % _BATCH:
            await asyncio.sleep(0)
        yield item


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

    def _charge(self, kept: Kept, sign: int) -> None:
        self.sizes[kept.owner] += sign * bytes_of(kept.spec)
        self._disk.used[kept.owner] += sign * disk_bytes(kept.spec)
        self._memory.used[kept.owner] += sign * fixed_bytes(kept.spec)

    def _enter(self, kept: Kept) -> None:
        kept.number = next(self._numbers)
        self._places.setdefault(kept.owner, []).append(Place(kept.number, kept.id))
        self._entries[kept.id] = kept
        self._charge(kept, 1)
        self.cache.add(kept)

    def _remove(self, kept: Kept, cause: str) -> None:
        self._losses.add(kept.owner, kept.id, cause)
        places = self._places[kept.owner]
        del self._entries[kept.id], places[bisect.bisect_left(places, (kept.number,))]
        if kept.key:
            self.idempotency_keys.remove_id(kept.key, kept.id)
        self._charge(kept, -1)
        self.cache.release(kept)

    async def _own(self, owner: str, ids: list[str]) -> AsyncIterator[Kept]:
        """Those of these tensors that the owner has, here or on the disk."""
        if any(id not in self._entries or self._entries[id].owner != owner for id in ids):
            await self.look_on_disk(owner)
        async for id in _in_batches(ids):
            if (kept := self._entries.get(id)) and kept.owner == owner:
                yield kept

    async def delete(self, owner: str, ids: list[str]) -> None:
        async for kept in self._own(owner, ids):
            self._remove(kept, self._losses.deleted)
        await self.cache.remove_files()

    async def free(self, owner: str, by_admin: bool) -> None:
        """Delete all of a caller's tensors."""
        await self.look_on_disk(owner)
        async for kept in self._own(owner, [place.id for place in reversed(self.places(owner))]):
            self._remove(kept, self._losses.freed if by_admin else self._losses.deleted)
        await self.cache.remove_files()

    async def renew(self, owner: str, ids: list[str]) -> None:
        """Count this as a use of each. One that has expired stays so."""
        async for kept in self._own(owner, ids):
            if not self._expired(kept):
                kept.last_used = time.monotonic()

    async def expire(self) -> None:
        await self.look_everywhere()
        # The newest go first, since that moves the fewest places.
        async for kept in _in_batches(reversed(list(self._entries.values()))):
            # Another server that uses a file says so only at its own next upkeep.
            grace = 2 * self.upkeep_seconds if kept.path else 0
            if self._entries.get(kept.id) is kept and self._expired(kept, grace):
                self._remove(kept, self._losses.expired)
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
            async for id, (path, last_used, spec) in _in_batches(files.items()):
                if kept := self._entries.get(id):
                    kept.last_used = max(kept.last_used, last_used)
                elif spec and not self._losses.is_known(owner, id):
                    self._enter(Kept(id, owner, spec, path=path, last_used=last_used))
            async for kept in _in_batches(written):
                if kept.id not in files and self._entries.get(kept.id) is kept:
                    self.cache.forget_file(kept)
                    if not kept.is_in_memory:
                        self._remove(kept, self._losses.deleted)

    async def look_everywhere(self) -> None:
        folders = await self._folder.run(
            lambda: [each.name for each in self._folder.kept.glob("*")]
        )
        for owner in {*map(caller_of, folders), *self.cache.written}:
            await self.look_on_disk(owner)

    @contextmanager
    def making(self, owner: str, tensors: Iterable[KeptDescription]) -> Iterator[None]:
        """Hold room for these tensors while they are computed."""
        specs = [each.spec for each in tensors if each.id not in self._entries]
        with (
            self._memory.promising(owner, sum(map(fixed_bytes, specs))),
            self._disk.promising(owner, sum(map(disk_bytes, specs))),
        ):
            yield

    def add(
        self, owner: str, key: IdempotencyKey | None, made: Iterable[tuple[KeptDescription, Buffer]]
    ) -> list[Kept]:
        """The first tensor to be given an id keeps it. Gives the new ones, for `secure`."""
        if key:
            key.check_not_deleted()
        new = []
        for tensor, buffer in made:
            if tensor.id not in self._entries:
                new.append(Kept(tensor.id, owner, tensor.spec, buffer, key=key))
                self._enter(new[-1])
                if key:
                    key.ids.add(tensor.id)
            self._entries[tensor.id].last_used = time.monotonic()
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
