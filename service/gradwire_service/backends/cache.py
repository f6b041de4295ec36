"""Names for compiled kernels on disk, and the rule that the event loop never compiles."""

import asyncio
import functools
import hashlib
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class NotCompiled(Exception):
    """The event loop needed a kernel that is not in memory. Run the call on a worker instead."""


@functools.cache
def _source_digest() -> bytes:
    package = Path(__file__).parent.parent
    sources = (
        path
        for folder in ("formulas", "backends")
        for pattern in ("*.py", "*.cu*")
        for path in sorted((package / folder).rglob(pattern))
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def _describe(part: Any) -> str:
    if isinstance(part, tuple):
        return f"({', '.join(map(_describe, part))})"
    return f"{part.__module__}.{part.__qualname__}" if hasattr(part, "__code__") else repr(part)


def kernel_name(*parts: Hashable) -> str:
    """A name that changes with the parts, and with any source that a kernel may be made from."""
    return "k" + hashlib.sha256(_source_digest() + _describe(parts).encode()).hexdigest()[:24]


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
