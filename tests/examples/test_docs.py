"""The examples in the README, the docs and examples/ run as written, and the links resolve."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from support.servers import ROOT, environment

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
# The tests of own ops and of /v2 run these pages' examples, with what those need.
RUN_ELSEWHERE = "docs/own-ops.md", "docs/languages.md"
SLOW = ("docs/frameworks.md",)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def pages_with(language):
    return [
        pytest.param(page, marks=[pytest.mark.slow] if page in SLOW else [])
        for page in PAGES
        if blocks(page, language) and page not in RUN_ELSEWHERE
    ]


def prose(path):
    return re.sub(r"^ *```.*?^ *```", "", path.read_text(), flags=re.M | re.S)


def anchors(path):
    """Those that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def resolves(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_blocks(server, tmp_path, page):
    script = "\n".join(blocks(page, "python"))
    variables = environment(GRADWIRE_URL=server.url, SCIPY_ARRAY_API="1")
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=variables, cwd=tmp_path, text=True
    )
    promised = re.findall(r"print\(.*\)  # (.*)", script)
    assert promised
    assert printed.splitlines() == promised


@pytest.mark.parametrize("page", pages_with("console"))
def test_curl_blocks(server, page):
    # The lines that continue a command are indented, and the reply is not.
    examples = re.findall(r"^\$ (curl .*(?:\n .*)*)\n(.*)", "".join(blocks(page, "console")), re.M)
    assert examples
    for command, promised in examples:
        command = command.replace("http://localhost:8000", server.url)
        assert json.loads(subprocess.check_output(command, shell=True)) == json.loads(promised)


@pytest.mark.slow
def test_the_command_line_block(server, tmp_path):
    (script,) = (each for each in blocks("docs/languages.md", "sh") if "gradwire call" in each)
    x = np.arange(1.0, 25).reshape(2, 3, 4)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "g.json").write_text("[1, 1, 1]")
    (tmp_path / "returns.csv").write_text("month,fund_a,fund_b\nMay,1.5,2\nJune,2,0.25\n")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = environment(GRADWIRE_URL=server.url, PATH=path)
    subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], env=variables, cwd=tmp_path, check=True
    )
    assert_allclose(np.load(tmp_path / "out.npy"), special.logsumexp(x, axis=1))
    assert np.loadtxt(tmp_path / "growth.csv", delimiter=",").tolist() == [[1.5, 2], [3, 0.5]]


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples_agree_with_their_references(script, tmp_path):
    """Each ends by asserting that it agrees with an independent library."""
    subprocess.run([sys.executable, script], env=environment(), cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(ROOT / page))
    assert [link for link in links if not resolves(link, ROOT / page)] == []


def test_the_pages_that_the_source_names_exist():
    folders = "benchmarks", "client", "deploy", "scripts", "service", "tests"
    files = [ROOT / "Dockerfile", *(path for each in folders for path in (ROOT / each).rglob("*"))]
    named = {
        (path.name, link)
        for path in files
        if path.is_file() and path.suffix != ".pyc"
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_text(errors="ignore"))
    }
    assert named
    assert [each for each in named if not resolves(each[1], ROOT / "README.md")] == []
