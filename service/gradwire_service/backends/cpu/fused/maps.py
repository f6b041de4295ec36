"""Map stages. A long chain of dependent instructions is cut into several passes over the block.

A processor overlaps only the hundred or so instructions that come next, so in one long loop it
mostly waits for the chain. In a short loop it overlaps the chains of several vectors. A block
that is too large for passes takes wider vectors, whose parts go through the chain abreast.
"""

from functools import partial
from itertools import accumulate

import numpy as np

from gradwire._core import BOOL

from ....formulas.composition import symbols_of
from ....formulas.elements import ADDRESS, Words
from ....formulas.symbolic import Value, ancestry, leaves
from ...llvm.builder import Register
from ...llvm.jit import widest_lanes
from ..expressions import emit, usual_arguments
from ..loops import emit_abreast
from ..memory import load, store
from ..table import divide_up
from .blocking import CHAIN_LANES, Nest
from .builder import FusedBuilder
from .nest import Cursor, Walk

# The cycles until an op's result is ready, if that is not 1.
_LATENCY = {"add": 3, "sub": 3, "mul": 3, "fma": 4, "convert": 4, "div": 13, "sqrt": 20}
_LATENCY |= dict.fromkeys(("view", "early", "rarely"), 0)
_PASS_CYCLES = 50
_FEWEST_VECTORS, _MOST_TAPE_BYTES = 4, 1 << 15
_ABREAST_SIZES = range(40, 200)  # instructions


def _interned(results: Words) -> Words:
    """The same values, among whose ancestors no two are equal."""
    new: dict[Value, Value] = {}
    found: dict[object, Value] = {}
    for node in ancestry(results):
        args = tuple(new[arg] for arg in node.args)
        if node.op == "input":
            new[node] = node
        else:
            same = Value(node.op, node.dtype, args, node.literal)
            new[node] = found.setdefault((node.op, node.dtype, args, repr(node.literal)), same)
    return tuple(new[each] for each in results)


def _passes(results: Words, changing: set[Value], lanes: int) -> list[Words]:
    """What each pass but the last hands on to later ones. Each value comes as late as it can.

    `changing` has the inputs that differ from vector to vector.
    """
    computed = []
    for node in ancestry(results, usual_arguments):
        if not changing.isdisjoint(node.args):
            changing.add(node)
            computed.append(node)
    every = ancestry(results)
    waits = dict.fromkeys(every, 0)  # the cycles from each value to the end
    for node in reversed(every):
        wait = waits[node] + _LATENCY.get(node.op, 1) * (node in changing)
        waits.update({arg: max(waits[arg], wait) for arg in node.args})
    chain = max((waits[node] for node in computed), default=0) + 1
    instructions = sum(divide_up(lanes * n.dtype.itemsize, 4 * widest_lanes()) for n in computed)
    if 5 * chain < 4 * instructions:  # then there is enough to do meanwhile
        return []
    count = round(chain / _PASS_CYCLES)
    kept = (node for node in computed if node.dtype != BOOL and node.op != "view")
    before_last = {node: waits[node] * count // chain for node in kept}
    handed: list[dict[Value, None]] = [{} for _ in range(count)]
    for number, wanted in enumerate(handed):
        ready = {node: () for node, earlier in before_last.items() if earlier > number}
        sources = ancestry(wanted if number else results, partial(_arguments, ready))
        for node in filter(ready.__contains__, sources):
            handed[before_last[node]][node] = None
    return [tuple(each) for each in reversed(handed) if each]


def _arguments(ready: dict[Value, tuple[()]], node: Value) -> Words:
    return ready.get(node, node.args)


def write_map(b: FusedBuilder, nest: Nest) -> None:
    walk, inputs, vectors = Walk(b, nest), nest.stage.inputs, nest.lines
    if vectors < _FEWEST_VECTORS or any(view.dtype is ADDRESS for view in inputs):
        return walk.each_line(lambda at: walk.store(at, *walk.values(at)))
    symbols = [symbols_of(view.dtype) for view in inputs]
    found = nest.stage.recipe()(*symbols)
    words = iter(every := _interned(tuple(leaves(found))))
    results = [tuple(next(words) for _ in each) for each in found]
    changing = leaves([each for each, v in zip(symbols, inputs, strict=True) if any(v.strides)])
    passes = _passes(every, set(changing), b.lanes)
    *starts, size = accumulate((word.dtype.itemsize for word in leaves(passes)), initial=0)
    if size * vectors * b.lanes > _MOST_TAPE_BYTES:
        passes, starts, size = [], [], 0
    is_long = nest.stage.size.usual in _ABREAST_SIZES
    is_abreast = is_long and not passes and nest.outer[-1].size >= _FEWEST_VECTORS * CHAIN_LANES
    if is_abreast:
        b.lanes = CHAIN_LANES
    # A vector's words lie together, so that their places do not depend on the number of vectors.
    (tape,) = b.new_tapes((np.dtype((np.uint8, (size,))), vectors))
    tapes = {
        word: tape._replace(kind=word.dtype, address=tape.address + start * b.lanes)
        for word, start in zip(leaves(passes), starts, strict=True)
    }

    def register(word: Value) -> Register:
        return emit(b, (word,))[0]

    def from_tape(word: Value, at: Cursor) -> Register:
        return register(*load(b, tapes[word].at(step=at.before)))

    def take(number: int, at: Cursor) -> None:
        given = leaves([at.elements[k] for k in range(len(inputs))])
        for symbol, word in zip(leaves(symbols), given, strict=True):
            b.deferred[symbol] = partial(register, word)
        for word in leaves(passes[:number]):
            b.deferred[word] = partial(from_tape, word, at)
        if is_abreast:
            emit_abreast(b, every)
        if number == len(passes):
            walk.store(at, *results)
        for word in leaves(passes[number : number + 1]):
            store(b, tapes[word].at(step=at.before), (word,))

    for number in range(len(passes) + 1):
        walk.each_line(partial(take, number))
    return None
