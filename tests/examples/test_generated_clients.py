"""Clients that stock generators make from /openapi.json, on a server with a key and own ops."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from support.callers import bearer, request
from support.servers import ROOT, environment, needs, serve_on

pytestmark = pytest.mark.slow
KEY = "an-example-key"


@pytest.fixture(scope="module")
def server():
    with serve_on(
        "cpu", f"--ops={ROOT / 'tests/runtime/own_ops/served.py'}", GRADWIRE_API_KEYS=KEY
    ) as it:
        yield it
        assert "Traceback" not in it.log


@pytest.fixture(scope="module")
def document(server, tmp_path_factory):
    """The generators send no key, so they read a file."""
    path = tmp_path_factory.mktemp("document") / "openapi.json"
    path.write_bytes(request(server, "GET", "/openapi.json", headers=bearer(KEY)).content)
    return path


@pytest.fixture(scope="module")
def operations(document):
    paths = json.loads(document.read_bytes())["paths"]
    found = {(method, path): each for path in paths for method, each in paths[path].items()}
    assert {("post", "/v2/models/{model}/infer"), ("get", "/metrics")} < found.keys()
    return found


def run(server, folder, *command, key=KEY):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = environment(
        GRADWIRE_URL=server.url, GRADWIRE_API_KEY=key, PATH=path, NO_PROXY="127.0.0.1"
    )
    options = {"capture_output": True, "text": True, "timeout": 300}
    return subprocess.run(command, cwd=folder, env=variables, **options)


def build(server, tmp_path_factory, example, *commands):
    folder = tmp_path_factory.mktemp(example)
    ignore = shutil.ignore_patterns("node_modules", "gradwire*")
    shutil.copytree(ROOT / "examples" / example, folder, ignore=ignore, dirs_exist_ok=True)
    for command in commands:
        done = run(server, folder, *command.split())
        assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.fixture(scope="module")
def python(server, document, tmp_path_factory):
    generate = f"openapi-python-client generate --path {document} --meta none"
    return build(server, tmp_path_factory, "generated-python", f"{generate} --fail-on-warning")


@pytest.fixture(scope="module")
def typescript(server, document, operations, tmp_path_factory):
    """The example is compiled beside a file that uses the type of every operation."""
    needs(shutil.which("node") and shutil.which("npm"), "Node and npm")
    folder = build(
        server,
        tmp_path_factory,
        "typescript",
        "npm ci --prefer-offline --no-audit --no-fund --no-update-notifier",
        f"node_modules/.bin/openapi-typescript {document} -o gradwire.ts",
    )
    lines = ['import type { paths } from "./gradwire.js";']
    for number, ((method, path), each) in enumerate(operations.items()):
        operation = f'paths["{path}"]["{method}"]'
        lines.append(f'type Reply{number} = {operation}["responses"][{min(each["responses"])}];')
        if (example := example_of(each)) is not None:
            body = f'NonNullable<{operation}["requestBody"]>["content"]["application/json"]'
            lines.append(f"const sound{number}: {body} = {json.dumps(example)};")
            lines.append(f"// @ts-expect-error\nconst wrong{number}: {body} = {{ misspelt: 1 }};")
    (folder / "operations.ts").write_text("\n".join(lines))
    done = run(server, folder, "node_modules/.bin/tsc")
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def example_of(operation):
    body = operation.get("requestBody")
    return body and body["content"]["application/json"].get("example")


@pytest.mark.parametrize(
    ("language", "command"),
    [("python", [sys.executable, "logsumexp.py"]), ("typescript", ["node", "logsumexp.js"])],
    ids=["python", "typescript"],
)
def test_a_forward_a_gradient_and_a_program(request, server, language, command):
    folder = request.getfixturevalue(language)
    done = run(server, folder, *command)
    assert done.returncode == 0, done.stderr
    printed = {name: values for name, *values in map(str.split, done.stdout.splitlines())}
    x = np.array([[1, 2, 3], [4, 6, 8]])
    weights = special.softmax(x, axis=1)
    right = {"out": special.logsumexp(x, 1), "x_grad": weights * [[1], [2]], "w@GRAD": weights / 2}
    assert printed.keys() == right.keys()
    for name, values in right.items():
        assert_allclose(np.array(printed[name], float), values.ravel(), rtol=1e-13)

    refused = run(server, folder, *command, key="wrong")
    assert refused.returncode != 0
    assert "401: the API key is not one of this server's" in refused.stderr


def test_the_python_client_makes_every_call_and_loses_nothing_of_a_reply(
    server, operations, python, monkeypatch
):
    monkeypatch.syspath_prepend(python)
    package = importlib.import_module("gradwire_client")
    functions = {path.stem.rstrip("_"): path for path in python.glob("*/api/*/[!_]*.py")}
    assert functions.keys() == {each["operationId"] for each in operations.values()}

    with package.AuthenticatedClient(server.url, KEY, httpx_args={"trust_env": False}) as client:
        kept = client.get_httpx_client().post("/v1/tensors", json=[1, "NaN"]).json()["id"]
        values = {"id": kept, "op": "diag", "model": "cumprod", "version": "1"}
        values |= {"name": "x", "request_id": "ended"}
        refused = {"stop_call": "404", "hand_over": "403"}  # no call runs, and the key is no admin
        for (_, path), each in operations.items():
            file = functions[each["operationId"]]
            module = importlib.import_module(f"gradwire_client.api.{file.parent.name}.{file.stem}")
            arguments = {name: values[name] for name in re.findall(r"{(\w+)}", path)}
            if each["operationId"] == "delete_by_key":
                arguments["idempotency_key"] = "unused"
            if each["operationId"] == "hand_over":
                arguments |= {"caller": "alice", "to": "bob"}
            if (example := example_of(each)) is not None:
                annotation = module.sync_detailed.__annotations__["body"]
                model = getattr(annotation, "__args__", [annotation])[0]
                arguments["body"] = model.from_dict(example)
            elif "requestBody" in each:
                continue  # an operator's own op may have no example
            reply = module.sync_detailed(client=client, **arguments)
            status = refused.get(each["operationId"], min(each["responses"]))
            assert str(reply.status_code.value) == status, (path, reply.content)
            if reply.headers.get("content-type") == "application/json":
                parsed = json.dumps(reply.parsed, default=lambda model: model.to_dict())
                assert json.loads(parsed) == json.loads(reply.content), path
