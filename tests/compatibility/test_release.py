"""What the docs of the release, commit 01cee91, show still works."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import interface
import pytest

import gradwire
from support.forked import serve
from support.servers import environment, serve_on

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "release.json").read_text())


def blocks(page, language):
    """The examples in one language from one page of the release's docs."""
    text = (HERE / "examples.md").read_text().split(f"\n## {page}\n")[1].split("\n## ")[0]
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S))


def breaks(old, new):
    """The parameters whose change would break a call. Both are as `interface.parameters` writes."""
    old, new = (inspect.signature(eval(f"lambda {text}: 0")).parameters for text in (old, new))
    broken = [name for name, each in new.items() if name not in old and _is_required(each)]
    for position, (name, was) in enumerate(old.items()):
        if was.kind in (was.VAR_KEYWORD, was.VAR_POSITIONAL):
            kept = any(each.kind == was.kind for each in new.values())
        else:
            now = new.get(name)
            kept = (
                now is not None
                and now.kind in (was.kind, was.POSITIONAL_OR_KEYWORD)
                and (was.kind == was.KEYWORD_ONLY or list(new).index(name) == position)
                and was.default in (was.empty, now.default)
            )
        broken += [] if kept else [name]
    return broken


def _is_required(parameter):
    variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    return parameter.default is parameter.empty and not variadic


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("x, axis=0, more=1, flag=False, **renamed", []),
        ("axis=0, x=1, *, flag=False, **rest", ["x", "axis"]),
        ("x, /, axis=1, *, flag=False", ["x", "axis", "rest"]),
        ("x, axis=0, *, needed, **rest", ["needed", "flag"]),
    ],
)
def test_a_breaking_change_is_told_from_an_addition(new, broken):
    assert breaks("x, axis=0, *, flag=False, **rest", new) == broken


def test_every_signature_takes_what_it_took():
    now = interface.signatures()
    broken = {
        f"{owner}.{name}": breaks(old, now[owner][name]) if name in now[owner] else "gone"
        for owner, functions in RECORDED["signatures"].items()
        for name, old in functions.items()
    }
    assert {name: why for name, why in broken.items() if why} == {}


def test_no_name_flag_route_or_metric_has_gone(server):
    now = interface.names(server.url)
    gone = {what: set(old) - set(now.get(what, ())) for what, old in RECORDED["names"].items()}
    assert {what: names for what, names in gone.items() if names} == {}


def test_settings_are_keywords_and_variables(monkeypatch):
    for name, value in environment(GRADWIRE_MAX_BODY_BYTES="2MiB").items():
        monkeypatch.setenv(name, value)
    with gradwire.local(device="cpu", warm_up=False, max_queue=7) as remote:
        limits = remote.info()["limits"]
    assert (limits["max_body_bytes"], limits["max_queue"]) == (2 << 20, 7)


def test_a_program_written_for_the_release(tmp_path):
    with serve_on("cpu", GRADWIRE_API_KEYS="key") as server:
        variables = environment(GRADWIRE_URL=server.url, GRADWIRE_API_KEY="key")
        command = [sys.executable, HERE / "program.py"]
        subprocess.run(command, env=variables, cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "page",
    [
        *("README", "arrays", "sdk", "open-inference"),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("array-api", "frameworks", "own-ops")
        ),
    ],
)
def test_the_releases_python_examples_print_what_they_promise(server, tmp_path, page):
    (tmp_path / "my_ops.py").write_text(blocks("own-ops", "py"))
    script = blocks(page, "python").replace("localhost:8000", server.url.removeprefix("http://"))
    command, variables = [sys.executable, "-c", script], environment(GRADWIRE_URL=server.url)
    printed = subprocess.check_output(command, env=variables, cwd=tmp_path, text=True)
    assert printed
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", script)


def curl_examples(server, page):
    """For each example, the server's reply and the one that the page promises."""
    text = blocks(page, "console").replace("http://localhost:8000", server.url)
    examples = re.findall(r"^\$ (curl .*)\n(.*)", text, re.M)
    assert examples
    return [
        (json.loads(subprocess.check_output(command, shell=True)), json.loads(promised))
        for command, promised in examples
    ]


@pytest.mark.parametrize("page", ["README", "http", "programs", "open-inference"])
def test_the_releases_curl_examples_reply_as_they_promise(server, page):
    for reply, promised in curl_examples(server, page):
        assert reply == promised


def test_the_releases_own_op_replies_as_it_promises(tmp_path):
    """The release held this example to 1e-14, since its own last digits differ from the page's."""
    (file := tmp_path / "my_ops.py").write_text(blocks("own-ops", "py"))
    with serve(f"--ops={file}") as server:
        ((reply, promised),) = curl_examples(server, "own-ops")
    for name, tensor in promised.items():
        assert reply[name] == tensor | {"data": pytest.approx(tensor["data"], rel=1e-14, abs=0)}
