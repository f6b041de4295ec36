"""The order of a program's steps, when each buffer dies, and the most memory held at once."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gradwire._core import InvalidArgumentError, bytes_of
from gradwire._wire import check_size

from ..backends.cancellation import NEVER, Cancellation
from ..ops.graph import Node, ancestry, apply
from .store import Kept

# A program with no more than this may be run twice, so it must leave its inputs alone.
TINY_BYTES = 1 << 15


class Step(NamedTuple):
    node: Node
    read: Mapping[str, Node]
    overwrites: Node | None  # a dead input that becomes the result
    frees: list[Node]


class Program:
    """Only what `fetch` and `keep` need is planned."""

    def __init__(
        self,
        fetch: Mapping[str, Node],
        keep: Mapping[str, Node],
        cancellation: Cancellation = NEVER,
    ) -> None:
        self.fetch, self._cancellation = fetch, cancellation
        self.keep = _with_own_memory(keep) if keep else {}
        self.fetched_specs = {name: node.spec for name, node in fetch.items()}
        self.fetched_bytes = sum(map(bytes_of, self.fetched_specs.values()))
        results = [*self.fetch.values(), *self.keep.values()]
        self.roots: dict[Node, Node] = {}  # the node that owns each node's memory
        self._sizes: dict[Node, int] = {}
        self.sources: list[Node] = []
        self.kept_inputs: list[Kept] = []
        self.steps: list[Step] = []
        self.input_bytes = 0  # of the sources that came in the request
        self.peak_bytes = 0  # beyond the sources
        self.traffic_bytes = 0  # that the kernels read and write
        self._plan(self._order(results), {self.roots[node] for node in results})

    def _order(self, results: list[Node]) -> list[Node]:
        computed = []
        for node in ancestry(results):
            self._cancellation.check()
            self.roots[node], self._sizes[node] = node, bytes_of(node.spec)
            if 0 in node.spec.shape:  # any other oversized result is refused for its bytes
                check_size(node.shape, node.label or "the result")
            if node.op is None:
                if node.value is None:
                    raise InvalidArgumentError(
                        f"{node.label} has no data, and it is needed", node.label
                    )
                self.sources.append(node)
                if isinstance(node.value, Kept):
                    self.kept_inputs.append(node.value)
                else:
                    self.input_bytes += node.value.nbytes
            elif node.op.kernel is None:
                self.roots[node] = self.roots[node["x"]]
            else:
                computed.append(node)
        return computed

    def _may_overwrite(self, root: Node) -> bool:
        # A kept result must not pin the whole request's buffer.
        writable = isinstance(root.value, np.ndarray) and root.value.flags.writeable
        return root.op is not None or (writable and not self.keep)

    def _plan(self, computed: list[Node], results: set[Node]) -> None:
        roots, sizes, last_use = self.roots, self._sizes, {}
        for node in computed:
            for each in node.read.values():
                last_use[roots[each]] = node
        frees: dict[Node, list[Node]] = {}
        for root, node in last_use.items():
            if root not in results:
                frees.setdefault(node, []).append(root)
        owned: dict[Node, int] = {}  # what each live buffer adds to the sources
        live = 0
        for node in computed:
            self._cancellation.check()
            assert node.op is not None
            read, dead, reused = node.read, frees.get(node, []), None
            size = traffic = sizes[node]
            for each in read.values():
                traffic += sizes[roots[each]]
            if node.op.overwrites and size > TINY_BYTES:
                fitting = (r for r in dead if sizes[r] == size and r.dtype == node.dtype)
                reused = next(filter(self._may_overwrite, fitting), None)
            owned[node] = size if reused is None else owned.pop(reused, 0)
            live += size if reused is None else 0
            self.peak_bytes = max(self.peak_bytes, live + int(traffic * node.op.scratch))
            self.traffic_bytes += traffic
            for root in dead:
                live -= owned.pop(root, 0)
            self.steps.append(Step(node, read, reused, dead))


def _with_own_memory(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """Each node, or a copy if its memory is a source's."""
    borrowed = set()
    for node in ancestry(nodes.values()):
        if node.op is None or (node.op.kernel is None and node["x"] in borrowed):
            borrowed.add(node)
    return {
        name: apply("_convert", node, shape=node.shape, dtype=node.dtype)
        if node in borrowed
        else node
        for name, node in nodes.items()
    }
