"""Generated requests and mutated bodies are answered or refused, and never break anything.

FUZZ_SCALE multiplies the number of cases, and FUZZ_SEED picks others.
"""

import base64
import copy
import json
import os
import random
import subprocess
import sys
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest

from gradwire._core import OPS, CallError, bytes_of
from gradwire_service.api.handling import decoding
from gradwire_service.api.transport.formats import Format
from gradwire_service.runtime.reading.arguments import Arguments
from gradwire_service.runtime.reading.calls import infer, prepare
from gradwire_service.runtime.reading.documents import read_program
from gradwire_service.settings import Settings
from support.callers import metric, records, request, serve_altered
from support.servers import ROOT, environment

SCALE, SEED = int(os.getenv("FUZZ_SCALE", "1")), int(os.getenv("FUZZ_SEED", "0"))
# Shared out among the operations, so that a new op adds little to the time.
REQUESTS, MUTANTS = 300 * SCALE, 15_000 * SCALE
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)


@pytest.mark.slow
def test_schemathesis_finds_no_500_hang_or_mismatch(tmp_path):
    with serve_altered("skip_kernels", "--max-result-bytes=1MiB") as server:
        paths = request(server, "GET", "/openapi.json").json()["paths"]
        operations = sum(map(len, paths.values()))
        # The coverage phase sends hundreds of requests to each operation.
        phases = "examples,fuzzing" + ",coverage" * (SCALE >= 10)
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += [f"--checks={','.join(CHECKS)}", f"--phases={phases}", f"--seed={SEED}"]
        command += [f"--max-examples={max(3, REQUESTS // operations)}", "--request-timeout=30"]
        command += ["--mode=all", "--generation-database=none", "--suppress-health-check=all"]
        hooks = str(ROOT / "tests/api/fuzz_hooks.py")
        variables = environment(SCHEMATHESIS_HOOKS=hooks, NO_PROXY="127.0.0.1")
        run = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        print(run.stdout)
        assert run.returncode == 0, run.stderr
        assert f"Tested: {operations}\n" in run.stdout
        assert "validation skipped" not in run.stdout
        assert {200, 422} <= {record.get("status") for record in records(server)}
        assert "Traceback" not in server.log
        assert metric(server, "memory_reserved_bytes") == metric(server, "kept_bytes")


INTEGERS = [0, 1, -1, 2, 3, -3, 32, 255, 2**31, 2**48, 2**63 - 1, -(2**63), 2**64 - 1]
FLOATS = [0.5, -0.0, 2.0, 1e19, 1e308, 5e-324, float("inf"), float("nan")]
WORDS = ["", "NaN", "-Infinity", "AAAAAA==", "é\0", "float16", "bfloat16", "int8", "complex64"]
OTHERS = [None, True, b"", bytes(8), [], {}, [[]], [[0, 1]], [0, 0], [-1, -1], [1] * 33]
ODDITIES = [*INTEGERS, *FLOATS, *WORDS, *OTHERS, msgpack.ExtType(1, b"a"), msgpack.Timestamp(1)]
TOKENS = {
    Format.JSON: [*(bytes([c]) for c in b'[]{}",:-.e\\\0\xff'), b"\\ud800", b"1e999", b"9" * 400],
    Format.MSGPACK: [bytes([marker]) for marker in (0x81, 0x91, 0xA1, *range(0xC0, 0xE0), 0xFF)],
}


def spelled_out(value, rng):
    """An example's bare values, as a tensor in one of its longer forms."""
    array = np.array(value, rng.choice(["float32", "float64", "int64", "complex64"]))
    lod = {"lod": [[0, 1], [0, len(array)]]} if array.ndim and rng.random() < 0.3 else {}
    data = rng.choice([{"data": array.tobytes()}, {"data": array.tobytes()}, {"data": value}, {}])
    return {"dtype": array.dtype.name, "shape": list(array.shape), **data, **lod}


def places(node):
    """Each container within `node`, with each of its keys."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def mutated_document(op, rng):
    document = json.loads(json.dumps(op.example))
    for each in op.inputs:
        if isinstance(document.get(each.name), list) and rng.random() < 0.7:
            document[each.name] = spelled_out(document[each.name], rng)
    for _ in range(rng.randrange(3)):
        odd = copy.deepcopy(rng.choice(ODDITIES))
        node, key = rng.choice(list(places(document)) or [({"x": 0}, "x")])
        match rng.randrange(5):
            case 0:
                del node[key]
            case 1:
                node[key] = [node[key], *[odd] * rng.randrange(2)]
            case 2:
                document[rng.choice(list(op.spellings))] = odd
            case _:
                node[key] = odd
    return document


def as_json(value):
    return base64.b64encode(value).decode() if isinstance(value, bytes) else None


def mutated_body(op, format, rng):
    document = mutated_document(op, rng)
    as_text = format is Format.JSON
    body = json.dumps(document, default=as_json).encode() if as_text else msgpack.packb(document)
    for _ in range(rng.choice([0, 0, 1, 1, 3])):
        at, other = rng.randint(0, len(body)), rng.randint(0, len(body))
        piece = rng.choice([b"", rng.randbytes(1), rng.choice(TOKENS[format]), body[other:][:16]])
        piece *= rng.choice([1, 1, 1, 1, 4, 2000])
        body = body[:at] + piece + body[at + rng.choice([0, 1, 1, 1, 4, len(body)]) :]
    return body


PROGRAM = SimpleNamespace(
    name="a program",
    inputs=(),
    spellings=["steps", "loss", "out_grads", "tangents", "keep"],
    example={
        "inputs": {"w": {"dtype": "float32", "data": [[1, 2], [3, 4]]}, "i": [1, 0]},
        "steps": [
            {"op": "take", "inputs": {"x": "w", "indices": "i"}, "attrs": {"axis": 0}, "out": "a"},
            {"op": "pow_grad", "inputs": {"x": "a", "y": 2, "out_grad": "w"}, "out": ["b", "c"]},
            {"op": "logsumexp", "inputs": {"x": "b"}, "attrs": {"axis": [0, 1]}, "out": "d"},
        ],
        "loss": "d",
        "tangents": {"w": "w"},
        "fetch": ["w@GRAD", "d@TANGENT"],
        "keep": ["c"],
    },
)


def read(op, document, shapes_only):
    """The call's arguments, and the specs of its results."""
    arguments = Arguments(unknown_sizes=shapes_only and op is not PROGRAM)
    if shapes_only and op is not PROGRAM:
        return arguments, infer(op, document, arguments).values()
    program = (
        read_program(document, arguments) if op is PROGRAM else prepare(op, document, arguments)
    )
    return arguments, [*program.fetch.values(), *program.keep.values()]


@pytest.mark.parametrize("format", Format, ids=lambda format: format.name)
def test_a_mutated_body_is_a_sound_call_or_is_refused(format):
    rng, settings, ops = random.Random(SEED), Settings(), [*OPS.values(), *[PROGRAM] * 30]
    outcomes = set()
    for _ in range(MUTANTS):
        op, shapes_only = rng.choice(ops), rng.random() < 0.2
        body = mutated_body(op, format, rng)
        try:
            document = decoding.decode(memoryview(body), format, settings)
            arguments, results = read(op, document, shapes_only)
        except CallError as error:
            outcome, detail = error.code, str(error)
        except Exception as error:
            error.add_note(f"{op.name}, shapes_only={shapes_only}: {body[:2000]!r}")
            raise
        else:
            outcome, detail = "accepted", ""
            for spec in (*results, *(each.spec for each in arguments)):
                assert all(size >= -shapes_only for size in spec.shape), body
            for _, spec, _, data, _ in arguments:
                if data is not None:
                    assert (data.shape, data.dtype) == (spec.shape, spec.dtype), body
                    assert data.nbytes == bytes_of(spec), body
        assert len(detail) < 1000, body
        outcomes.add(outcome)
    refusals = {"malformed_body", "invalid_shape", "invalid_dtype", "invalid_argument"}
    assert outcomes >= {"accepted", *refusals}
