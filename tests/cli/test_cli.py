import io
import json
import socket
import subprocess
import sys

import httpx
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from gradwire._cli import main
from support.servers import environment, run_gradwire, serve, wait_for

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def run(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADWIRE_URL", server.url)
    np.save("x.npy", np.asfortranarray(X))

    def run(command, status=0):
        assert main(command.split()) == status
        return capsys.readouterr()[status]

    return run


def test_ops(run):
    assert "diag(x, offset=0, padding_value=0)" in run("ops")
    assert "Run from the end" in run("ops cumprod_grad")


def test_ops_on_a_console_that_lacks_greek(server, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    assert main(["ops", "--url", server.url]) == 0
    assert main(["ops", "logsumexp", "--url", server.url]) == 0
    assert b"out = log \\u03a3 exp(x)" in console.buffer.getvalue()


def test_call_with_npy_files(run, remote):
    run("call logsumexp x.npy --axis 1 -o out.npy")
    assert_array_equal(np.load("out.npy"), remote.logsumexp(X, 1), strict=True)
    run("call logsumexp --axis -1,-2 x.npy --keepdim --output x.npy")
    assert_array_equal(np.load("x.npy"), remote.logsumexp(X, keepdim=True), strict=True)


def test_call_with_json_files(run, tmp_path):
    (tmp_path / "x.json").write_text(
        '{"dtype": "float32", "data": [2, 3], "lod": [[0, 2]]}', "utf-16"
    )
    (tmp_path / "g.json").write_text("[1, 1]")
    expected = {"dtype": "float32", "shape": [2], "lod": [[0, 2]], "data": [3, 3]}
    assert json.loads(run("call cumprod_grad x.json --out-grad g.json --reverse")) == expected
    run("call diag g.json --padding-value -inf -o out.json")
    assert json.loads((tmp_path / "out.json").read_text())["data"] == [
        1,
        "-Infinity",
        "-Infinity",
        1,
    ]


def test_call_says_what_is_wrong(run, tmp_path):
    np.save("objects.npy", np.array([{}]))
    (tmp_path / "empty.npy").touch()
    (tmp_path / "cut.json").write_text("[1, ")
    for command, words in {
        "call digama x.npy": "mean 'digamma'",
        "call digamma": "needs the tensor x",
        "call digamma missing.npy": "missing.npy",
        "call digamma objects.npy": "not a .npy file of numbers",
        "call digamma empty.npy": "not a .npy file of numbers",
        "call digamma cut.json": "cut.json",
        "call digamma x.npy -o out.xlsx": "must end in one of .json, .npy",
        "call logsumexp x.npy --axis two": "axis is 'two'",
        "call cumprod x.npy --dtype bfloat16 -o out.npy": "no bfloat16",
    }.items():
        assert words in run(command, status=1)


def test_serve_refuses_wrong_settings_and_a_taken_port():
    assert "GRADWIRE_MAX_BODY_BYTES" in run_gradwire("serve", GRADWIRE_MAX_BODY_BYTES="a").stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in run_gradwire("serve", "--port", taken.getsockname()[1]).stderr


def test_the_server_is_not_ready_while_it_compiles(tmp_path):
    with serve("--warm-up", f"--cache-dir={tmp_path}") as server:
        reply = httpx.get(f"{server.url}/readyz", trust_env=False)
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert "compiling" in reply.json()["detail"]
        assert httpx.get(f"{server.url}/healthz", trust_env=False).status_code == 200


def test_a_second_start_compiles_nothing(tmp_path):
    def cache_after_a_start():
        with serve("--warm-up", f"--cache-dir={tmp_path}") as server:
            wait_for(lambda: "ready on" in server.log, 600)
            assert httpx.get(f"{server.url}/readyz", trust_env=False).status_code == 200
            return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}

    first = cache_after_a_start()
    assert {".o"} == {path.suffix for path in first}
    assert cache_after_a_start() == first


def test_a_local_server_does_not_outlive_a_killed_parent():
    script = "import gradwire\nwith gradwire.local(): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=environment(), **pipes) as parent:
        parent.stdout.readline()
        (server,) = psutil.Process(parent.pid).children()
        parent.kill()

    def ended():
        try:
            return server.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_for(ended)
