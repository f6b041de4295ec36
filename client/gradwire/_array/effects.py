"""What a function does besides computing, so that jit and checkpoint can do the same.

It may assign to its arguments and to arrays from outside, change the lists, dicts and dataclasses
that it is given, and return views. The trace gives each new value as a further output, which is put
in its place after every call.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import size_of
from .._core.errors import TracingError
from . import trees, views
from .array import Array
from .closures import Closure
from .evaluation import device_of, read
from .operands import to_value
from .outputs import Outputs
from .programs import is_small
from .values import Value
from .views import Storage, Strides, View


def strides_of(leaf: Any) -> Strides | None:
    """None if they are contiguous. Others decide which of the function's reshapes are views."""
    if isinstance(leaf, Array):
        is_plain = leaf._view is None or views.is_contiguous(leaf.shape, leaf._strides)
        return None if is_plain else leaf._strides
    if isinstance(leaf, np.ndarray) and not leaf.flags.c_contiguous:
        return tuple(each // leaf.itemsize for each in leaf.strides)
    return None


def stand_in(leaf: Any, value: Value) -> Array:
    """An array of `value`, which a function gets in place of `leaf`."""
    if (strides := strides_of(leaf)) is None:
        return Array(value)
    return Array(value)._viewed(lambda x: x, lambda _, new: new, strides)


class _Node:
    """Stands for a leaf or a container of the arguments, by its place in `trees.nodes`."""

    def __init__(self, place: int) -> None:
        self.place = place


def _items(container: Any) -> list[Any]:
    if trees.is_dataclass(container):
        container = trees.attributes(container)
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _shallow_copy(container: Any) -> Any:
    if trees.is_dataclass(container):
        layout, items = trees.DataclassLayout.split(container)
        return layout.build(type(container), items)
    return dict(container) if isinstance(container, dict) else list(container)


class _Containers:
    """The lists, dicts and dataclasses among a function's arguments."""

    def __init__(self, tree: Any) -> None:
        self._nodes = trees.nodes(tree)
        self._before = {
            k: _items(x)
            for k, x in enumerate(self._nodes)
            if isinstance(x, list | dict) or trees.is_dataclass(x)
        }

    def changes(self) -> dict[int, Any]:
        """The new contents of those that changed, with a _Node for what the arguments had."""
        known, found = {id(x): _Node(k) for k, x in enumerate(self._nodes)}, {}
        for k, before in self._before.items():
            node = self._nodes[k]
            if list(map(id, _items(node))) != list(map(id, before)):
                leaves, structure = trees.flatten(_shallow_copy(node), lambda x: id(x) in known)
                found[k] = trees.unflatten(structure, (known.get(id(x), x) for x in leaves))
        return found


def _refill(tree: Any, changes: dict[int, Any]) -> None:
    nodes = trees.nodes(tree)
    for k, contents in changes.items():
        leaves, structure = trees.flatten(contents)
        new = trees.unflatten(
            structure, (nodes[x.place] if type(x) is _Node else x for x in leaves)
        )
        if trees.is_dataclass(new):
            trees.set_attributes(nodes[k], trees.attributes(new))
        else:
            nodes[k].clear()
            (nodes[k].update if isinstance(new, dict) else nodes[k].extend)(new)


def _assign(leaf: Any, new: Value) -> None:
    """Any other kind of argument is a number, which `+=` does not change."""
    if isinstance(leaf, Array):
        leaf._set(new)
    elif isinstance(leaf, np.ndarray):
        if new.trace or (new.data is None and device_of([new])._is_async):
            raise TracingError(
                "the function assigns to a NumPy argument, which cannot take values that are not "
                "computed yet. Pass xp.asarray of it"
            )
        leaf[...] = read(new)


def _refuse_shared(tree: Any, places: Any, written: Sequence[Any], hosts: Sequence[Any]) -> None:
    """The function saw separate copies, so a change to one did not show in the other."""
    nodes = trees.nodes(tree)
    counts, by_owner = Counter(map(id, nodes)), defaultdict(list)
    for each in (*nodes, *hosts):
        if isinstance(each, np.ndarray):
            by_owner[id(each if each.base is None else each.base)].append(each)
    overlaps = (
        sum(np.shares_memory(x, each) for each in by_owner[id(x if x.base is None else x.base)])
        for x in written
        if isinstance(x, np.ndarray)
    )
    if any(counts[id(nodes[k])] > 1 for k in places) or any(n > 1 for n in overlaps):
        raise TracingError(
            "the function changes a container or a NumPy array that it gets twice; pass a copy"
        )


def call_directly(f: Callable[[Any], Any], tree: Any) -> Any:
    """f(tree) with no trace of its own. The caller's Arrays are passed as they are."""
    leaves, structure = trees.flatten(tree)
    if all(isinstance(each, Array) for each in leaves):
        return f(tree)
    values = {k: to_value(x) for k, x in enumerate(leaves) if not isinstance(x, Array)}
    arrays = [stand_in(x, values[k]) if k in values else x for k, x in enumerate(leaves)]
    containers = _Containers(given := trees.unflatten(structure, arrays))
    result = f(given)
    written = [k for k, value in values.items() if arrays[k]._storage.value is not value]
    if (changes := containers.changes()) or written:
        _refuse_shared(tree, changes, [leaves[k] for k in written], [])
        for k in written:
            _assign(leaves[k], arrays[k]._value)
        _refill(tree, changes)
    return result


class _Link(NamedTuple):
    """A result that is another array, or a view of one."""

    kind: str  # that array is an "argument", from "outside", or "new"
    base: Any  # its place among the leaves, its storage, or its storage in the trace
    views: list[View]


class Effects:
    """One function's, for one structure of arguments. Make it before the trace begins."""

    def __init__(self) -> None:
        self.closure, self._outputs = Closure(), Outputs()
        self._values: list[Value] = []
        self._places: dict[Value, int] = {}

    def _output(self, value: Value) -> None:
        if value not in self._places:
            self._places[value] = len(self._values)
            self._values.append(value)

    def record(self, f: Callable[[Any], Any], structure: Any, leaves: Sequence[Any]) -> list[Value]:
        """Call f on a tree of stand-ins. Gives the values that the trace must compute."""
        arrays = {k: x for k, x in enumerate(leaves) if isinstance(x, Array)}
        before = {k: x._storage.value for k, x in arrays.items()}
        containers = _Containers(tree := trees.unflatten(structure, leaves))
        with self.closure:
            result, changes = f(tree), containers.changes()
            results = self._outputs.take_leaves((result, changes))
            self._values = [to_value(each) for each in results]
        self._count, self._changed = len(results), list(changes)
        self._places = {value: k for k, value in enumerate(self._values)}
        self._written = {
            k: x._value for k, x in arrays.items() if x._storage.value is not before[k]
        }
        for value in (*self._written.values(), *self.closure.assigned.values()):
            if self.closure.is_traced(value):
                self._output(value)
        self._links = dict(self._find_links(results, arrays))
        self._assigns = bool(self._written or self._changed or self.closure.assigned)
        return self._values

    def _find_links(
        self, results: Sequence[Any], arguments: dict[int, Array]
    ) -> Iterator[tuple[int, _Link]]:
        sharing: dict[Storage, list[int]] = defaultdict(list)
        for k, each in enumerate(results):
            if isinstance(each, Array):
                sharing[each._storage].append(k)
        places = {each._storage: k for k, each in arguments.items()}
        for storage, group in sharing.items():
            skip, total = 0, sum(results[k].size for k in group)
            if storage in places:
                link = _Link("argument", places[storage], [])
                skip = len(views.chain(arguments[places[storage]]._view))
            elif self.closure.reads(storage):
                link = _Link("outside", storage, [])
            elif len(group) > 1 and (
                is_small(storage.value) or size_of(storage.value.spec) <= total
            ):
                self._output(storage.value)  # a larger one may never have to be stored
                link = _Link("new", storage, [])
            else:
                continue
            for k in group:
                chain = views.chain(results[k]._view)[skip:]
                for index in (x for view in chain for x in view.indices):
                    self._output(index)
                yield k, link._replace(views=chain)

    def fits(self, tree: Any, leaves: Sequence[Any]) -> bool:
        """False if an Array that it assigns to is also reached in another way in this call."""
        if not self._assigns:
            return True
        written = [leaves[k] for k in self._written]
        if self._changed or not all(isinstance(each, Array) for each in written):
            _refuse_shared(tree, self._changed, written, self.closure.host_arrays())
        counts = Counter(each._storage for each in leaves if isinstance(each, Array))
        storages = (each._storage for each in written if isinstance(each, Array))
        return not (
            any(counts[each] > 1 or self.closure.reads(each) for each in storages)
            or any(each in counts for each in self.closure.assigned)
        )

    def apply(self, tree: Any, leaves: Sequence[Any], computed: Sequence[Value]) -> Any:
        """Do to the caller's arguments what the function did, and give its result."""

        def now(value: Value) -> Value:
            return computed[self._places[value]] if value in self._places else value

        for value, traced in zip(computed, self._values, strict=True):
            value.weak = traced.weak
        results = [Array(each) for each in computed[: self._count]]
        for k, value in self._written.items():
            _assign(leaves[k], now(value))
        for storage, value in self.closure.assigned.items():
            Array._over(storage)._set(now(value))
        new: dict[Storage, Array] = {}
        for k, link in self._links.items():
            if link.kind == "new":
                base = new.setdefault(link.base, Array(now(link.base.value)))
            else:
                base = leaves[link.base] if link.kind == "argument" else Array._over(link.base)
            if isinstance(base, Array):
                view = base._view
                for each in link.views:
                    view = each._replace(parent=view, indices=tuple(map(now, each.indices)))
                results[k] = Array._over(base._storage, view, computed[k]) if link.views else base
        result, changes = self._outputs.fill(results)
        if changes:
            _refill(tree, changes)
        return result
