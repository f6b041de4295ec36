"""The examples in the README, the docs and examples/ run as they are written."""

import json
import re
import subprocess
import sys

import pytest

from support.servers import ROOT, environment


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/arrays.md",
        "docs/sdk.md",
        "docs/programs.md",
        pytest.param("docs/array-api.md", marks=pytest.mark.slow),
        pytest.param("docs/frameworks.md", marks=pytest.mark.slow),
    ],
)
def test_python_blocks(server, tmp_path, page):
    script = "\n".join(blocks(page, "python"))
    variables = environment(GRADWIRE_URL=server.url)
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=variables, cwd=tmp_path, text=True
    )
    promised = re.findall(r"print\(.*\)  # (.*)", script)
    assert promised
    assert printed.splitlines() == promised


@pytest.mark.parametrize("page", ["README.md", "docs/http.md", "docs/programs.md"])
def test_curl_blocks(server, page):
    examples = re.findall(r"^\$ (curl .*)\n(.*)", "".join(blocks(page, "console")), re.M)
    assert examples
    for command, promised in examples:
        command = command.replace("http://localhost:8000", server.url)
        assert json.loads(subprocess.check_output(command, shell=True)) == json.loads(promised)


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples_agree_with_their_references(script, tmp_path):
    """Each ends by asserting that it agrees with an independent library."""
    subprocess.run([sys.executable, script], env=environment(), cwd=tmp_path, check=True)
