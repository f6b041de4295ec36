"""How many steps of a long computation fit in one call, given the server's time limit.

A pace is learnt when a call runs out of time. Its results carry it, so the rest of that loop keeps
to it, and other work is left whole.
"""

FIRST_STEPS = 16  # at most, in the first piece after a call ran out of time
_SHRINKAGE, _MOST_GROWTH = 8, 4
_SHARE_OF_LIMIT = 0.25  # that a piece aims at, since steps differ


class Pace:
    def __init__(self) -> None:
        self.steps = _SHRINKAGE * FIRST_STEPS
        self._limit_seconds = 0.0
        self._suspects = 0  # the steps still to come of a piece that ran out of time

    def slow_down(self, steps: int, seconds: float) -> None:
        """After a call that ran out of time."""
        self._suspects = steps if self._limit_seconds else 0
        self._limit_seconds = seconds
        self.steps = max(min(min(steps, self.steps) // _SHRINKAGE, FIRST_STEPS), 1)

    def note(self, steps: int, seconds: float) -> None:
        """Adjust to a call that succeeded. A short one says little about a full piece."""
        aim = _SHARE_OF_LIMIT * self._limit_seconds
        self._suspects -= steps
        if seconds > aim or (2 * steps >= self.steps and self._suspects <= 0):
            fitting = int(steps * aim / max(seconds, 1e-6))
            self.steps = max(min(fitting, _MOST_GROWTH * self.steps), 1)
