"""Which nodes a graph's results need, and which results and carries of each loop."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from gradwire._core import RESULT, WHILE, WHILE_TRANSPOSED, Graph, Kind, Node, carry


class Liveness:
    def __init__(self, progress: Callable[[], None]) -> None:
        self.progress = progress
        self._known: dict[tuple[Graph, frozenset[int]], Mapping[Node, set[int]]] = {}

    def of_graph(self, graph: Graph, results: Collection[int]) -> Mapping[Node, set[int]]:
        """Each node that these results need, with the indices of its own results that they do."""
        if (key := (graph, frozenset(results))) in self._known:
            return self._known[key]
        self.progress()
        used = defaultdict(set, {graph.results[k]: {0} for k in results})
        for node in filter(used.__contains__, reversed(graph.nodes)):
            if node.op is RESULT:
                used[node["x"]].add(node.attributes["index"])
            elif node.op.kind is Kind.CONTROL and node.op is not WHILE_TRANSPOSED:
                for name in self.of_body(node, used[node])[1]:
                    used[node[name]].add(0)
            else:
                for each in node.read.values():
                    used[each].add(0)
        self._known[key] = used
        return used

    def of_body(self, node: Node, results: Collection[int]) -> tuple[list[int], list[str]]:
        """The results that the node's body must compute to give these, and the inputs it needs."""
        body, carries = node.attributes["body"], range(node.attributes.get("carries", 0))
        wanted = {*results, *(carries[-1:] if node.op is WHILE else ())}
        while True:
            used = self.of_graph(body, wanted)
            names = {name for name, each in body.parameters.items() if each in used}
            if not (more := {k for k in carries if carry(k) in names} - wanted):
                names.update(carry(k) for k in carries if k in wanted)
                return sorted(wanted), [name for name in body.parameters if name in names]
            wanted |= more
