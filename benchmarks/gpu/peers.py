"""What the timed benchmarks share. DEVICE=cpu tries the benchmarks themselves, with no card."""

import importlib.util
import os
import sys

DEVICE = os.getenv("DEVICE", "cuda")


def _has_jax():
    """Whether it is installed, in a build for this device."""
    if not importlib.util.find_spec("jax"):
        return False
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it takes most of the card
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # as the others compute
    return (jax.default_backend() == "cpu") == (DEVICE == "cpu")


HAS_JAX = _has_jax()
NOTE = "" if HAS_JAX else " JAX is not timed, since it has no build for this device here."


def attempt(peer, work):
    """What `work` gives, or None if it fails: one peer's failure must not end the report."""
    try:
        return work()
    except Exception as error:
        print(f"{peer} failed: {str(error)[:100]!r}", file=sys.stderr)
        return None


def print_table(header, rows):
    """A row at a time, so that a run which is cut off leaves what it has."""
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
