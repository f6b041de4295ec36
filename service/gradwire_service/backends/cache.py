"""Compiled kernels in memory and on disk, and the rule that the event loop never compiles."""

import asyncio
import functools
import hashlib
import logging
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")

MOST_LOADED = 1024  # kernels in each memo. A plan holds on to its own.
MOST_DISK_BYTES = 256 << 20  # in each folder
_LEAST_FILE_BYTES = 64 << 10  # that a file counts for, which limits their number too
_NAME_DIGITS = 24
_CHECKSUM_BYTES = hashlib.sha256().digest_size

logger = logging.getLogger("gradwire")
_unwritable: set[Path] = set()
_room = Counter[Path]()  # the bytes that may be written to a folder before it is looked at again


class NotCompiled(Exception):
    """The event loop needed a kernel that is not in memory. Run the call on a worker instead."""


def refuse_event_loop() -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise NotCompiled


class Memo(Generic[T]):
    """What has been built, with one thread building at a time and never the event loop's."""

    def __init__(self) -> None:
        self._built: LRUCache[Hashable, T] = LRUCache(MOST_LOADED)
        self._using, self._building = threading.Lock(), threading.Lock()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        with self._using, suppress(KeyError):
            return self._built[key]
        refuse_event_loop()
        with self._building:
            with self._using, suppress(KeyError):
                return self._built[key]
            result = build()
            with self._using:
                self._built[key] = result
            return result


def compiled_once(build: Callable[..., T]) -> Callable[..., T]:
    """`build`, with a Memo by its arguments."""
    memo: Memo[T] = Memo()
    return functools.wraps(build)(lambda *key: memo.get(key, lambda: build(*key)))


def cached(folder: Path, key: str, compile: Callable[[], bytes], suffix: str = ".bin") -> bytes:
    """The code that `compile` gives, read from `folder` if a sound copy is there.

    `key` holds all that the code depends on. A file starts with a checksum of the key and the code,
    so one that was cut, altered or swapped for another is compiled again and replaced.
    """
    digest = hashlib.sha256(key.encode()).digest()
    path = folder / f"{digest.hex()[:_NAME_DIGITS]}{suffix}"
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(digest + code).digest():
            return code
    code = compile()
    try:
        _write_whole(path, hashlib.sha256(digest + code).digest() + code)
        _room[folder] -= max(len(code) + _CHECKSUM_BYTES, _LEAST_FILE_BYTES)
        if _room[folder] < 0:  # listing a full folder takes longer than compiling a kernel
            _room[folder] = room = MOST_DISK_BYTES // 64
            _trim(folder, MOST_DISK_BYTES - room)
    except OSError as error:
        if folder not in _unwritable:
            _unwritable.add(folder)
            logger.warning("cannot cache kernels in %s, so each start compiles: %s", folder, error)
    return code


def _write_whole(path: Path, code: bytes) -> None:
    """Replicas may share the folder, so the file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
        draft = Path(drafts, path.name)
        draft.write_bytes(code)
        draft.replace(path)


def _trim(folder: Path, most: int) -> None:
    """Delete the kernels that were read least recently, until the rest fit."""
    files = []
    for path in folder.glob("[0-9a-f]" * _NAME_DIGITS + ".*"):
        with suppress(FileNotFoundError):  # another replica has just deleted it
            status = path.stat()
            files.append((status.st_atime_ns, max(status.st_size, _LEAST_FILE_BYTES), path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > most:
            path.unlink(missing_ok=True)
