"""Machine code for this processor from LLVM's text, cached on disk and loaded into the process."""

import ctypes
import functools
import hashlib
import inspect
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding as llvm

from gradwire._core import is_float

from ... import formulas
from ..cache import Memo, cached, compiled_once
from .builder import Builder

folder = Path()  # of the disk cache, set by the backend

# All that decides a function's text, besides the arguments that it is written for.
_SOURCES = [
    *sorted(Path(__file__).parent.glob("*.py")),
    *sorted((Path(__file__).parents[1] / "cpu").rglob("*.py")),
    *sorted(Path(formulas.__file__).parent.rglob("*.py")),
    Path(inspect.getfile(is_float)),
]
_SOURCES_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()

_NAME = "kernel"
_numbers = itertools.count()
# A linker keeps 9 KB for each function that it ever loaded, and only its own end frees that. It
# takes 120 KB itself, so a few functions share one, which ends with the last of them.
_FUNCTIONS_PER_LINKER = 16
# Unloading waits for any compilation, and the event loop may drop code. So the next load does it.
_dropped: list[Any] = []


class Code(NamedTuple):
    """A loaded function. It stays loaded for as long as either way to call it is referred to."""

    address: int
    call: Callable[..., None]
    call_holding_gil: Callable[..., None]


@functools.cache
def converts_halves() -> bool:
    """Without F16C, LLVM would call a function that is not there."""
    return bool(llvm.get_host_cpu_features().get("f16c"))


@functools.cache
def widest_lanes() -> int:
    """How many float32 lanes the widest register has, or two of the narrower ones."""
    return 16 if llvm.get_host_cpu_features().get("avx512f") else 8


class _Host:
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        target = llvm.Target.from_default_triple()
        # In this code model instructions read constants directly, which saves registers.
        self.machine = target.create_target_machine(cpu, features, reloc="pic", codemodel="small")
        # Functions are written as they should run, so LLVM need only tidy their variables.
        self._passes = llvm.create_new_function_pass_manager()
        self._passes.add_sroa_pass()
        self._passes.add_aggressive_dce_pass()
        versions = llvm.llvm_version_info, np.__version__, _SOURCES_DIGEST
        self.identity = repr((target.triple, cpu, features, versions))

    def compile(self, text: str) -> bytes:
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            options = llvm.create_pipeline_tuning_options(2)
            # A run leaves dead pointers in its pass builder, so each run needs a new one.
            with options, llvm.create_pass_builder(self.machine, options) as builder:
                self._passes.run(module.get_function(_NAME), builder)
            return bytes(self.machine.emit_object(module))


_first_host, _starting = functools.cache(_Host), threading.Lock()


def _host() -> _Host:
    with _starting:
        return _first_host()


def _spell(value: Any) -> str:
    """A name that means `value` in every process with these sources. Raises LookupError if none."""
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if isinstance(value, np.dtype):
        return f"{value.base.name}{value.shape}"
    if isinstance(value, tuple):
        return f"{type(value).__qualname__}({', '.join(map(_spell, value))})"
    if inspect.isfunction(value) and Path(value.__code__.co_filename) in _SOURCES:
        module, name = value.__module__, value.__qualname__
        if getattr(sys.modules[module], name, None) is value:
            return f"{module}.{name}"
    raise LookupError


@compiled_once
def load(write: Callable[..., Builder], *arguments: Hashable) -> Code:
    """The function that `write(*arguments)` gives."""
    text = functools.cache(lambda: write(*arguments).text(_NAME))
    try:
        key = _spell((write, *arguments))
    except LookupError:  # a closure, or a function from elsewhere
        key = text()
    return _load_cached(key, text)


_by_text: Memo[Code] = Memo()


def load_written(builder: Builder) -> Code:
    """For a function that takes little time to write, and that many arguments lead to."""
    text = builder.text(_NAME)
    key = hashlib.sha256(text.encode()).digest()
    return _by_text.get(key, lambda: _load_cached(text, lambda: text))


def load_uncached(builder: Builder) -> Code:
    """For a small function that a process loads once, perhaps with no CPU backend."""
    return _link(_host().compile(builder.text(_NAME)))


def _load_cached(key: str, text: Callable[[], str]) -> Code:
    host = _host()
    return _link(cached(folder, host.identity + key, lambda: host.compile(text()), ".o"))


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    return llvm.create_lljit_compiler(_host().machine, use_jit_link=True)


def _link(image: bytes) -> Code:
    _dropped.clear()
    number = next(_numbers)
    linker = _linker(number // _FUNCTIONS_PER_LINKER)
    linking = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
    library = linking.export_symbol(_NAME).link(linker, f"{_NAME}{number}")
    address = library[_NAME]
    # Without argument types, ctypes passes bytes and arrays by address, and does so fastest.
    call: Any = ctypes.CFUNCTYPE(None)(address)
    holding_gil: Any = ctypes.PYFUNCTYPE(None)(address)
    holding_gil.keeps = call
    weakref.finalize(call, _dropped.append, (library, linker)).atexit = False
    return Code(address, call, holding_gil)
