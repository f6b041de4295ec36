"""The kept tensors that a client owns, and the calls that renew and free them."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, TypeAlias
from urllib.parse import quote

from .call import Call
from .collected import Watch, Watchlist

_Tensor: TypeAlias = Watch[tuple[str, str]]  # with its session and its id

_IDS_PER_REQUEST = 100  # a URL of 2.5 kB, which any gateway takes


def delete(session: str, ids: str) -> Call[None]:
    path = f"/v1/tensors/{quote(ids, safe=',')}"
    return Call("DELETE", path, lambda _: None, (), {"x-session-id": session}, urgent=True)


def _renew(session: str, ids: str) -> Call[None]:
    path = f"/v1/tensors/{quote(ids, safe=',')}/renew"
    return Call("POST", path, lambda _: None, (), {"x-session-id": session})


def _in_batches(
    make: Callable[[str, str], Call[None]], tensors: Iterable[_Tensor]
) -> list[Call[None]]:
    by_session: dict[str, list[str]] = defaultdict(list)
    for session, id in (each.value for each in tensors):
        by_session[session].append(id)
    return [
        make(session, ",".join(ids[at : at + _IDS_PER_REQUEST]))
        for session, ids in by_session.items()
        for at in range(0, len(ids), _IDS_PER_REQUEST)
    ]


class DeletionQueue:
    """The deletions that one client owes in one process. Each new one puts an item in `wake`."""

    def __init__(self, wake: SimpleQueue[object]) -> None:
        self._wake = wake
        self._tensors = Watchlist[tuple[str, str]](wake)
        self._calls: deque[Call[None]] = deque()
        self.were_carried = False  # a recent run took all of them along

    @property
    def pending(self) -> bool:
        return self._tensors.has_collected or bool(self._calls)

    def watch(self, holder: object, session: str, id: str) -> None:
        """Keep the tensor `id` on the server until `holder` is collected."""
        self._tensors.watch(holder, (session, id))

    def abandon(self, call: Call[Any]) -> None:
        """Free whatever `call` keeps, by its idempotency key, since its caller will get no ids."""
        if call.method == "POST" and "idempotency-key" in call.headers:
            self._calls.append(Call("DELETE", "/v1/tensors", lambda _: None, (), call.headers))
            self._wake.put(None)

    def drop_all(self) -> None:
        self._tensors.drop_all()

    def riders(self, call: Call[Any]) -> list[_Tensor]:
        """The tensors that this call can delete on its way, which saves a request of their own."""
        if call.path != "/v1/run":
            return []
        session = call.headers.get("x-session-id")
        own = [each for each in self._tensors.collected() if each.value[0] == session]
        return own[:_IDS_PER_REQUEST]

    def note_deleted(self, riders: list[_Tensor]) -> None:
        self._tensors.forget(riders)
        self.were_carried = not self.pending

    def renewals(self) -> list[Call[None]]:
        """The calls that put off the expiry of every watched tensor. Any thread may ask."""
        return _in_batches(_renew, self._tensors.watched())

    def last_calls(self) -> list[Call[None]]:
        """The calls that free everything, collected or not. Any thread may ask."""
        return [*self._calls.copy(), *_in_batches(delete, self._tensors.watched())]

    def first_call(self) -> Call[None] | None:
        """The next deletion. Ask for it, and send it, under a lock."""
        if not self._calls:
            self._calls += _in_batches(delete, collected := self._tensors.collected())
            self._tensors.forget(collected)
        return self._calls[0] if self._calls else None

    @contextmanager
    def sending_first(self) -> Iterator[None]:
        """The first deletion stays queued if it is interrupted, but not if it fails."""
        try:
            yield
        except Exception:
            self._calls.popleft()  # give up; the server will expire the tensors
            raise
        self._calls.popleft()
