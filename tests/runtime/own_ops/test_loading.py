"""What a server does with its operator's files at start-up."""

import json
import re
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

import gradwire
from support.forked import run_gradwire, serve
from support.servers import KERNELS, ROOT, environment

HEAD = "import gradwire\nimport gradwire.array_api as xp\n"


def define(name, body="x * 2", decorator="@gradwire.op", parameters="x"):
    return f"{decorator}\ndef {name}({parameters}):\n    return {body}\n"


def with_example(body):
    return define("f", body, "@gradwire.op(example={'x': [[0.0]]})")


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("import missing_helper", 3, "No module named 'missing_helper'"),
        ("\ndef f(:", 4, "SyntaxError"),
        (define("digamma"), 3, "digamma is taken"),
        (define("f") + define("f"), 6, "f is taken"),
        (define("f_grad"), 3, "taken"),
        (define("f", parameters="x, out_grad"), 3, "out_grad"),
        (define("f", parameters="x, *, table: dict"), 3, "annotate table"),
        (define("f", parameters="*xs"), 3, "no fixed names"),
        (with_example("x[1]"), 5, "out of bounds"),
        (with_example("x, x"), 3, "tuple"),
        (with_example("xp.linalg.inv(x)"), 3, "singular"),
    ],
)
def test_a_fault_stops_the_start_with_its_file_and_line(tmp_path, source, line, words):
    (file := tmp_path / "my_ops.py").write_text(HEAD + source)
    done = run_gradwire("serve", "--port=0", "--device=cpu", f"--ops={file}")
    assert done.returncode == 1
    assert f"{file}, line {line}: " in done.stderr
    assert words in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("source", ["missing.py", "missing_module"])
def test_a_missing_source(source):
    with pytest.raises(gradwire.UnavailableError, match=source), gradwire.local(ops=source):
        pass


def test_folders_files_and_modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "ops").mkdir()
    (folder / "first.py").write_text(HEAD + "print('hello')\n" + define("twice"))
    (folder / "random.py").write_text(
        HEAD + "from first import twice\n" + define("more", "twice(x) + 1")
    )
    (folder / "_skipped.py").write_text("1 / 0")
    (tmp_path / "a_module.py").write_text(HEAD + define("half", "x / 2"))
    with gradwire.local(ops=[folder, "a_module"], cache_dir=KERNELS) as remote:
        assert [remote.call(name, x=4) for name in ("twice", "more", "half")] == [8, 9, 2]


def test_the_page_from_an_empty_file_to_a_gradient(tmp_path, monkeypatch):
    page = (ROOT / "docs/own-ops.md").read_text()
    source, console, script = re.findall(r"^```\w+\n(.*?)^```", page, re.M | re.S)[-3:]
    assert len((source + console).splitlines()) < 20
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_ops.py").write_text(source)
    start, curl, promised = console.splitlines()
    with serve(*start.removeprefix("$ gradwire serve").removesuffix("&").split()) as server:
        command = curl.removeprefix("$ ").replace("http://localhost:8000", server.url)
        found = json.loads(subprocess.check_output(command, shell=True))
    for name, tensor in json.loads(promised).items():
        assert_allclose(found[name]["data"], tensor["data"], 1e-14, strict=True)
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", script)
