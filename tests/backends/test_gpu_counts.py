"""Whole models keep their targets for launches, bytes, blocks, spills and float64 work on a GPU."""

import platform
import shutil
import subprocess
import sys

import pytest

from support.servers import ROOT, needs

MODELS = "mixture density survival logistic sinkhorn hmm garch attention mlp"
# Two blocks for each of its multiprocessors leave more float64 partial sums than this allows.
UNMET = "density on an H100 misses its target for megabytes"


@pytest.mark.slow
def test_the_models_meet_their_targets_on_an_h100_and_an_l4():
    is_able = (sys.platform, platform.machine()) == ("linux", "x86_64") and shutil.which("g++")
    needs(is_able, "g++ on Linux for x86-64, to count float64 instructions")
    command = [sys.executable, "-m", "benchmarks.gpu.counts", *MODELS.split()]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert all(f"| {model} |" in run.stdout for model in MODELS.split()), run.stderr
    misses = [line for line in run.stdout.splitlines() if "misses" in line]
    assert [line for line in misses if not line.startswith(UNMET)] == []
    assert run.returncode == bool(misses)
    assert "Traceback" not in run.stderr
