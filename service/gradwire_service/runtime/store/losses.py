"""Why the store lacks a tensor. Only `explain` may be called off the event loop."""

from collections import OrderedDict

NO_KEY = "key:none"  # the one caller of a server without keys
_REMEMBERED = 8192  # of each cause, so that a stream of deletions does not push out the expiries


class Losses:
    """What a caller is told never depends on whether another caller has, or had, that id."""

    def __init__(self, idle_seconds: float, id_prefix: str) -> None:
        self._id_prefix = id_prefix
        self.deleted = "it was deleted"
        self.expired = (
            f"it expired, after {idle_seconds:g} s in which nothing used or renewed it "
            "(GRADWIRE_TENSOR_IDLE_SECONDS)"
        )
        self.freed = "an admin freed it"
        # For each cause, the owner of each id.
        causes = self.deleted, self.expired, self.freed
        self._owners = {cause: OrderedDict[str, str]() for cause in causes}
        self._has_forgotten = False

    def add(self, owner: str, id: str, cause: str) -> None:
        for owners in self._owners.values():
            owners.pop(id, None)  # a repeated call makes the same id again
        owners = self._owners[cause]
        owners[id] = owner
        if len(owners) > _REMEMBERED:
            owners.popitem(last=False)
            self._has_forgotten = True

    def cause(self, owner: str, id: str) -> str | None:
        return next((cause for cause, x in self._owners.items() if x.get(id) == owner), None)

    def explain(self, owner: str, id: str) -> str:
        if cause := self.cause(owner, id):
            return cause
        if self._has_forgotten and id.startswith(self._id_prefix):
            cause = "it was deleted or expired long ago"
        else:
            cause = "the server was killed and has restarted, or it is on another replica"
        return f"{cause}, unless it belongs to another API key" if owner != NO_KEY else cause
