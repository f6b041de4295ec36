"""Compilation of kernels with Numba, cached on disk.

A kernel walks its arrays window by window and calls routines by address, so one serves every
formula and dtype.
"""

import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core import cgutils, serialize
from numba.core.compiler import CompileResult
from numba.extending import intrinsic
from numpy.typing import NDArray

from ..cache import cached, compiled_once
from . import jit
from .native import I64, SIGNATURE

F = TypeVar("F", bound=Callable[..., Any])
Table: TypeAlias = NDArray[np.int64]
Kernel: TypeAlias = Callable[..., None]

# Kernels allocate nothing, so they do without Numba's reference counting.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def use_cache(folder: Path) -> None:
    jit.folder = folder


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:24]


def subroutine(function: F) -> F:
    """A part of a kernel."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def _type(annotation: Any) -> Any:
    """Of an int, a Table, or a named tuple of ints."""
    if hasattr(annotation, "_fields"):
        return types.NamedUniTuple(types.int64, len(annotation._fields), annotation)
    return types.int64 if annotation is int else types.int64[:, ::1]


@compiled_once
def compiled(kernel: Kernel) -> Kernel:
    """Compile for the one signature in `kernel`'s annotations.

    This stores what Numba's own cache would. That one has no checksums, needs a writable folder,
    and misses a change to a subroutine in another file.
    """
    signature = tuple(_type(p.annotation) for p in inspect.signature(kernel).parameters.values())
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(kernel)
    context = dispatcher.targetctx
    versions = sys.version, numba.__version__, context.codegen().magic_tuple()
    key = repr((kernel.__module__, kernel.__qualname__, _source_digest(), versions))

    def compile() -> bytes:
        dispatcher.compile(signature)
        return bytes(serialize.dumps(dispatcher.overloads[signature]._reduce()))

    code = cached(jit.folder, key, compile, ".nbc")
    context.refresh()
    result = dispatcher.overloads.get(signature) or CompileResult._rebuild(
        context, *pickle.loads(code)
    )
    return cast(Kernel, result.entry_point)


def _typed_call(_: Any, address: Any, window: Any, views: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = cgutils.alloca_once_value(builder, args[2])
        function = builder.inttoptr(args[0], SIGNATURE.as_pointer())
        counts = cgutils.unpack_tuple(builder, args[1])
        builder.call(function, [builder.bitcast(table, I64.as_pointer()), *counts])
        return context.get_dummy_value()

    return types.none(types.int64, types.unliteral(window), types.unliteral(views)), emit


# call(address, window, views): run a routine from a kernel.
call: Callable[..., None] = intrinsic(_typed_call)
