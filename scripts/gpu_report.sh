#!/usr/bin/env bash
# On a GPU host: run the backend tests, the sanitizers and the benchmarks, and write gpu-report.md.
# PYTHON names an interpreter that has the test, torch and CUDA extras; by default it is .venv's.
set -uo pipefail
shopt -s globstar
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
pytest=("$python" -m pytest -q --tb=short --backends cuda)
logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT

# The three phases have ten minutes between them, unless PATIENCE multiplies that.
patience=${PATIENCE:-1}
tests_seconds=$((360 * patience)) ops_seconds=$((120 * patience)) models_seconds=$((100 * patience))

# Runs a command for at most some seconds, and keeps the end of its output as a section.
section() {
    local title=$1 limit=$2 started=$SECONDS
    shift 2
    {
        printf '\n## %s\n\n```text\n' "$title"
        timeout --signal INT --kill-after 5 "$limit" "$@" 2>&1 | tail -n 80
        case ${PIPESTATUS[0]} in
            0) ;;
            124 | 137) echo "CUT OFF after $limit s. PATIENCE=2 doubles that." && touch "$logs/.failed" ;;
            *) echo FAILED && touch "$logs/.failed" ;;
        esac
        printf '```\n\nIt took %d s.\n' $((SECONDS - started))
    } > "$logs/$title"
}

section "1. Device" 5 nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv
# Left out are the tests beside other libraries, which would need the dev extra.
mapfile -t files < <(grep -l every_backend tests/**/test_*.py | grep -Ev 'jax|bridges|libraries')
section "2. Backend tests" $tests_seconds "${pytest[@]}" --numprocesses logical --maxprocesses 12 \
    --dist loadgroup -m "every_backend and not huge" "${files[@]}" &
section "3. Past 2^31 elements" $tests_seconds "${pytest[@]}" -m huge tests/backends/test_huge.py &
# Without padding, memcheck misses an overrun into the next allocation. Older versions also need to
# be told to look for stream-ordered memory that is used outside its lifetime.
memcheck='memcheck --padding 256 --track-stream-ordered-races all'
for tool in "$memcheck" racecheck initcheck synccheck; do
    section "4. compute-sanitizer: ${tool%% *}" $tests_seconds compute-sanitizer --tool $tool \
        --error-exitcode 1 --target-processes all "${pytest[@]}" \
        tests/**/test_{layouts,devices,check}.py &
done
wait
section "5. The five ops" $ops_seconds "$python" -m benchmarks.gpu.speed
section "6. Whole models" $models_seconds "$python" -m benchmarks.gpu.models

{
    echo "# gradwire on a GPU, $(date -u +%F)"
    cat "$logs"/*
} | tee gpu-report.md
[[ ! -e $logs/.failed ]]
