"""What worked with the release, commit ba4adee, still works."""

import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import interface
import pytest

import gradwire
from support.servers import ROOT, environment, needs, serve_on

RELEASE = "ba4adeec102e5b68beef6063c0aaba3f97daef3d"
HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "release.json").read_text())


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


@pytest.fixture(scope="module")
def run_program(tmp_path_factory):
    """Runs program.py against this checkout's server. It gives the file of the SDK that it used."""
    with serve_on("cpu", GRADWIRE_API_KEYS="key") as server:
        yield lambda **variables: subprocess.check_output(
            [sys.executable, HERE / "program.py"],
            env=environment(GRADWIRE_URL=server.url, GRADWIRE_API_KEY="key", **variables),
            cwd=tmp_path_factory.mktemp("program"),
            text=True,
        ).strip()


def test_a_program_written_for_the_release(run_program):
    assert run_program() == gradwire.__file__


def test_the_released_sdk_against_this_server(run_program, tmp_path):
    needs(shutil.which("git"), "git")
    archive = subprocess.run(["git", "archive", RELEASE, "client"], cwd=ROOT, capture_output=True)
    needs(archive.returncode == 0, "a clone whose history has the release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    assert Path(run_program(PYTHONPATH=str(tmp_path / "client"))).is_relative_to(tmp_path)
