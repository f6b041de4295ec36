"""The innermost loops, which take a formula through the steps of a window.

A processor overlaps only the hundred or so instructions that come next, so in one long chain of
dependent instructions it mostly waits. In a short loop it overlaps many vectors' chains. So a long
formula is cut into several passes over the window, at its `early` values.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from gradwire._core import BOOL

from ...formulas.elements import Words
from ...formulas.symbolic import Value, ancestry, leaves, where
from ..llvm.builder import Builder, Int, Register, Variable
from .expressions import assume_false, bind, emit, first_lanes, if_all, symbols
from .memory import Region, Window, load, prefetch, stack_records, store, words_of

# (state, an element of each input) -> (state, an element of each output)
Step: TypeAlias = Callable[..., Sequence[Words]]
_Accesses: TypeAlias = Sequence[tuple[Region, Words]]

_MOST_HANDED_ON = 64  # values between passes, which take room on the stack
_UNROLL_FACTOR = 4
_NOTHING = Region((), 0)


def emit_abreast(b: Builder, runs: Sequence[Words]) -> None:
    """Emit like formulas an instruction of each in turn, so that their chains overlap."""
    usual = (ancestry(each, lambda n: n.args[:: 2 if n.op == "rarely" else 1]) for each in runs)
    emit(b, tuple(itertools.chain(*zip(*usual, strict=False))))


def _loop(
    b: Builder,
    steps: Int,
    states: tuple[Words, Words, Words],
    loads: _Accesses,
    stores: _Accesses,
    prefetched: Sequence[Region] = (),
    unrolls: bool = False,
) -> Words:
    """`states` are the first, the symbols for one before a step, and the one after that step."""
    first, before, after = states
    initial = emit(b, first)
    # A word that no step changes needs no variable, and what depends on it leaves the loop.
    changing = {k: Variable(b, initial[k]) for k, old in enumerate(before) if old is not after[k]}

    def current(words: Words) -> Words:
        values = [changing[k].get() if k in changing else each for k, each in enumerate(initial)]
        return bind(b, words, values)

    def take(step: Register) -> None:
        current(before)
        for region, words in loads:
            load(b, region.at(step=step), words)
        for region, words in stores:
            store(b, region.at(step=step), words)
        following = emit(b, after)
        for k, variable in changing.items():
            variable.set(following[k])
        for region in prefetched:
            prefetch(b, region.at(step=step))

    if unrolls:
        b.unrolled(steps, _UNROLL_FACTOR, take)
    else:
        with b.loop(steps) as step:
            take(step)
    return current(symbols(word.dtype for word in before))


def fold(
    b: Builder,
    steps: Int,
    step: Step,
    state: Words,
    inputs: Sequence[Region],
    outputs: Sequence[Region] = (),
    *,
    prefetches: bool = False,
) -> Words:
    """The state of one vector after all its steps, which it takes in a single pass."""
    before, elements = symbols(w.dtype for w in state), [words_of(each.kind) for each in inputs]
    after, *results = step(before, *elements)
    loads = list(zip(inputs, elements, strict=True))
    stores = list(zip(outputs, results, strict=True))
    prefetched = (*outputs, *inputs) if prefetches else ()
    return _loop(b, steps, (state, before, after), loads, stores, prefetched)


def _cut_into_passes(results: Words, nodes: list[Value], unchanging: set[Value]) -> list[Words]:
    """What each pass but the last hands on to later ones. Each value comes as late as it can."""
    usual = set(ancestry(results, lambda node: node.args[:: 2 if node.op == "rarely" else 1]))
    before_last = dict.fromkeys(nodes, 0)  # by how many passes each value precedes the last
    for node in reversed(nodes):
        sooner = node.op == "early" and node in usual
        for arg in node.args:
            before_last[arg] = max(before_last[arg], before_last[node] + sooner)
    worth_keeping = {
        node
        for node in usual - unchanging
        if node.dtype != BOOL and node.op not in ("input", "view", "early")
    }

    def is_ready(node: Value) -> bool:
        return node in worth_keeping and before_last[node] > number

    handed: list[dict[Value, None]] = [{} for _ in range(max(before_last.values()) + 1)]
    for number, wanted in enumerate(handed):
        sources = ancestry(wanted if number else results, lambda n: () if is_ready(n) else n.args)
        for node in filter(is_ready, sources):
            handed[before_last[node]][node] = None
        if sum(map(len, handed)) > _MOST_HANDED_ON:
            return []
    return [tuple(each) for each in reversed(handed) if each]


class Passes:
    """A step that is taken on every lane of a window. Nothing `early` may depend on the state.

    `states` has a record for each vector, which the lanes in use update. So has `fixed`, which is
    the step's last argument. An output may be an input too.
    """

    def __init__(
        self,
        step: Step,
        inputs: Sequence[Region],
        states: Region = _NOTHING,
        fixed: Region = _NOTHING,
    ) -> None:
        self._states, self._fixed = states, fixed
        self._elements = [words_of(each.kind) for each in inputs]
        self._before, self._constants = words_of(states.kind), words_of(fixed.kind)
        self._after, *self._results = step(self._before, *self._elements, self._constants)
        wanted = *self._after, *leaves(self._results)
        nodes, unchanging = ancestry(wanted), set(self._constants)
        for node in nodes:
            if node.op != "input" and unchanging.issuperset(node.args):
                unchanging.add(node)
        self.handed_on = _cut_into_passes(wanted, nodes, unchanging)
        conditions = dict.fromkeys(node.args[0] for node in nodes if node.op == "rarely")
        self._fixed_conditions = tuple(each for each in conditions if each in unchanging)

    def emit(
        self,
        b: Builder,
        window: Window,
        inputs: Sequence[Region],
        outputs: Sequence[Region],
        *,
        unrolls: bool = False,
    ) -> None:
        loads = list(zip(inputs, self._elements, strict=True))

        def of_vector(accesses: Iterable[tuple[Region, Words]]) -> _Accesses:
            return [(region.at(vector), words) for region, words in accesses]

        for words in self.handed_on:
            record = tuple(word.dtype for word in words)
            room = stack_records(b, record, window.capacity, window.steps)
            with b.loop(window.vectors) as vector:
                load(b, self._fixed.at(vector), self._constants)
                handed = of_vector([(room, words)])
                _loop(b, window.steps, ((), (), ()), of_vector(loads), handed, unrolls=unrolls)
            loads.append((room, words))

        def last_pass(unmet: Words = ()) -> Words:
            assume_false(b, unmet)
            stores = of_vector(zip(outputs, self._results, strict=True))
            arrays = [each.at(vector) for each in (*outputs, *inputs)]
            states = state, self._before, self._after
            is_rare_case = bool(self._fixed_conditions) and not unmet
            reads = of_vector(loads)
            return _loop(
                b, window.steps, states, reads, stores, arrays, unrolls and not is_rare_case
            )

        with b.loop(window.vectors) as vector:
            load(b, self._fixed.at(vector), self._constants)
            state = load(b, self._states.at(vector))
            if rare := self._fixed_conditions:  # tested once, and not at every step
                usual = ~functools.reduce(operator.or_, rare)
                final = if_all(b, usual, state, lambda: last_pass(rare), last_pass)
            else:
                final = last_pass()
            store(b, self._states.at(vector), final)
            with b.when(b.register(window.lanes) < b.lanes, rare=True):
                (in_use,) = bind(b, symbols([BOOL]), [first_lanes(b, window.lanes)])
                kept = tuple(where(in_use, *pair) for pair in zip(final, state, strict=True))
                store(b, self._states.at(vector), kept)
