#!/usr/bin/env bash
# On a GPU host: run the op tests, the sanitizers and the benchmark, and write gpu-report.md.
# PYTHON names an interpreter that has the dev and CUDA extras; by default it is .venv's.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
pytest=("$python" -m pytest -q --tb=short --backends cuda)
logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT

# Runs a command, and keeps the end of its output as a section of the report.
section() {
    local title=$1 started=$SECONDS
    shift
    {
        printf '\n## %s\n\n```text\n' "$title"
        "$@" 2>&1 | tail -n 80 || { echo FAILED; touch "$logs/.failed"; }
        printf '```\n\nIt took %d s.\n' $((SECONDS - started))
    } > "$logs/$title"
}

section "1. Device" nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv
mapfile -t files < <(grep -l every_backend tests/*/test_*.py)
section "2. Op tests" "${pytest[@]}" --numprocesses logical --maxprocesses 12 --dist loadgroup \
    -m "every_backend and not huge" "${files[@]}"
section "3. Past 2^31 elements" "${pytest[@]}" -m huge tests/backends/test_huge.py &
# Without padding, memcheck misses an overrun into the next allocation. Older versions also need to
# be told to look for stream-ordered memory that is used outside its lifetime.
memcheck='memcheck --padding 256 --track-stream-ordered-races all'
for tool in "$memcheck" racecheck initcheck synccheck; do
    section "4. compute-sanitizer: ${tool%% *}" compute-sanitizer --tool $tool --error-exitcode 1 \
        --target-processes all "${pytest[@]}" tests/*/test_{layouts,devices,check}.py &
done
wait
section "5. Benchmark" "$python" benchmarks/gpu.py

{
    echo "# gradwire on a GPU, $(date -u +%F)"
    cat "$logs"/*
} | tee gpu-report.md
[[ ! -e $logs/.failed ]]
