"""Servers that fuse more, or less, than they would."""

import functools
import os
import sys

from gradwire._core import pairwise
from gradwire._core.transforms import bodies
from gradwire_service.backends.cuda.fused import parts
from gradwire_service.compiler import pipeline
from gradwire_service.compiler.job import Budget

BUDGETS = {
    "never": lambda: None,
    # Even small programs, and those by rows.
    "always": functools.partial(Budget, least_work=0, small_work=200),
    "tiled": Budget,
}


def apply_from_environment():
    if name := os.getenv("FUSE"):
        pipeline.Budget = BUDGETS[name]
        parts.BLOCK_WORK = 200  # so that a GPU too takes several blocks
    if name == "tiled":  # whatever is pairwise, however small
        pairwise._ALWAYS_STORED, pairwise._EXPANSION, bodies._HUGE = 300, 3, 300
        pipeline._leanest = lambda graph, job: pipeline._planned(pipeline.tile(graph, job), job)


if __name__ == "__main__":
    from gradwire_service.server import main

    apply_from_environment()
    sys.exit(main(sys.argv[1:]))
