"""A reduction's formulas as device functions. A fused kernel keeps only part of its total."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradwire._core import BOOL, FLOAT64, DType

from ...formulas.composition import symbols_of
from ...formulas.elements import Words
from ...formulas.reductions import OnePass, Reduction, Spreading, Total, merge_totals
from ...formulas.symbolic import Value, ancestry, at_least, constant
from ...ir.kernels import Recipe
from .source import CType, function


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
def record_of(recipe: Recipe, dtype: DType, out_grad: DType) -> Record:
    """The dtypes are those of the reduction's first and last inputs."""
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


def merging(recipe: Recipe, record: Record) -> Reduction:
    """The same sum, of elements that are its partial totals."""
    formulas: Reduction = recipe()

    def add(total: Total, part: Words) -> Total:
        first, *others = record.unpack(part)
        return formulas.merge(total, (first.astype(total[0].dtype), others[0], others[1]))

    return replace(formulas, term=lambda part, _: part, add=add)


def _one_pass(formulas: Reduction, dtype: DType) -> OnePass:
    """Terms that do not depend on the peak need no rescaling, and no second pass."""
    peak = Value("input", formulas.working)
    holds = constant(peak not in ancestry(formulas.term(symbols_of(dtype), peak)), BOOL)
    return formulas.one_pass or OnePass(formulas.term, lambda total, *_: total, lambda _: holds)


def reduction_functions(
    recipe: Recipe, dtype: DType, out_grad: DType, in_one_pass: bool = False
) -> list[str]:
    """What kernels/fused.cu needs of a reduction or, `in_one_pass`, what kernels/reduce.cu does."""
    formulas: Reduction = recipe()
    record = Record((0, 1, 2), FLOAT64) if in_one_pass else record_of(recipe, dtype, out_grad)
    pack, unpack, widen, finish = record.pack, record.unpack, record.widen, formulas.finish
    x, total, grad = map(CType.element, (dtype, record.dtype, out_grad))
    peak, wide = CType(formulas.working), CType(FLOAT64)

    def of_terms(term: Callable[[Words, Value], Words], suffix: str = "") -> list[str]:
        def add(so_far: Words, element: Words, peak: Value) -> Words:
            return pack(formulas.add(unpack(so_far), term(element, peak)))

        found = [function(f"add{suffix}", add, total, x, peak)]
        if isinstance(finish, Spreading):
            share, kinds = finish.share, (x, peak, CType(FLOAT64, 2))
            found.append(function(f"share{suffix}", lambda x, p, by: share(term(x, p), by), *kinds))
        return found

    found = [
        f"typedef {total} Total;",
        function("lowest", lambda: constant(-math.inf, formulas.working)),
        function("raise_peak", formulas.running_max or (lambda peak, _: peak), peak, x),
        function("higher", at_least, peak, peak),
        function("merge", lambda a, b: pack(formulas.merge(unpack(a), unpack(b))), total, total),
        function("weigh", lambda p, t, g: finish.weigh(p, widen(t), g), wide, total, grad)
        if isinstance(finish, Spreading)
        else function("finish", lambda p, t: finish(p, widen(t)), wide, total),
        *of_terms(formulas.term),
    ]
    if in_one_pass:
        term, rescale, holds = _one_pass(formulas, dtype)
        found += [
            function("is_scalable", holds, peak),
            function(
                "rescale", lambda t, *peaks: pack(rescale(unpack(t), *peaks)), total, peak, peak
            ),
            *of_terms(term, "_scaled"),
        ]
    return found
