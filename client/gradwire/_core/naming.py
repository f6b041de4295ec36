"""Which of the caller's ops each node was made for, so that `explain` can name that op.

Equal expressions are one node for all callers, so these names are kept apart for each call.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Origins:
    names: dict[bytes, str] = field(default_factory=dict)  # by the node's digest
    current: str = ""  # that new nodes get
    with_steps: bool = False  # whether a name begins with the path of its step, as a profile's do

    def begin(self, op: str, step: str) -> None:
        self.current = f"{step} {op}" if self.with_steps else op

    def note(self, digest: bytes, like: bytes = b"") -> None:
        """A node keeps its first name. A copy on other inputs has that of the node it is `like`."""
        self.names.setdefault(digest, self.names.get(like) or self.current)

    def take_from(self, digest: bytes, derivative: str = "") -> None:
        """Name new nodes after this one. A derivative's own derivative keeps the name."""
        name = self.names.get(digest, self.current)
        self.current = name if name.endswith(("_grad", "_jvp")) else name + derivative


ORIGINS: ContextVar[Origins | None] = ContextVar("gradwire.origins", default=None)


def origins() -> Origins:
    """Those that are being tracked, or else some that nothing reads."""
    return ORIGINS.get() or Origins()


@contextmanager
def tracking_origins(with_steps: bool = False) -> Iterator[None]:
    token = ORIGINS.set(Origins(with_steps=with_steps))
    try:
        yield
    finally:
        ORIGINS.reset(token)
