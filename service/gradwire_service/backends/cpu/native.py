"""Routines: the inner loops, written as LLVM instructions and compiled for this processor.

A routine works on a window, which is some vectors of lanes that each take some steps. Its C
signature is (views, vectors, steps, lanes), and no count may be 0.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from . import jit

I32, I64, BYTES = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
SIGNATURE = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I64, I64, I64])
_PROTOTYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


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


def routine(emit: Callable[..., None], views: int) -> int:
    """The address of `emit(builder, window, *views)`, compiled."""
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
    return jit.load(str(module), function.name)


def call(address: int, window: Window, *views: View) -> None:
    table = np.array(views, np.int64)
    _PROTOTYPE(address)(table.ctypes.data, *window)
