"""The data folder, which several servers may share. Everything here waits for the disk.

    shared/NAME.npy           saved for everyone, or put there by the operator
    callers/CALLER/NAME.npy   saved for one caller
    kept/CALLER/ID.npy        a kept tensor. Its time of modification is when it expires
    tmp/RANDOM/               files that one server is still writing
    lock                      held while a saved name changes

A file is written in tmp/, flushed, and then renamed. So a name holds a whole file or none.
"""

import asyncio
import errno
import fcntl
import logging
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from gradwire._core import StoreFullError, TensorSpec

from .files import Bytes, write_tensor

T = TypeVar("T")

SUFFIX = ".npy"
THREADS = 16

logger = logging.getLogger("gradwire")


def folder_of(caller: str) -> str:
    """Capitals are marked, since some file systems would take Ann's folder for ann's."""
    return "".join(f"+{c}" if c != c.lower() else c for c in caller).replace(":", "=")


def caller_of(folder: str) -> str:
    return folder.replace("+", "").replace("=", ":")


def files_in(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Each .npy file at any depth. Those that go meanwhile are left out."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names if name.endswith(SUFFIX)):
            with suppress(OSError):
                yield path, path.stat()


def _open_private(path: Path, flags: int = 0) -> BinaryIO:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600), "wb")


def _flush_folder(folder: Path) -> None:
    """A new name, or the loss of one, survives a power cut only after this."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    for each in reversed([folder, *folder.parents]):
        if not each.is_dir():
            each.mkdir(0o700, exist_ok=True)
            _flush_folder(each.parent)


@contextmanager
def reporting_faults() -> Iterator[None]:
    """A caller is told why a write failed, and not where."""
    try:
        yield
    except OSError as error:
        logger.warning("cannot write to the data folder: %s", error)
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = "the server's disk is full" if is_full else "the server cannot write to its disk"
        raise StoreFullError(f"{cause}: {error.strerror} (GRADWIRE_DATA_DIR)") from None


class DataFolder:
    def __init__(self, root: Path, is_private: bool) -> None:
        """A private server's kept tensors go when it does, and no other server finds them."""
        self.root, self._own = root, root / "tmp" / secrets.token_hex(8)
        self.shared, self.callers = root / "shared", root / "callers"
        self.kept = (self._own if is_private else root) / "kept"
        self._threads = ThreadPoolExecutor(THREADS, "gradwire-disk")
        self._alive: BinaryIO | None = None  # a file that is locked while this server runs
        try:
            self._open()
        except OSError as error:
            logger.warning("nothing can be saved, nor outlast a restart: %s. See --data-dir", error)

    def _open(self) -> None:
        _make_folder(self.shared)
        with self.locked():
            for left in self._own.parent.glob("*"):
                # A server that is running holds its lock, and then this raises.
                with suppress(OSError), _open_private(left / "lock") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(left)
            _make_folder(self._own)
            self._alive = _open_private(self._own / "lock")
            fcntl.flock(self._alive, fcntl.LOCK_EX)

    @property
    def is_usable(self) -> bool:
        return self._alive is not None

    def room(self) -> int:
        """The bytes that it holds, and those that are free."""
        held = sum(status.st_size for _, status in files_in(self.root))
        return held + shutil.disk_usage(self.root).free

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        shutil.rmtree(self._own, ignore_errors=True)
        if self._alive:
            self._alive.close()

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Do work that waits for the disk, off the event loop."""
        return await asyncio.wrap_future(self._threads.submit(work, *arguments))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against the other threads of this server, and of any that shares the folder."""
        with _open_private(self.root / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def written(self, spec: TensorSpec, maker: str, data: Iterable[Bytes]) -> Iterator[Path]:
        """Gives a whole file on the disk. It is removed afterwards, unless it has been moved."""
        if not self.is_usable:  # the operator may have mended it
            self._open()
        path = self._own / secrets.token_hex(8)
        try:
            with _open_private(path, os.O_EXCL) as file:
                write_tensor(file, spec, maker, data)
                file.flush()
                os.fsync(file.fileno())
            yield path
        finally:
            path.unlink(missing_ok=True)

    def move(self, source: Path, target: Path) -> None:
        _make_folder(target.parent)
        source.replace(target)
        _flush_folder(target.parent)

    def remove(self, path: Path, top: Path) -> None:
        """Remove a file, and the folders below `top` that this leaves empty."""
        path.unlink(missing_ok=True)
        _flush_folder(path.parent)
        with suppress(OSError):
            for folder in path.parents[: len(path.parents) - len(top.parents) - 1]:
                folder.rmdir()
