"""The examples in other languages, against a server that needs a key."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from support.servers import ROOT, environment, needs, serve

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"
KEY = "an-example-key"


@pytest.fixture(scope="module")
def keyed():
    with serve(GRADWIRE_API_KEYS=KEY) as server:
        yield server
        assert "Traceback" not in server.log


def curl(folder):
    needs(shutil.which("curl"), "curl")
    return [EXAMPLES / "curl/logsumexp.sh"]


def node(folder):
    needs(shutil.which("node") and shutil.which("npm"), "Node and npm")
    ignore = shutil.ignore_patterns("node_modules")
    shutil.copytree(EXAMPLES / "node", folder, ignore=ignore, dirs_exist_ok=True)
    install = ["npm", "ci", "--prefer-offline", "--no-audit", "--no-fund", "--no-update-notifier"]
    subprocess.run(install, cwd=folder, check=True, timeout=120)
    return ["node", folder / "logsumexp.mjs"]


def r(folder):
    needs(shutil.which("Rscript"), "r-base-core")
    probe = subprocess.run(
        ["Rscript", "-e", "library(jsonlite); library(curl)"], capture_output=True
    )
    needs(probe.returncode == 0, "r-cran-jsonlite and r-cran-curl")
    return ["Rscript", EXAMPLES / "r/logsumexp.R"]


def cpp(folder):
    needs(shutil.which("g++"), "g++")
    headers = b"#include <curl/curl.h>\n#include <msgpack/version.hpp>\n"
    probe = subprocess.run(["g++", "-E", "-xc++", "-"], input=headers, capture_output=True)
    needs(probe.returncode == 0, "libcurl4-openssl-dev and libmsgpack-cxx-dev")
    source, program = EXAMPLES / "cpp/logsumexp.cpp", folder / "logsumexp"
    flags = ["-std=c++17", "-DMSGPACK_NO_BOOST", "-Wall", "-Werror"]
    subprocess.run(["g++", *flags, source, "-lcurl", "-o", program], check=True)
    return [program]


@pytest.fixture(scope="module", params=[curl, node, r, cpp])
def run(request, keyed, tmp_path_factory):
    """Builds an example, and gives a function that runs it with a key."""
    command = request.param(tmp_path_factory.mktemp("example"))

    def run(key):
        variables = environment(GRADWIRE_URL=keyed.url, GRADWIRE_API_KEY=key)
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)

    return run


def read_line(line):
    """A tensor's name and values, from a JSON reply or from words."""
    if line.startswith("{"):
        ((name, tensor),) = json.loads(line).items()
        return name, tensor["data"]
    name, *values = line.split()
    return name, list(map(float, values))


def test_the_values(run):
    done = run(KEY)
    assert done.returncode == 0, done.stderr
    printed = dict(map(read_line, done.stdout.splitlines()))
    x, out_grad = np.array([[1, 2, 3], [4, 6, 8]]), np.array([[1], [2]])
    assert list(printed) == ["out", "x_grad"]
    assert_allclose(printed["out"], special.logsumexp(x, axis=1), rtol=1e-6)
    assert_allclose(printed["x_grad"], (out_grad * special.softmax(x, axis=1)).ravel(), rtol=1e-6)


def test_a_wrong_key_fails_with_the_servers_reason(run):
    done = run("wrong")
    assert done.returncode != 0
    assert "the API key is not one of this server's" in done.stdout + done.stderr


R_CALLS = """
source(commandArgs(TRUE))
same <- function(a, b) stopifnot(isTRUE(all.equal(a, b, tolerance = 1e-14)))
cube <- array(1:24 / 7, c(2, 3, 4))
same(gradwire("negative/forward", x = cube)$out, -cube)
same(gradwire("negative/forward", x = c(pi, Inf, -Inf, NA))$out, c(-pi, -Inf, Inf, NaN))
same(gradwire("sum/forward", x = x, axis = 0, keepdim = TRUE)$out, t(colSums(x)))
same(gradwire("logsumexp/grad", x = c(0, 0), out_grad = 3, axis = NULL)$x_grad, c(1.5, 1.5))
same(gradwire("diag/forward", x = 1:2, padding_value = -Inf)$out, rbind(c(1, -Inf), c(-Inf, 2)))
v <- 1:20 / 7
exact <- list(dtype = "float64", shape = length(v), data = writeBin(v, raw(), endian = "little"))
stopifnot(identical(gradwire("negative/forward", x = exact)$out, -v))
"""


def test_r_values_make_the_round_trip(keyed, tmp_path):
    *rscript, example = r(tmp_path)
    (script := tmp_path / "calls.R").write_text(R_CALLS)
    variables = environment(GRADWIRE_URL=keyed.url, GRADWIRE_API_KEY=KEY)
    subprocess.run([*rscript, script, example], env=variables, check=True, timeout=120)


@pytest.mark.parametrize(("shape", "scale"), [(0.4, 300), (9, 0.02)])
def test_javascript_minimises_a_served_likelihood(rng, shape, scale):
    needs(shutil.which("node"), "Node")
    x = rng.gamma(shape, scale, 200)
    with serve(f"--ops={EXAMPLES / 'ops'}") as server:
        command = ["node", EXAMPLES / "node/fit.mjs", *map(str, x)]
        printed = subprocess.check_output(
            command, env=environment(GRADWIRE_URL=server.url), text=True
        )
    found = dict(map(read_line, printed.splitlines()))
    assert_allclose(found["shape"] + found["scale"], stats.gamma.fit(x, floc=0)[::2], 1e-5)


@pytest.mark.parametrize("example", ["node", "typescript"])
def test_the_lock_file_leaves_the_registry_to_npms_settings(example):
    assert "://" not in (EXAMPLES / example / "package-lock.json").read_text()
