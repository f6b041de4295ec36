"""Map stages. A long formula is cut into passes over a window, as a single map's is (loops.py).

It also takes wider vectors, whose parts go through it abreast.
"""

from functools import partial
from itertools import accumulate

import numpy as np

from ....formulas.composition import symbols_of
from ....formulas.elements import ADDRESS, Words
from ....formulas.symbolic import Value, ancestry, leaves
from ...llvm.builder import Register
from ..expressions import emit
from ..loops import cut_into_passes, emit_abreast
from ..memory import load, store
from .blocking import CHAIN_LANES, Nest
from .builder import FusedBuilder
from .nest import Cursor, Walk

_FEWEST_VECTORS, _MOST_TAPE_BYTES = 4, 1 << 15
_WINDOW = 128  # elements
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


def _in_windows(nest: Nest) -> Nest:
    """With each window as a line. The last is moved back, so a middling axis is best not cut."""
    last = nest.outer[-1]
    size = last.size if last.size % _WINDOW and last.size < 4 * _WINDOW else _WINDOW
    return nest._replace(inner=[last._replace(size=size)], along=True, window=size)


def write_map(b: FusedBuilder, nest: Nest) -> None:
    inputs, length = nest.stage.inputs, nest.outer[-1].size
    if nest.lines < _FEWEST_VECTORS or any(view.dtype is ADDRESS for view in inputs):
        plain = Walk(b, nest)
        return plain.each_line(lambda at: plain.store(at, *plain.values(at)))
    symbols = [symbols_of(view.dtype) for view in inputs]
    found = nest.stage.recipe()(*symbols)
    words = iter(every := _interned(tuple(leaves(found))))
    results = [tuple(next(words) for _ in each) for each in found]
    changing = [each for each, view in zip(symbols, inputs, strict=True) if any(view.strides)]
    passes, windowed = cut_into_passes(every, leaves(changing)), _in_windows(nest)
    *starts, size = accumulate((word.dtype.itemsize for word in leaves(passes)), initial=0)
    if length < _FEWEST_VECTORS * b.lanes or size * windowed.window > _MOST_TAPE_BYTES:
        passes, starts, size = [], [], 0
    is_long = nest.stage.size.usual in _ABREAST_SIZES
    is_abreast = is_long and length >= _FEWEST_VECTORS * CHAIN_LANES
    if is_abreast:
        b.lanes = CHAIN_LANES
    walk = Walk(b, windowed if passes else nest)
    # A vector's words lie together, so that their places do not depend on the number of vectors.
    (tape,) = b.new_tapes((np.dtype((np.uint8, (size,))), windowed.steps))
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
        if is_abreast and not passes:
            emit_abreast(b, every)
        if number == len(passes):
            walk.store(at, *results)
        for word in leaves(passes[number : number + 1]):
            store(b, tapes[word].at(step=at.before), (word,))

    def take_window(window: Cursor) -> None:
        for number in range(len(passes) + 1):
            walk.each_step(window, partial(take, number))

    return walk.each_line(take_window if passes else partial(take, 0))
