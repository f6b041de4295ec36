"""The pass, which gives each sink of a pairwise value to a loop."""

from collections.abc import Sequence
from functools import partial

from gradwire._core import Graph, Node, pairwise_among

from ..job import Job
from ..simplify import rebuilt, rewritten, with_nodes
from .blocks import Blocks
from .cuts import cuts_of
from .totals import as_sums

_LOOK_AHEAD = 400  # nodes


def _pairwise(graph: Graph) -> set[Node]:
    """But for those that must be stored: results, and what is read in a way that has no cut."""
    whole = [node for node in graph.nodes if not any(cuts_of(node))]
    read = (each for node in whole for each in node.read.values())
    return pairwise_among(graph.nodes, {*graph.results, *whole, *read})


class _Tiler:
    def __init__(self, graph: Graph, job: Job) -> None:
        self._graph, self._job, self.pairwise = graph, job, _pairwise(graph)
        self._new: dict[Node, Node] = {}
        self.is_complete = True  # whether every sink has found a loop

    def _is_sink(self, node: Node) -> bool:
        return node not in self.pairwise and not self.pairwise.isdisjoint(node.read.values())

    def _copy(self, node: Node) -> None:
        self._new[node] = rebuilt(node, self._new, partial(tile, job=self._job))

    def _best_loop(self, sink: Node, later: Sequence[Node]) -> Blocks | None:
        """One that needs no inner loop if there is one, and then that which serves most sinks."""
        others, loops = [], []
        for node in (node for node in later if node not in self._new):
            if self._is_sink(node):
                others.append(node)
            elif all(each in self._new for each in node.inputs.values()):
                self._copy(node)
        for cut in cuts_of(sink):
            if (loop := Blocks(self.pairwise, self._new, cut.length)).add(sink, cut):
                loops.append(loop)
                for node in others:
                    self._job.progress()
                    any(loop.add(node, each) for each in cuts_of(node))
        return max(loops, key=lambda loop: (min(loop.rows, 1), len(loop.sinks)), default=None)

    def tiled(self) -> Graph:
        graph, new = self._graph, self._new
        for at, node in enumerate(graph.nodes, 1):
            self._job.progress()
            if node not in new and self._is_sink(node):
                if loop := self._best_loop(node, graph.nodes[at : at + _LOOK_AHEAD]):
                    for sink, found in loop.results(partial(tile, job=self._job)):
                        new[sink] = found.described(sink.spec)
                self.is_complete &= loop is not None
            if node not in new:
                self._copy(node)
        return with_nodes(graph, new)


def tile(graph: Graph, job: Job) -> Graph:
    """A logsumexp needs whole lines. Where no cut leaves it those, it is written as sums."""
    tiler = _Tiler(graph, job)
    found = tiler.tiled()
    lines = (node for node in graph.nodes if node.op.name.startswith("_logsumexp"))
    if tiler.is_complete and all(any(cuts_of(node)) for node in lines):
        return found
    return _Tiler(rewritten(graph, as_sums, job), job).tiled()
