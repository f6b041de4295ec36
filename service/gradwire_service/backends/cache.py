"""Compiled kernels in memory and on disk, and the rule that the event loop never compiles."""

import asyncio
import functools
import hashlib
import logging
import tempfile
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_CHECKSUM_BYTES = hashlib.sha256().digest_size

logger = logging.getLogger("gradwire")
_unwritable: set[Path] = set()


class NotCompiled(Exception):
    """The event loop needed a kernel that is not in memory. Run the call on a worker instead."""


def _on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def compiled_once(build: Callable[..., T]) -> Callable[..., T]:
    """Memoise `build`, with one thread building at a time and never the event loop's."""
    built: dict[tuple[Hashable, ...], T] = {}
    lock = threading.Lock()

    @functools.wraps(build)
    def get(*key: Hashable) -> T:
        if key not in built:
            if _on_event_loop():
                raise NotCompiled
            with lock:
                if key not in built:
                    built[key] = build(*key)
        return built[key]

    return get


def cached(folder: Path, key: str, compile: Callable[[], bytes], suffix: str = ".bin") -> bytes:
    """The code that `compile` gives, read from `folder` if a sound copy is there.

    `key` holds all that the code depends on. A file starts with a checksum of the key and the code,
    so one that was cut, altered or swapped for another is compiled again and replaced.
    """
    digest = hashlib.sha256(key.encode()).digest()
    path = folder / f"{digest.hex()[:24]}{suffix}"
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(digest + code).digest():
            return code
    code = compile()
    try:
        _write_whole(path, hashlib.sha256(digest + code).digest() + code)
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
