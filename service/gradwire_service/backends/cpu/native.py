"""Routines: the inner loops, written as LLVM instructions and compiled for this processor.

A routine works on a window, which is some vectors of lanes that each take some steps. Its C
signature is (views, vectors, steps, lanes), and no count may be 0.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir

I32, I64, BYTES = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
SIGNATURE = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I64, I64, I64])
_PROTOTYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)

_lock = threading.Lock()
_libraries: list[Any] = []  # dropping one would unload its code


class View(NamedTuple):
    """Where a window lies in memory: its address, then distances in bytes."""

    address: Any
    lane: Any
    vector: Any
    step: Any
    ahead: Any  # to memory that will be needed soon, and is fetched meanwhile


class Window(NamedTuple):
    vectors: Any
    steps: Any
    lanes: Any  # that are in use, in each vector


def declare(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.module.globals.get(name) or ir.Function(builder.module, signature, name)


@contextmanager
def loop(builder: Any, count: Any) -> Iterator[Any]:
    """Repeats the block `count` times, which is at least once, and gives its index."""
    before, body = builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(I64)
    index.add_incoming(I64(0), before)
    yield index
    following, after = builder.add(index, I64(1)), builder.append_basic_block()
    index.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_unsigned("!=", following, count), body, after)
    builder.position_at_end(after)


def place(builder: Any, view: View, vector: Any, step: Any) -> Any:
    offset = builder.add(builder.mul(vector, view.vector), builder.mul(step, view.step))
    return builder.gep(view.address, [offset])


def pointer(builder: Any, at: Any, kind: Any, offset: Any = 0) -> Any:
    offset = I64(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(at, [offset]), kind.as_pointer())


def prefetch(builder: Any, at: Any, view: View) -> None:
    """Into the second level of cache. An address outside the array does no harm."""
    args = [builder.gep(at, [view.ahead]), I32(0), I32(2), I32(1)]
    builder.call(declare(builder, "llvm.prefetch.p0", ir.VoidType(), args), args)


@functools.cache
def converts_halves() -> bool:
    """Without F16C, LLVM would call a function that is not there."""
    return bool(llvm.get_host_cpu_features().get("f16c"))


@functools.cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_default_triple()
    # In this code model instructions read constants directly, which saves registers.
    machine = target.create_target_machine(cpu, features, reloc="pic", codemodel="small")
    return machine, llvm.create_lljit_compiler(machine, use_jit_link=True)


def _unroll(function: Any, machine: Any) -> None:
    passes = llvm.create_new_function_pass_manager()
    passes.add_loop_unroll_pass()
    passes.run(function, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))


def routine(emit: Callable[..., None], views: int) -> int:
    """The address of `emit(builder, window, *views)`, compiled.

    It takes milliseconds, as LLVM optimises little but short loops, so it is not cached on disk.
    """
    module = ir.Module(context=ir.Context())
    function = ir.Function(module, SIGNATURE, "routine")
    builder = ir.IRBuilder(function.append_basic_block())
    table, *counts = function.args

    def view(number: int) -> View:
        fields = range(number * len(View._fields), (number + 1) * len(View._fields))
        address, *distances = (builder.load(builder.gep(table, [I64(k)])) for k in fields)
        return View(builder.inttoptr(address, BYTES), *distances)

    emit(builder, Window(*counts), *map(view, range(views)))
    builder.ret_void()
    with _lock:
        machine, jit = _jit()
        parsed = llvm.parse_assembly(str(module), llvm.create_context())
        _unroll(parsed.get_function("routine"), machine)
        library = llvm.JITLibraryBuilder().add_object_img(machine.emit_object(parsed))
        library.add_current_process().export_symbol("routine")
        _libraries.append(library.link(jit, f"routine{len(_libraries)}"))
        return int(_libraries[-1]["routine"])


def call(address: int, window: Window, *views: View) -> None:
    table = np.array(views, np.int64)
    _PROTOTYPE(address)(table.ctypes.data, *window)
