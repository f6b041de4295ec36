"""Machine code for this processor from LLVM's text, cached on disk and loaded into the process."""

import functools
import threading
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from ..cache import cached

folder = Path()  # of the cache, set by `compiler.use_cache`

_lock = threading.Lock()
_libraries: list[Any] = []  # dropping one would unload its code


@functools.cache
def converts_halves() -> bool:
    """Without F16C, LLVM would call a function that is not there."""
    return bool(llvm.get_host_cpu_features().get("f16c"))


class _Host:
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        target = llvm.Target.from_default_triple()
        # In this code model instructions read constants directly, which saves registers.
        self.machine = target.create_target_machine(cpu, features, reloc="pic", codemodel="small")
        self.linker = llvm.create_lljit_compiler(self.machine, use_jit_link=True)
        settings = Path(__file__).read_bytes()
        self.identity = repr((target.triple, cpu, features, llvm.llvm_version_info, settings))

    def compile(self, source: str, name: str) -> bytes:
        """Routines are emitted as they should run, so the only optimisation is unrolling."""
        module = llvm.parse_assembly(source, llvm.create_context())
        builder = llvm.create_pass_builder(self.machine, llvm.create_pipeline_tuning_options(2))
        passes = llvm.create_new_function_pass_manager()
        passes.add_loop_unroll_pass()
        passes.run(module.get_function(name), builder)
        return bytes(self.machine.emit_object(module))


_host = functools.cache(_Host)


def _object_code(source: str, name: str) -> bytes:
    return cached(folder, _host().identity + source, lambda: _host().compile(source, name), ".o")


def load(source: str, name: str) -> int:
    """The address of the function that has this name in `source`."""
    with _lock:
        library = llvm.JITLibraryBuilder().add_object_img(_object_code(source, name))
        library.add_current_process().export_symbol(name)
        _libraries.append(library.link(_host().linker, f"{name}{len(_libraries)}"))
        return int(_libraries[-1][name])
