"""The files that a load opens, and whether they have changed since."""

import functools
import hashlib
import os
import site
import stat
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeAlias

# By each file's path as it was opened, so that a swapped link shows. A missing file has None.
Stamps: TypeAlias = dict[Path, tuple[int, ...] | None]

_LIBRARIES = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
_UNWATCHED = tuple(f"{folder}/" for folder in ("/proc", "/sys", *_LIBRARIES))


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    stamp = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return stamp if stat.S_ISREG(found.st_mode) else None


def stamps_of(paths: Iterable[Path]) -> Stamps:
    return {path: _stamp(path) for path in paths}


class Opened:
    def __init__(self) -> None:
        self.stamps: Stamps = {}  # from before each was first read
        self._written: set[Path] = set()

    def add(self, path: Path) -> None:
        if path not in self.stamps and path not in self._written:
            self.stamps[path] = _stamp(path)

    def add_written(self, path: Path) -> None:
        """It is not watched, or each load would cause the next."""
        self._written.add(path)
        self.stamps.pop(path, None)

    def digest(self) -> str:
        """Of their contents alone, so replicas with the same files agree."""
        digests = set()
        for path in filter(self.stamps.get, self.stamps):
            with suppress(OSError), path.open("rb") as file:
                digests.add(hashlib.file_digest(file, "sha256").digest())
        return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


OPENED: ContextVar[Opened | None] = ContextVar("gradwire.opened", default=None)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not (opened := OPENED.get()) or isinstance(arguments[0], int):
        return
    path = Path(os.fsdecode(arguments[0])).absolute()
    # Of Python's own files only the operator's count, and importing.py adds those.
    if path.suffix in (".py", ".pyc") or str(path).startswith(_UNWATCHED):
        return
    (opened.add_written if arguments[2] & (os.O_CREAT | os.O_WRONLY) else opened.add)(path)


@functools.cache
def _start_auditing() -> None:
    sys.addaudithook(_audit)


@contextmanager
def noting(opened: Opened) -> Iterator[None]:
    """Add each file that this thread opens through Python meanwhile."""
    _start_auditing()
    token = OPENED.set(opened)
    try:
        yield
    finally:
        OPENED.reset(token)
