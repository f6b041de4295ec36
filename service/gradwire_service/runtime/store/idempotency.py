"""What has been made under each Idempotency-Key. Only the event loop calls in here."""

import base64
import hashlib
import secrets
import time
from collections import deque
from dataclasses import dataclass, field

from gradwire._core import InvalidArgumentError, UnknownTensorError

_ID_BYTES, _ID_CHARACTERS = 15, 20  # after an id's prefix
# A deletion can overtake the call that it is meant for, so deleted keys are remembered.
_REMEMBERED_SECONDS, _REMEMBERED_KEYS = 60, 4096


@dataclass(eq=False, slots=True)
class IdempotencyKey:
    digest: bytes  # of the owner and the header, with the server's secret
    fingerprint: bytes | None = None  # of the call that it stands for
    ids: set[str] = field(default_factory=set)  # of the tensors that are kept now
    holders: int = 0  # calls in flight, and recent deletions
    deleted: bool = False

    def check_not_deleted(self) -> None:
        if self.deleted:
            raise UnknownTensorError(
                "the tensors of this Idempotency-Key were deleted; use another"
            )

    def bind(self, fingerprint: bytes) -> None:
        """Raise unless this is the first call to use the key, or a repeat of it."""
        self.check_not_deleted()
        if self.fingerprint not in (None, fingerprint):
            raise InvalidArgumentError(
                "this Idempotency-Key was used for a different call; a repeat must have the same "
                "route and body"
            )
        self.fingerprint = fingerprint


def new_ids(prefix: str, key: IdempotencyKey | None, count: int) -> list[str]:
    """Unguessable ids, which are the same whenever a call is repeated with its key."""
    seed = key.digest + (key.fingerprint or b"") if key else secrets.token_bytes(32)
    text = base64.urlsafe_b64encode(hashlib.shake_256(seed).digest(count * _ID_BYTES)).decode()
    starts = range(0, len(text), _ID_CHARACTERS)
    return [prefix + text[at : at + _ID_CHARACTERS] for at in starts]


class IdempotencyKeys:
    """A key is forgotten once it has no tensors and no holders."""

    def __init__(self) -> None:
        self._secret = secrets.token_bytes(32)
        self._keys: dict[bytes, IdempotencyKey] = {}
        self._deletions: deque[tuple[float, IdempotencyKey]] = deque()

    def hold(self, owner: str, header: str) -> IdempotencyKey:
        """The caller must `release` it."""
        self._forget_old_deletions()
        digest = hashlib.blake2s(f"{owner}/{header}".encode(), key=self._secret).digest()
        key = self._keys.setdefault(digest, IdempotencyKey(digest))
        key.holders += 1
        return key

    def release(self, key: IdempotencyKey) -> None:
        key.holders -= 1
        self._forget_if_unused(key)

    def remove_id(self, key: IdempotencyKey, id: str) -> None:
        key.ids.remove(id)
        self._forget_if_unused(key)

    def delete(self, owner: str, header: str) -> list[str]:
        """Let nothing more be made under the key. Gives the ids of what has been."""
        key = self.hold(owner, header)
        key.deleted = True
        self._deletions.append((time.monotonic(), key))
        return list(key.ids)

    def _forget_if_unused(self, key: IdempotencyKey) -> None:
        if not (key.holders or key.ids):
            del self._keys[key.digest]

    def _forget_old_deletions(self) -> None:
        deletions, oldest = self._deletions, time.monotonic() - _REMEMBERED_SECONDS
        while deletions and (deletions[0][0] < oldest or len(deletions) > _REMEMBERED_KEYS):
            self.release(deletions.popleft()[1])
