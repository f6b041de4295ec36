"""The benchmarks. Run one from the repository's root: `python -m benchmarks.kernels.speed`."""

import sys
from pathlib import Path

# They start servers and gateways as the tests do, with tests/support.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
