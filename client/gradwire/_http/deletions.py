"""Which kept tensors a client has to free, and the calls that free them."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any
from urllib.parse import quote

from .call import Call
from .collected import Dropped

_IDS_PER_REQUEST = 100  # a URL of 2.5 kB, which any gateway takes


def delete(session: str, ids: str) -> Call[None]:
    path = f"/v1/tensors/{quote(ids, safe=',')}"
    return Call("DELETE", path, lambda _: None, (), {"x-session-id": session})


def delete_results(call: Call[Any]) -> Call[None]:
    """Frees what `call` has kept or is about to keep, when its reply has not given the ids."""
    return Call("DELETE", "/v1/tensors", lambda _: None, (), call.headers)


class _Lease:
    """While this lives, so does its tensor."""


class Keeper:
    """The tensors that one client has made in one process. `wake` hears when one is dropped."""

    def __init__(self, session: str, wake: SimpleQueue[object]) -> None:
        self._session, self._wake = session, wake
        self._dropped = Dropped[str](wake)
        self._deletions: deque[Call[None]] = deque()

    @property
    def has_deletions(self) -> bool:
        return bool(self._dropped or self._deletions)

    def lease(self, id: str) -> object:
        lease = _Lease()
        self._dropped.watch(lease, id)
        return lease

    def abandon(self, call: Call[Any]) -> None:
        """Free whatever `call` keeps, since its caller will get no handles."""
        if "idempotency-key" in call.headers:
            self._deletions.append(delete_results(call))
            self._wake.put(None)

    def drop_all(self) -> None:
        self._dropped.drop_all()

    @contextmanager
    def next_deletion(self) -> Iterator[Call[None]]:
        """A call to send, by one caller at a time. If interrupted or cancelled, it stays queued."""
        if not self._deletions:
            ids = self._dropped.peek(_IDS_PER_REQUEST)
            self._deletions.append(delete(self._session, ",".join(ids)))
            for _ in ids:
                self._dropped.pop()
        try:
            yield self._deletions[0]
        except Exception:
            self._deletions.popleft()  # its tensors will expire instead
            raise
        self._deletions.popleft()
