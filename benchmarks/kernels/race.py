"""One case in every library: each result checked, then all timed in turns."""

import sys
from dataclasses import dataclass

from benchmarks.figures import digits
from benchmarks.kernels.libraries import LIBRARIES, as_float64, calls
from benchmarks.kernels.references import checker
from benchmarks.timing import medians

RIVALS = "PyTorch", "JAX", "SciPy"  # the targets are set against the fastest of these


@dataclass(frozen=True)
class Race:
    times: dict[str, float]  # in milliseconds
    wrong: set[str]

    @property
    def speedup(self):
        """A wrong rival counts too, so that no tolerance can flatter the ratio."""
        return min(self.times[name] for name in RIVALS if name in self.times) / self.ours

    @property
    def ours(self):
        return self.times["gradwire"]

    def cells(self, names=LIBRARIES):
        return [self._cell(name) if name in self.times else "" for name in names]

    def _cell(self, name):
        return digits(self.times[name]) + (" (wrong)" if name in self.wrong else "")


def race(case, rounds, libraries=LIBRARIES, **yardsticks):
    """Yardsticks are calls that do other work, so they take turns but are not checked."""
    problem = case.problem()
    contenders, is_right = calls(problem, libraries), checker(problem)
    wrong = {name for name, call in contenders.items() if not is_right(as_float64(call()))}
    if "gradwire" in wrong:
        sys.exit(f"gradwire's result is wrong: {case.label}")
    contenders |= yardsticks
    times = medians(list(contenders.values()), rounds)
    return Race(dict(zip(contenders, times, strict=True)), wrong)
