#!/usr/bin/env bash
# On a GPU host: run the op tests, the sanitizers and the benchmark, and write gpu-report.md.
set -uo pipefail
cd "$(dirname "$0")/.."
bin=.venv/bin
report=gpu-report.md
status=0

section() {
    printf '\n## %s\n\n```text\n' "$1"
    shift
    "$@" 2>&1 | tail -n 60 || { echo "FAILED"; status=1; }
    echo '```'
}

{
    echo "# gradwire $(git describe --always --dirty) on a GPU, $(date -u +%F)"
    section "Device" nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv
    section "Op tests" $bin/pytest -q -m "every_backend and not huge" --backends cuda
    section "Past 2^31 elements" $bin/pytest -q -m huge --backends cuda
    for tool in memcheck racecheck initcheck synccheck; do
        section "compute-sanitizer: $tool" compute-sanitizer --tool $tool --error-exitcode 1 \
            --target-processes all $bin/pytest -q tests/test_layouts.py tests/test_check.py \
            -m every_backend --backends cuda
    done
    section "Benchmark" $bin/python benchmarks/gpu.py
} > $report
cat $report
exit $status
