"""Following the steps in docs/architecture.md, in a copy of the repository, gives a working op."""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from support.servers import KERNELS, ROOT, environment

SECOND_DERIVATIVE = """
import gradwire
with gradwire.local() as remote:
    assert remote.half_square([2]) == 2
    assert remote.half_square(remote.put([2])).numpy() == 2
    assert remote.jvp("half_square", x=[2], x_tangent=[1]) == 2
    slope = gradwire.value_and_grad(lambda x: remote.half_square_grad(x=x, out_grad=1.0))
    assert tuple(map(float, slope(remote.put(3.0)))) == (3, 1)
"""


@pytest.mark.slow
def test_the_page_gives_an_op_with_routes_methods_gradients_and_tests(tmp_path):
    for folder in ("client", "service", "scripts", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / ".kernels").symlink_to(KERNELS)
    KERNELS.mkdir(exist_ok=True)
    page = (ROOT / "docs/architecture.md").read_text()
    additions = re.findall(r"at the end of `(\S+)`:\n\n +```py\n(.*?) +```", page, re.S)
    assert len(additions) == 3
    for path, code in additions:
        with (tmp_path / path).open("a") as file:
            file.write(f"\n\n{textwrap.dedent(code)}")

    def python(*arguments):
        path = os.pathsep.join(str(tmp_path / each) for each in ("client", "service"))
        options = {"cwd": tmp_path, "env": environment(PYTHONPATH=path), "text": True}
        done = subprocess.run([sys.executable, *arguments], capture_output=True, **options)
        assert not done.returncode, done.stdout + done.stderr
        return done.stdout

    python("scripts/write_stubs.py")
    assert "def half_square_grad(" in (tmp_path / "client/gradwire/_client/methods.pyi").read_text()
    python("-c", SECOND_DERIVATIVE)
    report = python("-m", "pytest", "-v", "tests/ops", "-k", "half_square")
    assert re.search(r"emulated.*half_square.* PASSED", report)
