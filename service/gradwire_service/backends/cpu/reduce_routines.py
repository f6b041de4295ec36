"""The sweeps that take a window of a reduction through each of its stages.

A vector of lines has a state of four slots: its peaks, then its totals, which its factors replace.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gradwire._core import FLOAT64, INT64, DType

from ...formulas.elements import Words
from ...formulas.reductions import Reduction, Spreading, merge_totals
from ...formulas.symbolic import Value, at_least, constant, where
from ..cache import compiled_once
from .access import SLOT, Record
from .compiler import Table
from .lowering import WIDTH, shuffled
from .movers import ports
from .sweeps import sweep

STATE = 4 * SLOT
_FLAGS = np.repeat([1, 0], WIDTH).astype(INT64)


class Routines(NamedTuple):
    """Addresses, which are 0 where a reduction has no such stage."""

    blank: int
    running_max: int
    fold_peaks: int
    add: int
    add_flagged: int  # leaves the other lanes' totals as they are
    fold_totals: int
    conclude: int
    spread: int
    keeps_terms: int  # whether `add` writes them to the result, where `spread` finds them
    flags_end: int  # before this address are ones, and after it zeros


def state_of(formulas: Reduction) -> Record:
    return formulas.working, formulas.working, FLOAT64, FLOAT64


def _folding(merge: Callable[..., Words], kind: Record) -> int:
    """Leaves in each lane the merge of them all."""

    def fold(_: Words, state: Words) -> tuple[Words, Words]:
        for bit in range(WIDTH.bit_length() - 1):
            partners = [lane ^ (1 << bit) for lane in range(WIDTH)]
            state = merge(state, tuple(shuffled(word, word, partners) for word in state))
        return (), state

    return sweep(fold, (), [kind], [kind])


def _peak_and_total(state: Words) -> tuple[Value, Any]:
    peak, *total = (word.astype(FLOAT64) for word in state)
    return peak, total


def _finishing(formulas: Reduction, x: DType, out: DType, keeps_terms: bool) -> tuple[int, int]:
    finish, state, factors = formulas.finish, state_of(formulas), (FLOAT64, FLOAT64)
    if not isinstance(finish, Spreading):
        return sweep(lambda _, own: ((), finish(*_peak_and_total(own))), (), [out], [state]), 0

    def weigh(_: Words, own: Words, out_grad: Words) -> tuple[Words, Words]:
        return (), finish.weigh(*_peak_and_total(own), out_grad)

    def share(_: Words, element: Words, own: Words) -> tuple[Words, Words]:
        return (), finish.share(element if keeps_terms else formulas.term(element, own[0]), own[1:])

    return (
        sweep(weigh, (), [factors], [state, out]),
        sweep(share, (), [out], [out if keeps_terms else x], state[:1] + factors),
    )


@compiled_once
def routines(recipe: Callable[..., Reduction], x: DType, out: DType) -> tuple[Routines, Table]:
    """The routines, and the ports of x, the result and out_grad."""
    formulas = recipe(x, out)
    running_max, state = formulas.running_max, state_of(formulas)
    peak, total = state[:1], state[1:]
    keeps_terms = isinstance(formulas.finish, Spreading) and out == formulas.working
    terms = [out if keeps_terms else ()]

    def add(total: Any, element: Words, peak: Words) -> tuple[Words, Words]:
        term = formulas.term(element, peak[0])
        return formulas.add(total, term), term if keeps_terms else ()

    def add_flagged(total: Words, element: Words, flags: Words, peak: Words) -> tuple[Words, Words]:
        added, term = add(total, element, peak)
        return tuple(map(functools.partial(where, flags[0] > 0), added, total)), term

    blank = tuple(map(constant, (-math.inf, 0, 0, 0), state))
    found = Routines(
        sweep(lambda _: ((), blank), (), [state], []),
        sweep(lambda top, each: ((running_max(top[0], each),), ()), peak, [()], [x])
        if running_max
        else 0,
        _folding(lambda a, b: (at_least(a[0], b[0]),), peak) if running_max else 0,
        sweep(add, total, terms, [x], peak),
        sweep(add_flagged, total, terms, [x, (INT64,)], peak),
        _folding(merge_totals, total),
        *_finishing(formulas, x, out, keeps_terms),
        int(keeps_terms),
        _FLAGS[WIDTH:].ctypes.data,
    )
    return found, ports(x, out, out)
