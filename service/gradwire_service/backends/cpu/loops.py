"""The innermost loops, which take a formula through the steps of a window.

A processor overlaps only the hundred or so instructions that come next, so in one long chain of
dependent instructions it mostly waits. So several vectors go through a formula abreast, and a long
formula is cut into several passes over the window, at its `early` values.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import TypeAlias, cast

from gradwire._core import BOOL

from ...formulas.elements import Words
from ...formulas.symbolic import Value, ancestry, leaves
from ..llvm.builder import Builder, Int, Register, Variable
from .expressions import bind, emit, shuffle, symbols, usual_arguments
from .memory import Region, Window, concatenate, load, prefetch, stack_records, store, words_of

# (state, an element of each input) -> (state, an element of each output)
Step: TypeAlias = Callable[..., Sequence[Words]]
_Accesses: TypeAlias = Sequence[tuple[Region, Words]]

_MOST_HANDED_ON = 64  # values between passes, which take room on the stack
_PAIRED_SIZES = range(24, 200)  # in instructions


def emit_abreast(b: Builder, results: Words) -> None:
    """Emit each value as late as it can come, so that independent chains take turns."""
    nodes = ancestry(results, usual_arguments, cast(Container[Value], b.known))
    heights = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        for arg in heights.keys() & node.args:
            heights[arg] = max(heights[arg], heights[node] + 1)
    emit(b, tuple(sorted(nodes, key=lambda node: -heights[node])))


def fold(
    b: Builder,
    steps: Int,
    step: Step,
    state: Words,
    inputs: Sequence[Region],
    outputs: Sequence[Region] = (),
    *,
    prefetches: bool = False,
    abreast: bool = False,
) -> Words:
    """The state of one vector after all its steps, which it takes in a single pass."""
    before, elements = symbols(w.dtype for w in state), [words_of(each.kind) for each in inputs]
    after, *results = step(before, *elements)
    initial = emit(b, state)
    # A word that no step changes needs no variable, and what depends on it leaves the loop.
    changing = {k: Variable(b, initial[k]) for k, old in enumerate(before) if old is not after[k]}

    def current(words: Words) -> Words:
        values = [changing[k].get() if k in changing else each for k, each in enumerate(initial)]
        return bind(b, words, values)

    with b.loop(steps) as number:
        current(before)
        for region, words in zip(inputs, elements, strict=True):
            load(b, region.at(step=number), words)
        if abreast:
            emit_abreast(b, (*leaves(results), *after))
        for region, words in zip(outputs, results, strict=True):
            store(b, region.at(step=number), words)
        following = emit(b, after)
        for k, variable in changing.items():
            variable.set(following[k])
        for region in (*outputs, *inputs):
            if prefetches and isinstance(region.ahead, Register):  # else it is the kernel's own
                prefetch(b, region.at(step=number))
    return current(symbols(word.dtype for word in before))


def cut_into_passes(results: Words, inputs: Iterable[Value]) -> list[Words]:
    """What each pass but the last hands on to later ones. Each value comes as late as it can.

    `inputs` are those that differ from step to step.
    """
    nodes, changing = ancestry(results), set(inputs)
    for node in nodes:
        if not changing.isdisjoint(node.args):
            changing.add(node)
    usual = changing.intersection(ancestry(results, usual_arguments))
    before_last = dict.fromkeys(nodes, 0)  # by how many passes each value precedes the last
    for node in reversed(nodes):
        sooner = node.op == "early" and node in usual
        for arg in node.args:
            before_last[arg] = max(before_last[arg], before_last[node] + sooner)
    worth_keeping = {
        node for node in usual if node.dtype != BOOL and node.op not in ("input", "view", "early")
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


def _as_one_vector(b: Builder, loads: _Accesses, stores: _Accesses, steps: list[Register]) -> None:
    """Take these steps, with all their lanes side by side."""
    given = [word for _, words in loads for word in words]
    parts = [[r for region, _ in loads for r in emit(b, load(b, region.at(step=k)))] for k in steps]
    outside = b.known, b.lanes
    whole = [concatenate(b, list(each)) for each in zip(*parts, strict=True)]
    b.known, b.lanes = dict(zip(given, whole, strict=True)), b.lanes * len(steps)
    emit_abreast(b, tuple(word for _, words in stores for word in words))
    results = [emit(b, words) for _, words in stores]
    b.known, b.lanes = outside
    for k, step in enumerate(steps):
        lanes = range(k * b.lanes, (k + 1) * b.lanes)
        for (region, _), found in zip(stores, results, strict=True):
            own = bind(b, words_of(region.kind), [shuffle(b, x, x, lanes) for x in found])
            store(b, region.at(step=step), own)


class Passes:
    """A function of elements, for every lane of a window of one vector.

    An output may be an input too.
    """

    def __init__(self, function: Callable[..., Sequence[Words]], inputs: Sequence[Region]) -> None:
        self._elements = [words_of(each.kind) for each in inputs]
        self._results = function(*self._elements)
        wanted = tuple(leaves(self._results))
        self.handed_on = cut_into_passes(wanted, leaves(self._elements))
        # Two steps as one save a long formula of narrow numbers a seventh. Others would spill.
        narrow = all(
            len(w) == 1 and w[0].dtype.itemsize <= 4 for w in (*self._elements, *self._results)
        )
        usual = ancestry(wanted, usual_arguments)
        size = sum(node.op not in ("input", "constant", "view") for node in usual)
        self._pairs_steps = narrow and size in _PAIRED_SIZES and not self.handed_on

    def emit(
        self, b: Builder, window: Window, inputs: Sequence[Region], outputs: Sequence[Region]
    ) -> None:
        loads = list(zip(inputs, self._elements, strict=True))

        def one_pass(stores: _Accesses, prefetched: Sequence[Region] = ()) -> None:
            with b.loop(window.steps, 1 + self._pairs_steps) as step:
                if self._pairs_steps:  # after an odd number of steps, the last is its own partner
                    _as_one_vector(b, loads, stores, [step, b.min(step + 1, window.steps - 1)])
                else:
                    for region, words in loads:
                        load(b, region.at(step=step), words)
                    for region, words in stores:
                        store(b, region.at(step=step), words)
                for region in prefetched:
                    prefetch(b, region.at(step=step))

        for words in self.handed_on:
            room = stack_records(b, tuple(word.dtype for word in words), window.capacity)
            one_pass([(room, words)])
            loads.append((room, words))
        one_pass(list(zip(outputs, self._results, strict=True)), (*outputs, *inputs))
