"""Compiled kernels in memory and on disk, and the rule that the event loop never compiles."""

import asyncio
import functools
import tempfile
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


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


def write_whole(path: Path, code: bytes) -> None:
    """Replicas may share the folder, so the file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(code)
    Path(draft.name).replace(path)
