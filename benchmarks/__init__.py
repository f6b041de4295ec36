"""The benchmarks. Run one from the repository's root: `python -m benchmarks.kernels.speed`."""

import os
import sys
import tempfile
from pathlib import Path

# They start servers and gateways as the tests do, with tests/support.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

# No server that they start may touch the user's own data.
_DATA = tempfile.TemporaryDirectory(prefix="gradwire-bench-")
os.environ["GRADWIRE_DATA_DIR"] = _DATA.name
