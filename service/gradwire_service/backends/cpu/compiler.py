"""Compilation of kernels with Numba, cached on disk."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
Table: TypeAlias = NDArray[np.int64]
Kernel: TypeAlias = Callable[..., None]

# Kernels allocate nothing, so they do without Numba's reference counting.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_TYPES = {int: types.int64, bool: types.boolean, Table: types.int64[:, ::1]}


def use_cache(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    numba.config.CACHE_DIR = str(folder)
    numba.config.LOOP_VECTORIZE = 0  # the vectors are explicit, so that pass only takes time


@functools.cache
def _source_digest() -> bytes:
    here = Path(__file__).parent
    sources = sorted([*here.glob("*.py"), *(here.parent.parent / "formulas").glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def _describe(part: Any) -> str:
    if isinstance(part, tuple):
        return f"({', '.join(map(_describe, part))})"
    return f"{part.__module__}.{part.__qualname__}" if hasattr(part, "__code__") else repr(part)


def _kernel_name(*parts: Hashable) -> str:
    """A name that changes with the parts, and with any source that a kernel may be made from."""
    return "k" + hashlib.sha256(_source_digest() + _describe(parts).encode()).hexdigest()[:24]


def subroutine(function: F) -> F:
    """A part of a kernel, inlined into it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    return cast(F, numba.njit(**options)(function))


def compile_kernel(function: Kernel, *key: Hashable) -> Kernel:
    """Compile for the one signature in `function`'s annotations. `key` is what it closes over."""

    def entry() -> None: ...

    # Numba would key the cache on a pickle of the closure, which differs in every process, and
    # would miss a change to a formula. It is given a bare function with a telling name instead.
    entry.__qualname__ = _kernel_name(function, *key)
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = FunctionCache(entry)
    parameters = inspect.signature(function).parameters.values()
    function.__qualname__ = entry.__qualname__  # kernels loaded from disk link by name
    return cast(Kernel, dispatcher.compile(tuple(_TYPES[each.annotation] for each in parameters)))
