#!/usr/bin/env bash
# On a GPU host: run the backend tests, the sanitizers and the benchmarks, and write gpu-report.md.
# PYTHON names an interpreter that has the test, torch and CUDA extras; by default it is .venv's.
# Arguments choose among the parts: tests, ops and models.
set -uo pipefail
shopt -s globstar
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
pytest=("$python" -m pytest -q --tb=short --backends cuda)
logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT

# Each part has nine minutes, unless PATIENCE multiplies that.
seconds=$((540 * ${PATIENCE:-1}))

# Runs a command for at most some seconds, and keeps the end of its output as a section.
section() {
    local title=$1 limit=$2 started=$SECONDS
    shift 2
    {
        printf '\n## %s\n\n```text\n' "$title"
        timeout --signal INT --kill-after 5 "$limit" "$@" 2>&1 | tail -n 120
        case ${PIPESTATUS[0]} in
            0) ;;
            124 | 137) echo "CUT OFF after $limit s. PATIENCE=2 doubles that." && touch "$logs/.failed" ;;
            *) echo FAILED && touch "$logs/.failed" ;;
        esac
        printf '```\n\nIt took %d s.\n' $((SECONDS - started))
    } > "$logs/$title"
}

tests() {
    # Left out are the tests beside other libraries, which would need the dev extra.
    local others='jax|bridges|libraries|onnx' files tool
    "$python" -c 'import tritonclient' 2> /dev/null || others+='|test_serving'
    mapfile -t files < <(grep -l every_backend tests/**/test_*.py | grep -Ev "$others")
    section "2. Backend tests" $seconds "${pytest[@]}" --numprocesses logical --maxprocesses 12 \
        --dist loadgroup -m "every_backend and not huge" "${files[@]}" &
    section "3. Past 2^31 elements" $seconds "${pytest[@]}" -m huge tests/backends/test_huge.py &
    # Without padding, memcheck misses an overrun into the next allocation. Older versions also need
    # to be told to look for stream-ordered memory that is used outside its lifetime.
    local memcheck='memcheck --padding 256 --track-stream-ordered-races all'
    for tool in "$memcheck" racecheck initcheck synccheck; do
        section "4. compute-sanitizer: ${tool%% *}" $seconds compute-sanitizer --tool $tool \
            --error-exitcode 1 --target-processes all "${pytest[@]}" \
            tests/**/test_{layouts,devices,check}.py &
    done
    wait
}

section "1. Device" 5 nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv
for part in ${*:-tests ops models}; do
    case $part in
        tests) tests ;;
        ops) section "5. The five ops" $seconds "$python" -m benchmarks.gpu.speed ;;
        models) section "6. Whole models" $seconds "$python" -m benchmarks.gpu.models ;;
        *) echo "$part is none of tests, ops and models" >&2 && exit 2 ;;
    esac
done

{
    echo "# gradwire on a GPU, $(date -u +%F)"
    cat "$logs"/*
} | tee gpu-report.md
[[ ! -e $logs/.failed ]]
