"""How a kernel sees that its call has been cancelled."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .native import BYTES


def _typed_cancelled(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Atomic, so that LLVM does not move the load out of its loop.
        flag = builder.load_atomic(builder.inttoptr(args[0], BYTES), "monotonic", 1)
        return builder.icmp_unsigned("!=", flag, ir.IntType(8)(0))

    return types.boolean(types.int64), emit


# cancelled(address): whether the Cancellation at that address is set. The kernel then returns.
cancelled: Callable[[int], bool] = intrinsic(_typed_cancelled)
