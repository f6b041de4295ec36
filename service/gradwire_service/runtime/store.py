"""The tensors that callers keep on the server. Only `find` may be called off the event loop."""

import base64
import hmac
import json
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from gradwire._errors import InvalidArgumentError, StoreFullError, UnknownTensorError, brief
from gradwire._tensors import TensorSpec, bytes_of

from ..backends.array import Array
from .admission import Admission, Share, Ticket

_ENTRY_BYTES = 1024
_OFFSET_BYTES = 40


@dataclass(eq=False)
class Kept:
    id: str
    owner: bytes
    spec: TensorSpec
    array: Array
    last_used: float = field(default_factory=time.monotonic)
    holders: int = 1  # the store, and each call that is reading it


class Store:
    """Tensors take at most a quarter of the host's budget, and half of a GPU's."""

    def __init__(self, admission: Admission, idle_seconds: float) -> None:
        self._admission, self._ticket = admission, Ticket(admission)
        self._idle_seconds = idle_seconds
        self._secret = secrets.token_bytes(32)
        self._entries: dict[str, Kept] = {}
        self._promised = Share()  # to calls that are making tensors

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def size_bytes(self) -> int:
        return self._ticket.held.host + self._ticket.held.device

    def _cost(self, spec: TensorSpec) -> Share:
        overhead = _ENTRY_BYTES + _OFFSET_BYTES * sum(map(len, spec.lod))
        if self._admission.device:
            return Share(host=overhead, device=bytes_of(spec))
        return Share(host=overhead + bytes_of(spec))

    def _expired(self, kept: Kept) -> bool:
        return kept.holders == 1 and time.monotonic() - kept.last_used > self._idle_seconds

    def find(self, owner: bytes, id: str, field: str) -> Kept:
        kept = self._entries.get(id)
        if kept is None or kept.owner != owner or self._expired(kept):
            raise UnknownTensorError(
                f"there is no kept tensor {brief(id)}. It may have been deleted, gone unused for "
                f"{self._idle_seconds:g} s (GRADWIRE_TENSOR_IDLE_SECONDS), been lost when a server "
                "restarted, or been made with another API key or session. Put it again",
                field,
            )
        kept.last_used = time.monotonic()
        return kept

    def owned_by(self, owner: bytes) -> list[Kept]:
        return [k for k in self._entries.values() if k.owner == owner and not self._expired(k)]

    def _release(self, kept: Kept) -> None:
        kept.holders -= 1
        if not kept.holders:
            self._admission.settle(self._ticket, -self._cost(kept.spec))

    def delete(self, owner: bytes, id: str) -> None:
        if id in self._entries and self._entries[id].owner == owner:
            self._release(self._entries.pop(id))

    def expire(self) -> None:
        for kept in [each for each in self._entries.values() if self._expired(each)]:
            self.delete(kept.owner, kept.id)

    @contextmanager
    def reading(self, tensors: Sequence[Kept]) -> Iterator[None]:
        """One that is deleted meanwhile stays counted, since its memory stays in use."""
        for kept in tensors:
            if not kept.holders:
                self._admission.settle(self._ticket, self._cost(kept.spec))
            kept.holders += 1
        try:
            yield
        finally:
            for kept in tensors:
                kept.last_used = time.monotonic()
                self._release(kept)

    def new_id(self, owner: bytes, idempotency_key: str | None, *place: str) -> str:
        """An unguessable id, which is the same whenever a key is repeated."""
        message = json.dumps([owner.hex(), idempotency_key or secrets.token_hex(), *place])
        return base64.urlsafe_b64encode(
            hmac.digest(self._secret, message.encode(), "sha256")[:18]
        ).decode()

    @contextmanager
    def making(self, specs: Mapping[str, TensorSpec]) -> Iterator[None]:
        """Hold room for the tensors with these ids while they are computed."""
        cost = Share()
        for id, spec in specs.items():
            known = self._entries.get(id)
            if known is None:
                cost = cost.plus(self._cost(spec))
            elif (known.spec.dtype, known.spec.shape) != (spec.dtype, spec.shape):
                raise InvalidArgumentError("this Idempotency-Key was used for a different call")
        total = self._ticket.held.plus(self._promised).plus(cost)
        for needed, limit, source in (
            (total.host, self._admission.host // 4, "a quarter of GRADWIRE_MEMORY"),
            (total.device, self._admission.device // 2, "half of GRADWIRE_DEVICE"),
        ):
            if any(cost) and needed > limit:
                raise StoreFullError(
                    f"kept tensors would take {needed} bytes; the limit is {limit} "
                    f"({source}_BUDGET_BYTES). Delete some, or let them expire"
                )
        self._promised = self._promised.plus(cost)
        try:
            yield
        finally:
            self._promised = self._promised.plus(-cost)

    def add(self, owner: bytes, id: str, spec: TensorSpec, array: Array) -> None:
        """The first tensor to be given an id keeps it."""
        if id not in self._entries:
            self._entries[id] = Kept(id, owner, spec, array)
            self._admission.settle(self._ticket, self._cost(spec))
        self._entries[id].last_used = time.monotonic()
