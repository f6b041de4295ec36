"""Where each tensor's data is. Memory is a cache: it moves from the card to the host to the disk.

Tensors may fill half of each memory, and less while calls wait for it. Those of the caller who
holds most go first, starting with the one that has been unused for longest. A call that needs one
is admitted with the room for it, and brings it back. Only the event loop calls in here.
"""

import asyncio
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire._core import (
    OverloadedError,
    StoreFullError,
    TensorSpec,
    UnknownTensorError,
    brief,
    bytes_of,
)

from ...backends import Backend, Buffer
from ...buffers import BufferPool
from ..scheduling.admission import Admission, Share, Ticket
from .files import BadFile, Bytes, Stamp, TensorFile
from .folder import SUFFIX, DataFolder, folder_of, reporting_faults
from .idempotency import IdempotencyKey
from .saved import unreadable
from .sizes import disk_bytes, entry_bytes

_SMALL_BYTES = 1 << 14  # moving a tensor of this size out would gain too little
_PIECE_BYTES = 1 << 24  # that go from a card to the disk at a time
_MOST_SAVED = 256  # copies of saved data, each of which has its file open
_NOTHING = Share()


@dataclass(eq=False, slots=True)
class Kept:
    """A kept tensor or, if it has a `source`, a copy of saved data, whose `id` is the name."""

    id: str
    owner: str
    spec: TensorSpec
    buffer: Buffer | None = None  # on the backend's device, where calls can use it
    host: NDArray[Any] | None = None  # only if that device is a card
    path: Path | None = None
    source: TensorFile | None = None
    key: IdempotencyKey | None = None
    number: int = 0  # in its owner's listing
    last_used: float = field(default_factory=time.monotonic)
    holders: int = 1  # the store, and each call that is to read it
    readers: int = 0  # the calls that need its data to stay where it is
    moving: asyncio.Lock | None = None  # held while its data is copied

    size: int = field(init=False)  # the bytes of its data
    entry_size: int = field(init=False)
    disk_size: int = field(init=False)

    def __post_init__(self) -> None:
        spec = self.spec
        self.size, self.entry_size, self.disk_size = (
            bytes_of(spec),
            entry_bytes(spec),
            disk_bytes(spec),
        )

    @property
    def is_in_memory(self) -> bool:
        return self.buffer is not None or self.host is not None

    @property
    def fixed_size(self) -> int:
        """The memory that it never gives up."""
        return self.entry_size + (self.size if self.size <= _SMALL_BYTES else 0)


class _Memory:
    """The tensors that could leave one memory. Each caller's are in the order of their last use."""

    def __init__(self) -> None:
        self._tensors: dict[str, dict[Kept, bool]] = defaultdict(dict)
        self._sizes = Counter[str]()

    def add(self, kept: Kept) -> None:
        if kept.source or kept.size > _SMALL_BYTES:
            own = self._tensors[kept.owner]
            if not own.pop(kept, False):
                self._sizes[kept.owner] += kept.size
            own[kept] = True

    def discard(self, kept: Kept) -> None:
        if self._tensors[kept.owner].pop(kept, False):
            self._sizes[kept.owner] -= kept.size

    def next_to_go(self, spared: Kept | None) -> Kept | None:
        tensors = (kept for owner, _ in self._sizes.most_common() for kept in self._tensors[owner])
        return next((kept for kept in tensors if not kept.readers and kept is not spared), None)


class TensorCache:
    def __init__(
        self,
        backend: Backend,
        admission: Admission,
        buffers: BufferPool,
        folder: DataFolder,
        idle_seconds: float,
    ) -> None:
        self._backend, self._admission, self._buffers = backend, admission, buffers
        self._folder, self._idle_seconds = folder, idle_seconds
        self._host = _Memory()
        self._device = self._host if backend.on_host else _Memory()
        self.written: dict[str, set[Kept]] = defaultdict(set)  # those with a `path`, by owner
        self._saved: dict[Stamp, Kept] = {}
        self._unwanted: list[Path] = []
        self._newest: Kept | None = None  # which may stay whatever its size, unless a call waits
        self._moving_out: asyncio.Task[StoreFullError | None] | None = None
        admission.on_shortage = self._start_moving_out

    @property
    def size_bytes(self) -> int:
        return self._admission.kept.held.host + self._admission.kept.held.device

    def _cost(self, tensors: Iterable[Kept]) -> Share:
        host = device = 0
        for kept in tensors:
            host += kept.entry_size
            if kept.buffer and not self._backend.on_host:
                device += kept.size
            elif kept.is_in_memory:
                host += kept.size
        return Share(host, device=device)

    def _put(self, kept: Kept, buffer: Buffer | None, host: NDArray[Any] | None = None) -> None:
        before, kept.buffer, kept.host = self._cost([kept]), buffer, host
        self._device.discard(kept)
        self._host.discard(kept)
        if kept.is_in_memory:
            (self._device if buffer else self._host).add(kept)
        self._admission.settle(self._admission.kept, self._cost([kept]).plus(-before))

    def add(self, tensors: Sequence[Kept]) -> None:
        for kept in tensors:
            if kept.buffer:
                self._device.add(kept)
                self._newest = kept
            if kept.path:
                self.written[kept.owner].add(kept)
        self._admission.settle(self._admission.kept, self._cost(tensors))

    def copy_of(self, file: TensorFile, owner: str, name: str) -> Kept:
        """Saved data, which is read only if this version of its file is not in memory already.

        The caller must `release` it.
        """
        if kept := self._saved.pop(file.stamp, None):
            file.close()
        else:
            self.add([kept := Kept(name, owner, file.spec, source=file)])
        self._saved[file.stamp] = kept
        kept.holders += 1
        if len(self._saved) > _MOST_SAVED:
            self.release([self._saved.pop(next(iter(self._saved)))])
        return kept

    def drop_stale_copies(self) -> None:
        """An open file keeps its room on the disk, though it has been removed."""
        for stamp, kept in list(self._saved.items()):
            if kept.source and (not kept.is_in_memory or kept.source.has_changed):
                self.release([self._saved.pop(stamp)])

    def forget_file(self, kept: Kept) -> None:
        self.written[kept.owner].discard(kept)
        kept.path = None

    def release(self, tensors: Iterable[Kept]) -> None:
        """Each goes when its last holder has released it."""
        gone = []
        for kept in tensors:
            kept.holders -= 1
            if not kept.holders:
                gone.append(kept)
                self._drop(kept)
        if gone:
            self._admission.settle(self._admission.kept, -self._cost(gone))

    def _drop(self, kept: Kept) -> None:
        self._newest = None if kept is self._newest else self._newest
        self._device.discard(kept)
        self._host.discard(kept)
        if kept.source:
            kept.source.close()
        if kept.path:
            self._unwanted.append(kept.path)
            self.forget_file(kept)

    async def remove_files(self) -> None:
        """Those of the tensors that have gone."""

        def remove(paths: list[Path]) -> None:
            for path in paths:
                with suppress(OSError):
                    path.unlink()

        if paths := self._unwanted:
            self._unwanted = []
            await self._folder.run(remove, paths)

    def hold(self, tensors: Sequence[Kept]) -> None:
        """Until `let_go`, one that is deleted can still be read, and so stays counted."""
        for kept in tensors:
            if not kept.holders:
                self.add([kept])
            kept.holders += 1

    def let_go(self, tensors: Sequence[Kept]) -> None:
        now = time.monotonic()
        for kept in tensors:
            kept.last_used = now
        self.release(tensors)

    def room_to_bring_back(self, tensors: Sequence[Kept]) -> Share:
        if not (away := {kept for kept in tensors if kept.buffer is None}):
            return _NOTHING
        host = sum(kept.size for kept in away if kept.host is None)
        device = 0 if self._backend.on_host else sum(kept.size for kept in away)
        return Share(host, device=device)

    def begin_reading(self, tensors: Sequence[Kept]) -> None:
        """None of these moves out until `end_reading`."""
        for kept in tensors:
            kept.readers += 1

    def end_reading(self, tensors: Sequence[Kept]) -> None:
        for kept in tensors:
            kept.readers -= 1
            if kept.buffer:
                self._device.add(kept)
                self._newest = kept
        if tensors and self._is_crowded():
            self._start_moving_out()

    def _read(self, kept: Kept) -> Buffer:
        try:
            if kept.host is not None:
                host = kept.host
            elif kept.source:
                host = kept.source.read(self._buffers.take)
            elif kept.path:
                with closing(TensorFile(kept.path)) as file:
                    if file.spec != kept.spec or file.maker is None:
                        raise BadFile("is damaged")
                    host = file.read(self._buffers.take)
            else:
                raise FileNotFoundError
            with self._backend.session():
                return self._backend.upload(host)
        except MemoryError:
            raise OverloadedError("there is no memory left to bring a tensor back") from None
        except (BadFile, OSError) as error:
            if kept.source:
                raise unreadable(kept.id, error) from None
            cause = (
                "it was deleted" if type(error) is FileNotFoundError else unreadable("it", error)
            )
            raise UnknownTensorError(f"there is no kept tensor {brief(kept.id)}: {cause}") from None

    async def bring_back(self, tensors: Sequence[Kept], ticket: Ticket) -> None:
        """For a call that is reading them. The room for each then passes from its ticket."""
        for kept in tensors:
            if kept.buffer is None:
                room, kept.moving = self.room_to_bring_back([kept]), kept.moving or asyncio.Lock()
                async with kept.moving:
                    if kept.buffer is None:
                        self._put(kept, await self._folder.run(self._read, kept))
                ticket.give_back(room)

    def _pieces(self, kept: Kept) -> Iterator[Bytes]:
        size, buffer = kept.size, kept.buffer
        if buffer is None or self._backend.on_host:
            host = kept.host if buffer is None else self._on_host(buffer, size)
            yield np.ravel(host).view(np.uint8)  # type: ignore[arg-type]
            return
        for start in range(0, size, _PIECE_BYTES):
            part = buffer._replace(address=buffer.address + start)
            yield self._on_host(part, min(size - start, _PIECE_BYTES))

    def _on_host(self, buffer: Buffer, size: int) -> Bytes:
        with self._backend.session():
            return self._backend.download(buffer, np.dtype(np.uint8), (size,))

    def _write_file(self, kept: Kept) -> Path:
        path = self._folder.kept / folder_of(kept.owner) / (kept.id + SUFFIX)
        expiry = time.time() + kept.last_used + self._idle_seconds - time.monotonic()
        pieces = self._pieces(kept)
        with reporting_faults(), self._folder.written(kept.spec, kept.owner, pieces) as new:
            os.utime(new, (time.time(), expiry))
            self._folder.move(new, path)
        return path

    @contextmanager
    def _borrowing(self, kept: Kept) -> Iterator[asyncio.Lock]:
        """Keeps its memory counted while it is copied, which is no use of it."""
        kept.holders, kept.moving = kept.holders + 1, kept.moving or asyncio.Lock()
        try:
            yield kept.moving
        finally:
            self.release([kept])

    async def write(self, kept: Kept) -> None:
        """Put it on the disk, unless it is there or has gone. It stays in memory too."""
        if kept.holders and not (kept.path or kept.source):
            with self._borrowing(kept) as moving:
                async with moving:
                    if kept.path is None:
                        await self.remove_files()  # one may be of an earlier tensor with this id
                        kept.path = await self._folder.run(self._write_file, kept)
                        self.written[kept.owner].add(kept)
            await self.remove_files()

    async def _move_out(self, kept: Kept, host_has_room: bool) -> None:
        size, ticket = kept.size, Ticket(self._admission)
        with self._borrowing(kept) as moving, closing(ticket):
            host = None
            if kept.buffer and host_has_room and not self._backend.on_host:
                with suppress(OverloadedError, MemoryError):
                    ticket.take_now(size)
                    async with moving:
                        host = await self._folder.run(self._on_host, kept.buffer, size)
            if host is None:
                await self.write(kept)
            if not kept.readers and (host is not None or kept.path or kept.source):
                self._put(kept, None, host)

    def _is_crowded(self) -> bool:
        held, room = self._admission.kept.held, self._admission.room_for_kept()
        return held.host > room.host or held.device > room.device

    async def _move_some_out(self) -> StoreFullError | None:
        """Until the rest fit, or are in use. Gives the fault that stopped it, if one did."""
        while True:
            held, room = self._admission.kept.held, self._admission.room_for_kept()
            spared = None if self._admission.lacks_memory else self._newest
            kept = self._device.next_to_go(spared) if held.device > room.device else None
            kept = kept or (self._host.next_to_go(spared) if held.host > room.host else None)
            if kept is None:
                return None
            try:
                await self._move_out(kept, kept.size <= self._admission.host // 4)
            except StoreFullError as fault:
                return fault.with_traceback(None)

    def _start_moving_out(self) -> "asyncio.Task[StoreFullError | None]":
        if self._moving_out is None or self._moving_out.done():
            self._moving_out = asyncio.create_task(self._move_some_out())
        return self._moving_out

    async def make_room(self) -> None:
        """Wait until the tensors in memory fit. Raises if the disk cannot take the others."""
        if self._is_crowded() and (fault := await asyncio.shield(self._start_moving_out())):
            raise StoreFullError(str(fault))
