#!/bin/sh
# logsumexp of each row of a matrix, and its gradient, in JSON.
set -eu

call() {
    curl --silent --show-error --fail-with-body \
        --header "Authorization: Bearer ${GRADWIRE_API_KEY:-}" \
        --header "Content-Type: application/json" \
        --data "$2" "${GRADWIRE_URL:-http://localhost:8000}/v1/ops/$1"
    echo
}

x='{"dtype": "float32", "data": [[1, 2, 3], [4, 6, 8]]}'
call logsumexp/forward '{"x": '"$x"', "axis": 1}'
call logsumexp/grad '{"x": '"$x"', "out_grad": [1, 2], "axis": 1}'
