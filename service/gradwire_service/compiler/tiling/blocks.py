"""One loop over blocks, for sinks that share pairwise values.

A *sink* is a node that reads a pairwise value and is not one itself, such as a sum of distances.
"""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from typing import NamedTuple

from gradwire._core import (
    Graph,
    Node,
    Role,
    along,
    concatenate,
    most_stored,
    moved,
    number_of,
    origins,
    parameter,
    postorder,
    scan_of,
)

from ...ir.views import resized
from . import totals
from .cuts import Cut, block_of, cut_along

_ENOUGH_ROWS = 16  # to pay for reading the sources that each step needs whole


class Piece(NamedTuple):
    """What a step of the loop has of a node: a block along `axis`, or else all of it."""

    node: Node
    axis: int | None


def _pieces_read(node: Node, cut: Cut) -> dict[str, Piece]:
    return {name: Piece(node[name], axis) for name, axis in cut.inputs.items()}


def _whole(node: Node) -> Cut:
    return Cut(None, 1, dict.fromkeys(node.inputs))


def _is_number(piece: Piece) -> bool:
    """Such a source stays in the body, where it can go into the code."""
    return piece.axis is None and number_of(piece.node) is not None


class Blocks:
    def __init__(self, pairwise: Container[Node], ready: dict[Node, Node], length: int) -> None:
        """`ready` has the rewritten form of each node that can be computed before the loop."""
        self._pairwise, self._ready, self._length = pairwise, ready, length
        self.sinks: dict[Node, Cut] = {}
        self._pieces: dict[Piece, Cut | None] = {}  # inputs first. Those with no cut are sources.

    def _cut(self, piece: Piece) -> Cut | None:
        if piece.axis is not None:
            return cut_along(*piece)  # type: ignore[arg-type]
        return _whole(piece.node) if piece.node in self._pairwise else None

    def _is_source(self, piece: Piece) -> bool:
        return piece.node in self._ready and piece.node not in self._pairwise

    def add(self, sink: Node, cut: Cut) -> bool:
        """Unless it needs all of another sink's result, or would share nothing with the others."""

        def inputs(piece: Piece) -> Iterator[Piece]:
            if not self._is_source(piece) and (own := self._cut(piece)):
                yield from _pieces_read(piece.node, own).values()

        read = list(_pieces_read(sink, cut).values())
        is_cut = any(x.node in self._pairwise and x.axis is not None for x in read)
        if cut.length != self._length or not is_cut:
            return False
        new = postorder(read, inputs, self._pieces)
        cuts = {piece: self._cut(piece) for piece in new if not self._is_source(piece)}
        read += (each for piece in new for each in inputs(piece))
        shares = any(self._pieces.get(piece) for piece in read)
        if None in cuts.values() or (self.sinks and not shares):
            return False
        self._pieces |= {piece: cuts.get(piece) for piece in new}
        self.sinks[sink] = cut
        return True

    @property
    def rows(self) -> float:
        """How many fit in a block. Under 1, a row is itself pairwise, and needs an inner loop."""
        row, whole = 1, [0]
        for (node, axis), cut in self._pieces.items():
            size = math.prod(node.shape) // (1 if axis is None else self._length)
            row = max(row, size) if cut else row
            whole += [size] if axis is None and not cut else []
        fitting = most_stored(whole) / row
        return max(min(fitting, _ENOUGH_ROWS), most_stored([]) / row, max(whole) / row)

    def _body(self, rows: int, sources: dict[str, Piece]) -> Graph:
        """From a block of each source, to a block or a part of each sink."""
        found = {piece: piece.node for piece in self._pieces if _is_number(piece)}
        for name, (node, axis) in sources.items():
            shape = node.shape if axis is None else resized(node.shape, axis, rows)
            found[Piece(node, axis)] = parameter(name, replace(node.spec, shape=shape, lod=()))
        parameters = {name: found[piece] for name, piece in sources.items()}

        def computed(node: Node, cut: Cut) -> Node:
            origins().take_from(node.digest)
            inputs = {name: found[piece] for name, piece in _pieces_read(node, cut).items()}
            if cut.axis is not None:
                return block_of(node, cut, inputs, rows)
            return totals.part_of(node, inputs) if node in self.sinks else node.with_inputs(inputs)

        for piece, cut in self._pieces.items():
            if cut:
                found[piece] = computed(piece.node, cut)
        return Graph.of(parameters, [computed(*each) for each in self.sinks.items()])

    def results(self, tile: Callable[[Graph], Graph]) -> Iterator[tuple[Node, Node]]:
        """Each sink's value, from a scan over whole blocks and from the rows that are left."""
        most = min(max(int(self.rows), 1), self._length // 2)
        rows = next((n for n in range(most, most // 2, -1) if not self._length % n), most)
        steps, left = divmod(self._length, rows)
        given = [piece for piece, cut in self._pieces.items() if not (cut or _is_number(piece))]
        sources = Role.SLICE.slots(piece for piece in given if piece.axis is not None)
        sources |= Role.CAPTURED.slots(piece for piece in given if piece.axis is None)

        stacks, rests = {}, {}
        for name, (node, axis) in sources.items():
            stacks[name] = rests[name] = x = self._ready[node]
            if axis is not None:
                apart = along(x, axis, steps * rows).reshape(resized(x.shape, axis, steps, rows))
                stacks[name], rests[name] = (
                    moved(apart, axis, 0),
                    along(x, axis, steps * rows, None),
                )
        body = tile(self._body(rows, sources))
        summed, stacked = _scan(body, self.sinks, stacks, steps)
        lasts = tile(self._body(left, sources))(rests) if left else [None] * len(self.sinks)
        for (sink, (axis, *_)), last in zip(self.sinks.items(), lasts, strict=True):
            origins().take_from(sink.digest)
            if axis is None:
                whole = totals.with_part(sink, summed[sink], last) if last else summed[sink]
                yield sink, totals.result_of(sink, whole)
            else:
                shape = resized(sink.shape, axis, steps * rows)
                blocks = moved(stacked[sink], 0, axis).reshape(shape)
                yield sink, concatenate([blocks, last], axis) if last else blocks


def _scan(
    body: Graph, sinks: dict[Node, Cut], inputs: dict[str, Node], steps: int
) -> tuple[dict[Node, list[Node]], dict[Node, Node]]:
    """The totals of the sinks that have them, and the stacked blocks of the others."""
    results = dict(zip(sinks, body.results, strict=True))
    starts = {x: totals.start_of(x, results[x]) for x, cut in sinks.items() if cut.axis is None}
    init = Role.CARRY.slots(each for own in starts.values() for each in own)
    carries = {name: parameter(name, x.spec) for name, x in init.items()}
    before, after = iter(carries.values()), []
    for sink, own in starts.items():
        origins().take_from(sink.digest)
        after += totals.with_part(sink, [next(before) for _ in own], results.pop(sink))
    step = Graph.of({**carries, **body.parameters}, [*after, *results.values()])
    found = iter(scan_of(step, init | inputs, steps))
    summed = {sink: [next(found) for _ in own] for sink, own in starts.items()}
    return summed, dict(zip(results, found, strict=True))
