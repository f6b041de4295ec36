"""Loops and branches over symbolic values, for routines that follow one vector at a time."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from ...formulas.elements import Words
from ...formulas.symbolic import Value
from .access import SLOT, Kind, Record, load, store, symbols
from .lowering import any_lane, lower
from .native import I64, View, loop, place, prefetch

_FIRST = I64(0)


def on_stack(builder: Any, record: Record, vectors: Any, steps: Any) -> View:
    """Room for a record at each step of each vector."""
    size = I64(SLOT * len(record))
    pitch = builder.mul(steps, size)
    memory = builder.alloca(ir.IntType(8), builder.mul(vectors, pitch))
    memory.align = SLOT
    return View(memory, None, pitch, size, None)


class _Fold(NamedTuple):
    builder: Any  # just before the loop
    known: dict[Value, Any]  # there
    stores: list[tuple[Any, Kind, Words]]  # put off until it is clear which words stay the same


class Lanes:
    """Emits the work of one vector in a window of `steps`."""

    def __init__(self, builder: Any, vector: Any, steps: Any) -> None:
        self._builder, self._vector, self._steps = builder, vector, steps
        self._known: dict[Value, Any] = {}
        self._fold: _Fold | None = None
        self._unmet: Words = ()

    def _value(self, node: Value) -> Any:
        if node in self._known:
            return self._known[node]
        if node.op == "rarely" and node.args[0] in self._unmet:
            value = self._value(node.args[2])
        elif node.op == "rarely":
            value = self._rarely(*node.args)
        else:
            args, fold = self._values(node.args), self._fold
            if fold and all(arg in fold.known for arg in node.args):
                value = fold.known[node] = lower(fold.builder, node, args)
            else:
                value = lower(self._builder, node, args)
        self._known[node] = value
        return value

    def _values(self, words: Words) -> list[Any]:
        return [self._value(word) for word in words]

    def _rarely(self, condition: Value, rare: Value, usual: Value) -> Any:
        builder, (mask, value) = self._builder, self._values((condition, usual))
        skipped = builder.block
        with builder.if_then(any_lane(builder, mask), likely=False), self._scope():
            mixed, taken = builder.select(mask, self._value(rare), value), builder.block
        result = builder.phi(value.type)
        result.add_incoming(value, skipped)
        result.add_incoming(mixed, taken)
        return result

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """What is emitted inside is not there for the code that follows."""
        outside, self._known = self._known, dict(self._known)
        yield
        self._known = outside

    def _named(self, like: Words, vectors: Iterable[Any]) -> Words:
        words = symbols(tuple(word.dtype for word in like))
        self._known.update(zip(words, vectors, strict=True))
        return words

    def assume(self, nodes: Words, equal: Words) -> None:
        self._known.update(zip(nodes, self._values(equal), strict=True))

    def load(self, view: View, kind: Kind, step: Any = _FIRST) -> Words:
        at = place(self._builder, view, self._vector, step)
        return self._named(symbols(kind), load(self._builder, at, kind))

    def store(self, view: View, kind: Kind, words: Words, step: Any = _FIRST) -> None:
        at = place(self._builder, view, self._vector, step)
        if self._fold:
            self._fold.stores.append((at, kind, words))
        else:
            store(self._builder, at, kind, self._values(words))

    def prefetch(self, view: View, step: Any) -> None:
        prefetch(self._builder, place(self._builder, view, self._vector, step), view)

    def fold(
        self, state: Words, advance: Callable[[Words, Any], Words], *, backward: bool = False
    ) -> Words:
        """`state` after `advance(state, step)` at every step. What no step changes is done once."""
        builder, initial, outside = self._builder, self._values(state), self._known
        start = builder.block
        with loop(builder, self._steps) as step, self._scope():
            self._fold = fold = _Fold(ir.IRBuilder(), outside, [])
            fold.builder.position_before(start.terminator)
            carried = [builder.phi(each.type) for each in initial]
            if backward:
                step = builder.sub(builder.sub(self._steps, I64(1)), step)
            before = self._named(state, carried)
            after = advance(before, step)
            for old, new, first in zip(before, after, initial, strict=True):
                if old is new:
                    self._known[old] = outside[old] = first
            for at, kind, words in fold.stores:
                store(builder, at, kind, self._values(words))
            final, self._fold = self._values(after), None
            for phi, first, following in zip(carried, initial, final, strict=True):
                phi.add_incoming(first, start)
                phi.add_incoming(following, builder.block)
        return self._named(state, final)

    def if_all(self, condition: Value, yes: Callable[[], None], no: Callable[[], None]) -> None:
        """One or the other, for all the lanes."""
        fails = any_lane(self._builder, self._value(~condition))
        with self._builder.if_else(fails, likely=False) as branches:
            for branch, emit in zip(branches, (no, yes), strict=True):
                with branch, self._scope():
                    emit()

    def twice(self, conditions: Words, emit: Callable[[], None]) -> None:
        """Emit a version for when no lane meets these rare conditions, and one for when some do."""

        def usual() -> None:
            self._unmet = conditions
            emit()
            self._unmet = ()

        if conditions:
            self.if_all(~functools.reduce(operator.or_, conditions), usual, emit)
        else:
            emit()
