"""The order of a program's steps, when each buffer dies, and the most memory held at once."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gradwire._errors import InvalidArgumentError
from gradwire._tensors import bytes_of
from gradwire._wire.tensors import check_size

from ..ops.graph import Node, ancestry, apply
from .store import Kept

# A program with no more than this may be run twice, so it must leave its inputs alone.
TINY_BYTES = 1 << 15
_NODE_BYTES = 1024


class Step(NamedTuple):
    node: Node
    read: Mapping[str, Node]
    overwrites: Node | None  # a dead input that becomes the result
    frees: list[Node]


class Program:
    """Only what `fetch` and `keep` need is planned."""

    def __init__(self, fetch: Mapping[str, Node], keep: Mapping[str, Node]) -> None:
        self.fetch = fetch
        self.keep = {name: _own_memory(node) for name, node in keep.items()}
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

    @property
    def host_bytes(self) -> int:
        """What the program itself holds while it waits."""
        return self.input_bytes + _NODE_BYTES * len(self.roots)

    def _order(self, results: list[Node]) -> list[Node]:
        computed = []
        for node in ancestry(results):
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


def _own_memory(node: Node) -> Node:
    """The node, or a copy if its memory is a source's."""
    root = node
    while root.op and root.op.kernel is None:
        root = root["x"]
    return node if root.op else apply("_convert", node, shape=node.shape, dtype=node.dtype)
