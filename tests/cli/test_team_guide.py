"""The guide from two keys to a shared data set, with its keys and its certificate, on loopback."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from gradwire._cli import main
from support.forked import serve
from support.servers import ROOT, environment, needs


@pytest.mark.slow
def test_the_guide(tmp_path, monkeypatch):
    needs(shutil.which("openssl"), "openssl")
    page = (ROOT / "docs/data.md").read_text()
    guide = re.search(r"^## From two keys.*?(?=^## )", page, re.M | re.S)[0]
    assert len(guide.splitlines()) <= 40
    host, exports, alice, bob = re.findall(r"^```\w+\n(.*?)^```", guide, re.M | re.S)
    host = host.replace("\\\n", "").replace("0.0.0.0", "127.0.0.1")
    init, start = map(shlex.split, host.splitlines())
    monkeypatch.chdir(tmp_path)
    assert main(init[1:]) == 0
    shutil.copy("team/tls/server.crt", ".")
    keys = dict(line.split(":") for line in (tmp_path / "team/keys/keys.txt").read_text().split())

    assert start[:2] == ["gradwire", "serve"]
    with serve(*start[2:]) as server:

        def run(caller, script):
            given = exports.replace("https://gpu-host:8000", server.url).replace("…", keys[caller])
            variables = environment(**dict(each.split("=") for each in given.split()[1:]))
            return subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)

        run("alice", alice)
        assert run("bob", bob).splitlines() == re.findall(r"print\(.*\)  # (.*)", bob)
        listing = "import gradwire; print(*(x['name'] for x in gradwire.Client().saved()))"
        assert run("alice", listing).split() == ["shared/census"]
