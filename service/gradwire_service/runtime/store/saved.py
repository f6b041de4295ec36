"""Saved data: tensors that have names, and last until they are removed.

The files are the only record, so every server that shares the folder sees the same.
"""

import asyncio
import errno
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gradwire._core import (
    DamagedDataError,
    ForbiddenError,
    InvalidArgumentError,
    Tensor,
    TensorSpec,
    UnknownTensorError,
    brief,
    bytes_of,
)

from .files import BadFile, Stamp, TensorFile
from .folder import SUFFIX, DataFolder, caller_of, files_in, folder_of, reporting_faults
from .quota import Quota
from .sizes import disk_bytes, in_blocks

SHARED = "shared/"
ADMINS = "role:admin"  # who has made a file that the operator put there. No key has that name.
_MOST_NAME_BYTES, _MOST_PARTS = 240, 8
_FORBIDDEN = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")


class Rights(NamedTuple):
    caller: str  # whose names are meant
    is_admin: bool = False


class Entry(NamedTuple):
    name: str
    maker: str
    stamp: Stamp
    spec: TensorSpec | None  # None if the file cannot be used
    fault: str = ""  # why not


def _fault_of(name: str) -> str | None:
    *folders, _ = parts = name.split("/")
    if _FORBIDDEN.search(name):
        return "has a backslash or a control character"
    if len(name.encode()) > _MOST_NAME_BYTES or len(parts) > _MOST_PARTS:
        return f"is past the limit of {_MOST_NAME_BYTES} bytes in {_MOST_PARTS} parts"
    if {"", ".", ".."}.intersection(parts):
        return "is empty, or has a part between slashes that is empty, . or .."
    if any(each.lower().endswith(SUFFIX) for each in folders):
        return f"has {SUFFIX} before a slash"
    return None


def check_name(name: str, field: str = "name") -> None:
    if fault := _fault_of(name):
        raise InvalidArgumentError(f"the name {brief(name)} {fault}", field)


def _unknown(name: str, field: str = "name") -> Exception:
    return UnknownTensorError(f"nothing is saved as {brief(name)}", field)


class SavedData:
    def __init__(self, folder: DataFolder, quota: Quota) -> None:
        self._folder, self._quota = folder, quota
        # The files as they were last seen, which serves only to count bytes and to list quickly.
        self._entries: dict[Path, Entry] = {}
        self.sizes = Counter[str]()  # the bytes of the data, by maker
        self._noting = asyncio.Lock()  # so that an old look at the folder undoes no newer change

    def _top(self, caller: str, name: str) -> Path:
        is_shared = name.startswith(SHARED)
        return self._folder.shared if is_shared else self._folder.callers / folder_of(caller)

    def _path(self, caller: str, name: str) -> Path:
        return self._top(caller, name) / (name.removeprefix(SHARED) + SUFFIX)

    def _entry(self, path: Path, status: os.stat_result) -> Entry:
        if (known := self._entries.get(path)) and known.stamp == Stamp.of(status):
            return known
        kind, *parts = path.relative_to(self._folder.root).with_suffix("").parts
        owner = None if kind == self._folder.shared.name else caller_of(parts.pop(0))
        name = "/".join(parts) if owner else SHARED + "/".join(parts)
        try:
            with closing(TensorFile(path)) as file:
                return Entry(name, owner or file.maker or ADMINS, file.stamp, file.spec)
        except (BadFile, OSError) as error:
            return Entry(name, owner or ADMINS, Stamp.of(status), None, _reason(error))

    def _look_at(self, path: Path) -> Entry | None:
        try:
            return self._entry(path, path.stat())
        except OSError:
            return None

    def _note(self, path: Path, entry: Entry | None) -> None:
        for each, sign in ((self._entries.pop(path, None), -1), (entry, 1)):
            if each:
                size = bytes_of(each.spec) if each.spec else each.stamp.size
                self.sizes[each.maker] += sign * size
                self._quota.used[each.maker] += sign * in_blocks(each.stamp.size)
        if entry:
            self._entries[path] = entry

    async def _note_now(self, paths: Iterable[Path]) -> None:
        async with self._noting:
            found = await self._folder.run(lambda: {each: self._look_at(each) for each in paths})
            for path, entry in found.items():
                self._note(path, entry)

    async def refresh(self) -> None:
        """Take in what the operator and other servers have changed."""

        def changes() -> dict[Path, Entry | None]:
            tops = self._folder.shared, self._folder.callers
            now = {path: self._entry(path, found) for top in tops for path, found in files_in(top)}
            changed = {path: each for path, each in now.items() if each != self._entries.get(path)}
            return {**dict.fromkeys(self._entries.keys() - now.keys()), **changed}

        async with self._noting:
            for path, entry in (await self._folder.run(changes)).items():
                self._note(path, entry)

    async def listing(self, caller: str) -> list[Entry]:
        """What the caller can load, by name."""
        await self.refresh()
        entries = self._entries.values()
        own = (each for each in entries if each.maker == caller or each.name.startswith(SHARED))
        return sorted((each for each in own if not _fault_of(each.name)), key=lambda e: e.name)

    async def open(self, caller: str, name: str, field: str) -> TensorFile:
        check_name(name, field)
        try:
            return await self._folder.run(TensorFile, self._path(caller, name))
        except (FileNotFoundError, NotADirectoryError):
            raise _unknown(name, field) from None
        except (BadFile, OSError) as error:
            raise unreadable(name, error, field) from None

    def _check_may_change(self, rights: Rights, name: str) -> Entry | None:
        entry = self._look_at(self._path(rights.caller, name))
        if entry and entry.maker != rights.caller and not rights.is_admin:
            raise ForbiddenError(f"only its maker or an admin can change {brief(name)}", "name")
        return entry

    async def save(self, rights: Rights, name: str, tensor: Tensor) -> Entry:
        """It is on the disk when this returns."""
        check_name(name)
        path, folder, size = self._path(rights.caller, name), self._folder, disk_bytes(tensor.spec)

        def write() -> Entry:
            data = [np.ravel(tensor.data).view(np.uint8)]  # type: ignore[arg-type]
            with reporting_faults(), folder.written(tensor.spec, rights.caller, data) as new:
                stamp = Stamp.of(new.stat())
                with folder.locked():
                    self._check_may_change(rights, name)
                    folder.move(new, path)
            return Entry(name, rights.caller, stamp, tensor.spec)

        old = await folder.run(self._check_may_change, rights, name)
        freed = in_blocks(old.stamp.size) if old and old.maker == rights.caller else 0
        with self._quota.promising(rights.caller, size - freed):
            entry = await folder.run(write)
            await self._note_now([path])
        return entry

    async def remove(self, rights: Rights, name: str) -> None:
        check_name(name)
        path = self._path(rights.caller, name)

        def remove() -> None:
            if not self._look_at(path):
                raise _unknown(name)
            with reporting_faults(), self._folder.locked():
                self._check_may_change(rights, name)
                self._folder.remove(path, self._top(rights.caller, name))

        await self._folder.run(remove)
        await self._note_now([path])

    def _give(self, entry: Entry, heir: str) -> None:
        source, target = self._path(entry.maker, entry.name), self._path(heir, entry.name)
        if source != target:
            with self._folder.locked():
                if target.exists():
                    raise FileExistsError(errno.EEXIST, "the name has just been taken")
                self._folder.move(source, target)
                self._folder.remove(source, self._folder.callers)
            return
        # The maker of a shared name is in its file, which is therefore written again.
        with (
            suppress(BadFile),
            closing(TensorFile(source)) as old,
            self._folder.written(old.spec, heir, old.pieces()) as new,
            self._folder.locked(),
        ):
            if old.maker == entry.maker and Stamp.of(source.stat()) == old.stamp:
                self._folder.move(new, target)

    async def hand_over(self, caller: str, heir: str) -> list[str]:
        """Make all that one caller has saved another's. Gives the names."""
        entries = [each for each in await self.listing(caller) if each.maker == caller]
        taken = {each.name for each in await self.listing(heir) if each.maker == heir}
        if both := sorted(taken.intersection(each.name for each in entries)):
            raise InvalidArgumentError(f"both callers have saved {brief(both)}; remove one", "to")
        try:
            with reporting_faults():
                for entry in entries:
                    await self._folder.run(self._give, entry, heir)
        finally:
            await self.refresh()
        return [each.name for each in entries]


def _reason(error: Exception) -> str:
    return f"cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error)


def unreadable(name: str, error: Exception, field: str | None = None) -> Exception:
    return DamagedDataError(f"the file of {brief(name)} {_reason(error)}", field)
