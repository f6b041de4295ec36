"""The arrays that the operator's ops use. Each is held once, for all the traces that use it.

A weight lasts while a trace, a program or a call has it. Equal data is one weight, so an array that
a function derives anew for each trace is held once too.
"""

import hashlib
import mmap
import threading
import time
import weakref
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradwire._array import identical
from gradwire._core import TooLargeError

from ...backends import Backend, Buffer
from ...compiler.cache import CACHE

Array: TypeAlias = NDArray[Any]


class Weight:
    """Flat data that nothing changes. A plan holds no data, so it is a further argument."""

    def __init__(self, key: str, data: Array) -> None:
        self._key, self.data, self.nbytes = key, data, data.nbytes
        self.last_used = time.monotonic()
        self.keepers = weakref.WeakSet[object]()  # it is not evicted while it has one
        self._on_card: Buffer | None = None
        self._uploading = threading.Lock()

    def __repr__(self) -> str:
        return f"Weight({self._key})"

    def on(self, backend: Backend) -> Buffer:
        """Call it outside a session. The end of its own makes the copy visible to all streams."""
        if backend.on_host:
            return backend.upload(self.data)
        with self._uploading:
            if self._on_card is None:
                with backend.session():
                    buffer = backend.upload(self.data)
                self._on_card = buffer
            return self._on_card


def _whole_of(array: Array) -> Array:
    """The contiguous array that this is a view of, or else itself."""
    whole, base = array, array.base
    while isinstance(base, np.ndarray):
        whole = base if base.dtype == array.dtype and base.flags.forc else whole
        base = base.base
    return whole


def _read_only_owner(array: Array) -> object:
    """What owns the memory, unless NumPy may write to it."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return None if array.flags.writeable else array if array.base is None else array.base


def _is_fixed(array: Array) -> bool:
    """A map counts, since a change to its file belongs to a later version."""
    return isinstance(_read_only_owner(array), np.ndarray | bytes | mmap.mmap)


class Held(NamedTuple):
    weight: Weight
    start: int  # of the view in the weight, in bytes
    view: Array


class _Source(NamedTuple):
    """An array that has been held. The entry goes when it does."""

    array: weakref.ref[Array]
    weight: weakref.ref[Weight]
    was_fixed: bool


class Weights:
    def __init__(self) -> None:
        self.budget, self.setting = 1 << 62, ""  # the bytes that calls share, and what sets them
        self._lock = threading.Lock()
        self._by_content = weakref.WeakValueDictionary[str, Weight]()
        self._by_id: dict[int, _Source] = {}
        self._sizes: dict[int, int] = {}  # by id, which any thread may read

    @property
    def size_bytes(self) -> int:
        return sum(self._sizes.copy().values())

    def _note(self, whole: Array, weight: Weight) -> None:
        array = weakref.ref(whole, partial(self._by_id.pop, id(whole)))
        self._by_id[id(whole)] = _Source(array, weakref.ref(weight), _is_fixed(whole))

    def _make_room(self, size: int, needed: Collection[Weight]) -> None:
        """Weights with no keeper may take a quarter of the budget, and all three quarters."""
        limit = self.budget * 3 // 4
        spare = [w for w in self._by_content.values() if not w.keepers and w not in needed]
        spare.sort(key=lambda each: each.last_used)
        spare_bytes, evicted = sum(each.nbytes for each in spare), set()
        others = self.size_bytes - spare_bytes
        if others + size > limit:
            raise TooLargeError(
                f"the weights of the server's own ops need {others + size} bytes or more; "
                f"the limit is {limit} (three quarters of {self.setting})"
            )
        while spare_bytes > min(self.budget // 4, limit - others - size):
            evicted.add(oldest := spare.pop(0))
            spare_bytes -= oldest.nbytes
        if evicted:
            CACHE.discard(lambda each: not evicted.isdisjoint(getattr(each, "weights", ())))

    def _with_content(self, whole: Array, needed: Collection[Weight]) -> Weight:
        """`whole` is contiguous. If nothing can change it, it serves with no copy."""
        flat, owner = np.asarray(whole).ravel("K"), _read_only_owner(whole)
        key = f"{flat.dtype.name} {hashlib.sha256(flat.view(np.uint8).data).hexdigest()}"
        serves = isinstance(owner, np.ndarray | bytes) and flat.flags.aligned
        if weight := self._by_content.get(key):
            weight.data = flat if serves else weight.data  # so an old version's array can go
            return weight
        if self.size_bytes + flat.nbytes > self.budget // 4:
            self._make_room(flat.nbytes, needed)
        data = flat if serves else flat.copy()
        data.flags.writeable = False
        self._by_content[key] = weight = Weight(key, data)
        self._sizes[id(weight)] = data.nbytes
        weakref.finalize(weight, self._sizes.pop, id(weight))
        self._note(_whole_of(data), weight)
        return weight

    def hold(self, array: Array, needed: set[Weight]) -> Held:
        """The values that `array` has now. Their weight joins `needed`."""

        def held_in(weight: Weight) -> Held:
            start = array.ctypes.data - whole.ctypes.data
            view = np.ndarray(array.shape, array.dtype, weight.data, start, array.strides)
            return Held(weight, start, view)

        with self._lock:
            whole = _whole_of(array)
            known = self._by_id.get(id(whole))
            weight = known.weight() if known else None
            is_fixed = known and known.was_fixed and _is_fixed(whole)
            if not (weight and (is_fixed or identical(held_in(weight).view, np.asarray(array)))):
                is_sliver = whole.nbytes > max(16 * array.nbytes, self.budget // 8)
                if weight or is_sliver or not whole.flags.forc:
                    whole = array = np.array(array, order="C")
                    whole.flags.writeable = False
                self._note(whole, weight := self._with_content(whole, needed))
            needed.add(weight)
            return held_in(weight)


WEIGHTS = Weights()
