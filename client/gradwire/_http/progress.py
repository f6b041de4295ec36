"""The bar that a long transfer shows, on a terminal or in a notebook."""

import sys
import time
from typing import Any, Literal, TypeAlias

Direction: TypeAlias = Literal["sending", "receiving"]

_DELAY_SECONDS = 2.0


def _is_watched() -> bool:
    """Whether standard error is a terminal, or the output of a Jupyter cell."""
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return True
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


class Progress:
    """Follows the bodies of one call in turn. Most end long before a bar would appear."""

    _bar: Any = None

    def begin(self, direction: Direction, total: int) -> None:
        """A body starts to move. Its `total` is 0 if that is not known."""
        self.close()
        self._direction, self._total, self._moved = direction, total, 0
        self._shown_from = time.monotonic() + _DELAY_SECONDS

    def advance(self, direction: Direction, size: int) -> None:
        if direction != self._direction:
            return
        self._moved += size
        if self._bar is not None:
            self._bar.update(size)
        elif time.monotonic() >= self._shown_from and _is_watched():
            from tqdm import tqdm  # slow to import

            self._bar = tqdm(
                desc=direction,
                total=self._total or None,
                initial=self._moved,
                unit="B",
                unit_scale=True,
                leave=False,
            )

    def end_call(self) -> None:
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


class PiecesProgress(Progress):
    """One bar for an array that moves in several calls."""

    def __init__(self, direction: Direction, total: int) -> None:
        super().begin(direction, total)

    def begin(self, direction: Direction, total: int) -> None:
        pass

    def end_call(self) -> None:
        pass
