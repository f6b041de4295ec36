"""Writes one LLVM function as text: integer arithmetic, variables, loops and branches.

llvmlite's own builder makes several objects for each instruction, which is many times slower.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from ..cancellation import WAIT_OFFSET

WIDTH = 8  # the lanes in a vector, unless a builder is given another number
STREAM_ALIGNMENT = 32
_RARITY = 1000  # LLVM keeps a rare branch, and the registers that it spills, out of a loop's way

Int: TypeAlias = "Register | int"  # addresses are integers too


@dataclass(eq=False)
class _Scope:
    """The body of the function, of a loop or of a branch."""

    depth: int
    floor: int  # the depth that instructions may rise to: out of loops, but not out of a branch
    lines: list[str] = field(default_factory=list)
    is_open: bool = True


_FOLDED = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "icmp sgt": operator.gt,
}


def _operator(name: str, neutral: int | None = None) -> Callable[[Register, Int], Register]:
    def method(self: Register, other: Int) -> Register:
        if "float" in self.type or "double" in self.type:
            return self.builder.compute(self.type, f"f{name} {{}}, {{.name}}", self, other)
        first, second = self.number, self.builder.register(other).number
        if second is not None and second == neutral:
            return self
        # LLVM would not see through a constant that is computed in another block.
        type = "i1" if name.startswith("icmp") else self.type
        if first is not None and second is not None and name in _FOLDED:
            return self.builder.literal(type, str(int(_FOLDED[name](first, second))))
        return self.builder.compute(type, name + " {}, {.name}", self, other)

    return method


@dataclass(eq=False, slots=True)
class Register:
    """A value of the function. Floats have +, -, * and /. Integers have all the operators but /,
    and only positive ones may be divided.
    """

    builder: Builder
    type: str
    name: str
    scope: _Scope

    __add__ = __radd__ = _operator("add", 0)
    __mul__ = __rmul__ = _operator("mul", 1)
    __sub__, __floordiv__, __mod__ = _operator("sub", 0), _operator("udiv", 1), _operator("urem")
    __truediv__ = _operator("div")
    __and__, __or__ = _operator("and"), _operator("or")
    __lt__, __gt__ = _operator("icmp slt"), _operator("icmp sgt")
    equals, differs = _operator("icmp eq"), _operator("icmp ne")

    @property
    def number(self) -> int | None:
        """Its value, if it is a constant integer."""
        return int(self.name) if self.type == "i64" and self.name[0] in "-0123456789" else None

    def __bool__(self) -> bool:
        raise TypeError("Python cannot branch on a register; use when() or select()")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Variable:
    """A value that a loop or a branch may change. LLVM keeps it in a register."""

    def __init__(self, builder: Builder, initial: Int) -> None:
        self._builder, self._type = builder, builder.register(initial).type
        self._slot = builder.allocate(self._type)
        self.set(initial)

    def get(self) -> Register:
        return self._builder.do(self._type, f"load {self._type}, {self._slot}")

    def set(self, value: Int) -> None:
        self._builder.do("void", "store {}, {}", value, self._slot)


class Builder:
    """A function of integers that returns nothing. A template has a {} for each operand."""

    def __init__(self, arguments: int, lanes: int = WIDTH) -> None:
        self.lanes = lanes  # of the vectors that formulas are emitted on
        self._scopes, self._numbers = [_Scope(0, 0)], itertools.count()
        self._allocations: list[str] = []
        self._declarations: dict[str, None] = {}
        self._computed: dict[str, Register] = {}
        self.known: dict[Hashable, Register] = {}  # for callers; an entry lasts as its scope does
        # For callers too: how to write an entry of `known` where it is first needed.
        self.deferred: dict[Hashable, Callable[[], Register]] = {}
        self.arguments = [self.literal("i64", f"%argument{k}") for k in range(arguments)]

    def text(self, name: str) -> str:
        arguments = ", ".join(map(str, self.arguments))
        head = f'define void @{name}({arguments}) nounwind "probe-stack"="inline-asm" {{'
        body = *self._allocations, *self._scopes[0].lines, "ret void"
        return "\n".join((*self._declarations, head, *body, "}"))

    @contextmanager
    def one_lane(self) -> Iterator[None]:
        """Meanwhile formulas are emitted on vectors of one lane, and no wider value is known."""
        outside = self.known, self.lanes
        self.known, self.lanes = {}, 1
        yield
        self.known, self.lanes = outside

    # Instructions

    def literal(self, type: str, text: str) -> Register:
        return Register(self, type, text, self._scopes[0])

    def register(self, value: Int) -> Register:
        return value if isinstance(value, Register) else self.literal("i64", str(value))

    def _append(self, scope: _Scope, type: str, text: str) -> Register:
        name = f"%v{next(self._numbers)}"
        scope.lines.append(text if type == "void" else f"{name} = {text}")
        return Register(self, type, name, scope)

    def do(self, type: str, template: str, *operands: Int) -> Register:
        """An instruction that reads or changes memory, and so stays where it is."""
        return self._append(self._scopes[-1], type, template.format(*map(self.register, operands)))

    def compute(self, type: str, template: str, *operands: Int) -> Register:
        """A pure instruction. It is written once, and outside the loops that do not change it."""
        registers = list(map(self.register, operands))
        text = template.format(*registers)
        found = self._computed.get(text)
        if found is None or not found.scope.is_open:
            depth = max(self._scopes[-1].floor, *(each.scope.depth for each in registers))
            found = self._computed[text] = self._append(self._scopes[depth], type, text)
        return found

    def cast(self, name: str, value: Int, type: str) -> Register:
        return self.compute(type, f"{name} {{}} to {type}", value)

    def call(self, type: str, name: str, *operands: Int, pure: bool = True) -> Register:
        """Call an intrinsic or a function of the C library."""
        types = ", ".join(self.register(each).type for each in operands)
        self._declarations[f"declare {type} @{name}({types})"] = None
        template = f"call {type} @{name}({', '.join(['{}'] * len(operands))})"
        return (self.compute if pure else self.do)(type, template, *operands)

    def call_address(self, address: Int, *operands: Int, returns: str = "void") -> Register:
        """Call a function of integers, such as another that a Builder wrote."""
        template = f"call {returns} {{.name}}({', '.join(['{}'] * len(operands))})"
        return self.do(returns, template, self.pointer(address), *operands)

    def select(self, condition: Register, yes: Int, no: Int) -> Register:
        return self.compute(self.register(yes).type, "select {}, {}, {}", condition, yes, no)

    def min(self, x: Int, y: Int) -> Register:
        return self.call("i64", "llvm.smin.i64", x, y)

    def max(self, x: Int, y: Int) -> Register:
        return self.call("i64", "llvm.smax.i64", x, y)

    def is_below(self, position: Int, size: Int) -> Register:
        """A negative position is not."""
        return self.compute("i1", "icmp ult {}, {.name}", position, size)

    # Memory, which need not be aligned

    def allocate(self, type: str, alignment: str = "") -> Register:
        slot = self.literal("ptr", f"%v{next(self._numbers)}")
        self._allocations.append(f"{slot.name} = alloca {type}{alignment}")
        return slot

    def stack(self, size: int) -> Register:
        """The address of `size` bytes that start a cache line."""
        return self.cast("ptrtoint", self.allocate(f"[{size} x i8]", ", align 64"), "i64")

    def pointer(self, address: Int) -> Register:
        return self.cast("inttoptr", address, "ptr")

    def load(self, type: str, address: Int) -> Register:
        return self.do(type, f"load {type}, {{}}, align 1", self.pointer(address))

    def store(self, value: Register, address: Int) -> None:
        self.do("void", "store {}, {}, align 1", value, self.pointer(address))

    def stream(self, value: Register, address: Int) -> None:
        """A store that passes the caches by. The address must be a multiple of STREAM_ALIGNMENT."""
        template = f"store {{}}, {{}}, align {STREAM_ALIGNMENT}, !nontemporal !{{{{i32 1}}}}"
        self.do("void", template, value, self.pointer(address))

    def prefetch(self, address: Int) -> None:
        """Fetch into the second level of cache. An address outside any array does no harm."""
        options = (self.literal("i32", each) for each in "021")
        self.call("void", "llvm.prefetch.p0", self.pointer(address), *options, pure=False)

    # Control flow

    def _label(self) -> str:
        return f"block{next(self._numbers)}"

    def _jump(self, instruction: str, following: str) -> None:
        self._scopes[-1].lines += instruction, f"{following}:"

    @contextmanager
    def _scope(self, *, is_loop: bool = False) -> Iterator[None]:
        outer, known = self._scopes[-1], len(self.known)
        scope = _Scope(outer.depth + 1, outer.floor if is_loop else outer.depth + 1)
        self._scopes.append(scope)
        yield
        self._scopes.pop().is_open = False
        outer.lines += scope.lines
        while len(self.known) > known:
            self.known.popitem()

    @contextmanager
    def when(self, condition: Register, *, rare: bool = False) -> Iterator[None]:
        body, after = self._label(), self._label()
        weights = f', !prof !{{!"branch_weights", i32 1, i32 {_RARITY}}}' if rare else ""
        self._jump(f"br {condition}, label %{body}, label %{after}{weights}", body)
        with self._scope():
            yield
        self._jump(f"br label %{after}", after)

    def either(
        self,
        condition: Register,
        yes: Callable[[], object],
        no: Callable[[], object],
        *,
        rare: bool = False,
    ) -> None:
        after = self._label()
        with self.when(condition, rare=rare):
            yes()
            self._jump(f"br label %{after}", self._label())
        with self._scope():
            no()
        self._jump(f"br label %{after}", after)

    def check_cancellation(self, flags: Int) -> None:
        """What `Cancellation.check` does, but that the function returns where that would raise."""
        either = self.do("i16", "load atomic i16, {} monotonic, align 2", self.pointer(flags))
        with self.when(either.differs(0), rare=True):
            wait = self.load("i64", self.register(flags) + WAIT_OFFSET)
            self.return_if(self.call_address(wait, flags, returns="i64").differs(0))

    def return_if(self, condition: Register) -> None:
        with self.when(condition, rare=True):
            self._jump("ret void", self._label())

    @contextmanager
    def repeat(self, again: Callable[[], Register]) -> Iterator[None]:
        """Runs the block, and again for as long as the condition holds after it."""
        body, after = self._label(), self._label()
        with self._scope(is_loop=True):
            self._jump(f"br label %{body}", body)
            yield
            self._jump(f"br {again()}, label %{body}, label %{after}", after)

    @contextmanager
    def loop(self, stop: Int, step: Int = 1, start: Int = 0) -> Iterator[Register]:
        """Runs the block for each index of a range, which may not be empty."""
        index = Variable(self, start)
        goes_on = Register.differs if step in (1, -1) else Register.__lt__
        with self.repeat(lambda: goes_on(index.get(), stop)):
            current = index.get()
            yield current
            index.set(current + step)
