"""Pairwise values, such as the distances between two sets of points: far larger than their sources.

They are cheaper to compute again than to store.
"""

import math
from collections.abc import Container, Iterable

from .graph import Node
from .record import Kind

_ALWAYS_STORED, _EXPANSION = 1 << 21, 8  # elements, and times those of the largest source


def most_stored(sources: Iterable[int]) -> int:
    """The most elements of a value that is worth storing, from those of its sources."""
    return max(_ALWAYS_STORED, _EXPANSION * max(sources, default=0))


def pairwise_among(nodes: Iterable[Node], stored: Container[Node]) -> set[Node]:
    """`nodes` has inputs first. One that is `stored` is never pairwise, and counts as a source."""
    source: dict[Node, int] = {}  # the elements of each one's largest
    found: set[Node] = set()
    for node in nodes:
        size, sources = math.prod(node.shape), [source.get(x, 0) for x in node.inputs.values()]
        is_computed = node.op.kind not in (Kind.SOURCE, Kind.CONTROL, Kind.RESULT)
        if is_computed and size > most_stored(sources) and node not in stored:
            found.add(node)
        source[node] = max(sources) if node in found else size
    return found
