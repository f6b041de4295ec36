"""A reduction's formulas for fused kernels, on only those words of its total that matter."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradwire._core import FLOAT64, DType

from ....formulas.composition import symbols_of
from ....formulas.elements import Words
from ....formulas.reductions import Reduction, Spreading, Total, merge_totals
from ....formulas.symbolic import Value, ancestry, at_least, constant
from ....ir.kernels import Recipe, Reduce
from ..source import CType, function


class Record(NamedTuple):
    """How a total is kept. Its other words are 0."""

    words: tuple[int, ...]
    word: DType

    @property
    def dtype(self) -> DType:
        return np.dtype((self.word, (len(self.words),)))

    def pack(self, total: Total) -> Words:
        return tuple(total[k] for k in self.words)

    def unpack(self, words: Words) -> Total:
        first, second, third = (
            words[self.words.index(k)] if k in self.words else constant(0) for k in range(3)
        )
        return first, second, third

    def widen(self, words: Words) -> Total:
        return self.unpack(tuple(word.astype(FLOAT64) for word in words))


@functools.lru_cache(256)
def _record(recipe: Recipe, dtype: DType, out_grad: DType) -> Record:
    formulas: Reduction = recipe()
    before = Value("input", FLOAT64), Value("input", FLOAT64), Value("input", FLOAT64)
    term = formulas.term(symbols_of(dtype), Value("input", formulas.working))
    after, peak = formulas.add(before, term), Value("input", FLOAT64)
    whole, finish = formulas.merge(after, after), formulas.finish
    if isinstance(finish, Spreading):
        used = set(ancestry(finish.weigh(peak, whole, symbols_of(out_grad))))
    else:
        used = set(ancestry(finish(peak, whole)))
    words = tuple(k for k in range(3) if before[k] in used and whole[k] is not before[k])
    is_plain = words == (0,) and formulas.merge is merge_totals
    return Record(words, formulas.working if is_plain else FLOAT64)


def record_of(kernel: Reduce) -> Record:
    return _record(kernel.recipe, kernel.inputs[0].dtype, kernel.inputs[-1].dtype)


def merging(recipe: Recipe, record: Record) -> Reduction:
    """The same sum, of elements that are its partial totals."""
    formulas: Reduction = recipe()

    def add(total: Total, part: Words) -> Total:
        first, *others = record.unpack(part)
        return formulas.merge(total, (first.astype(total[0].dtype), others[0], others[1]))

    return replace(formulas, term=lambda part, _: part, add=add)


def reduction_members(kernel: Reduce) -> list[str]:
    """What kernels/fused.cu needs of a stage that reduces."""
    formulas: Reduction = kernel.recipe()
    record, finish, running_max = record_of(kernel), formulas.finish, formulas.running_max
    pack, unpack, widen = record.pack, record.unpack, record.widen
    x, total = CType.element(kernel.inputs[0].dtype), CType.element(record.dtype)
    peak, wide = CType(formulas.working), CType(FLOAT64)

    def add(so_far: Words, element: Words, peak: Value) -> Words:
        return pack(formulas.add(unpack(so_far), formulas.term(element, peak)))

    members = [
        f"typedef {total} Total;",
        f"static constexpr bool HAS_PEAK = {running_max is not None:d};",
        f"static constexpr bool SPREADS = {isinstance(finish, Spreading):d};",
        function("lowest", lambda: constant(-math.inf if running_max else 0, formulas.working)),
        function("add", add, total, x, peak),
        function("merge", lambda a, b: pack(formulas.merge(unpack(a), unpack(b))), total, total),
    ]
    if running_max:
        members += (
            function("raise_peak", running_max, peak, x),
            function("higher", at_least, peak, peak),
        )
    if not isinstance(finish, Spreading):
        return [*members, function("finish", lambda p, t: finish(p, widen(t)), wide, total)]

    def share(element: Words, peak: Value, factors: Words) -> Words:
        return finish.share(formulas.term(element, peak), factors)

    out_grad = CType.element(kernel.inputs[1].dtype)
    return [
        *members,
        function("weigh", lambda p, t, g: finish.weigh(p, widen(t), g), wide, total, out_grad),
        function("share", share, x, peak, CType(FLOAT64, 2)),
    ]
