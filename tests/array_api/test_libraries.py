"""SciPy, scikit-learn, array-api-extra and einops, unmodified, on remote arrays.

SciPy reads its switch on import, so the cases run in a process of their own. Run this file with a
server's URL to print the round trips that each takes.
"""

import json
import subprocess
import sys

import array_api_extra as xpx
import einops.array_api as einops
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import fft, integrate, ndimage, signal, special, stats
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.mixture import GaussianMixture

import gradwire
import gradwire.array_api as xp
from support.callers import watch_requests


def mixture(x, y):
    model = GaussianMixture(3, init_params="random_from_data", random_state=0, max_iter=10, tol=1e9)
    return model.fit(x).means_, model.covariances_, model.predict(x)


CASES = {
    "scipy.special.logsumexp": lambda x, y: [special.logsumexp(x, axis=1)],
    "scipy.stats.zscore": lambda x, y: [stats.zscore(x)],
    "scipy.stats.skew": lambda x, y: [stats.skew(x)],
    "scipy.stats.entropy": lambda x, y: [stats.entropy(abs(x))],
    "scipy.stats.ttest_ind": lambda x, y: stats.ttest_ind(x[:, 0], x[:, 1])[:2],
    "scipy.stats.quantile": lambda x, y: [stats.quantile(x, 0.3, axis=0)],
    "scipy.stats.rankdata": lambda x, y: [stats.rankdata(y)],
    "scipy.integrate.trapezoid": lambda x, y: [integrate.trapezoid(x, axis=0)],
    "scipy.fft.rfft": lambda x, y: [fft.rfft(x, axis=0)],
    "scipy.special.polygamma": lambda x, y: [special.polygamma(y[:, None], abs(x))],
    "scipy.signal.lfilter": lambda x, y: [signal.lfilter(x[0], abs(x[1, :1]), x, axis=0)],
    "scipy.signal.filtfilt": lambda x, y: [signal.filtfilt(x[0], abs(x[1, :1]), x[:, 0])],
    "scipy.signal.welch": lambda x, y: map(  # which gives NumPy's arrays for every library's
        x.__array_namespace__().asarray, signal.welch(x[:, 0])
    ),
    "scipy.ndimage.convolve": lambda x, y: [ndimage.convolve(x, x[:2])],
    "array_api_extra": lambda x, y: [
        xpx.pad(x, (1, 2), constant_values=3.0),
        xpx.cov(x.T),
        xpx.kron(x[:2], x[:3]),
        xpx.one_hot(y, 3),
        xpx.nanmean(x, axis=0),
        xpx.sinc(x),
    ],
    "PCA": lambda x, y: [PCA(2, svd_solver="full").fit_transform(x)],
    "Ridge": lambda x, y: [Ridge(solver="svd").fit(x, x[:, 0] + y).predict(x)],
    "LinearDiscriminantAnalysis": lambda x, y: [
        LinearDiscriminantAnalysis().fit(x, y).predict_proba(x)
    ],
    "GaussianMixture": mixture,
    "einops": lambda x, y: [
        einops.rearrange(x, "(a b) c -> b (c a)", a=3),
        einops.reduce(x, "(a b) c -> a c", "max", a=3),
        einops.repeat(y, "n -> n k", k=2),
        einops.pack([x, x[:, 0]], "n *")[0],
    ],
}


def round_trips(url):
    """Of each case, until it has given its results and they have been computed."""
    rng, sent, counts = np.random.default_rng(0), [], {}
    y = np.arange(600) % 3
    x = rng.normal(size=(600, 4)) + y[:, None] * np.arange(4)
    with (
        gradwire.Client(url) as remote,
        gradwire.default_device(remote),
        sklearn.config_context(array_api_dispatch=True),
        watch_requests(remote, lambda request: sent.append(request.url.path)),
    ):
        arrays = xp.asarray(x, device=remote), xp.asarray(y, device=remote)
        for name, case in CASES.items():
            sent.clear()
            results = gradwire.compute(list(case(*arrays)))
            counts[name] = sent.count("/v1/run")
            for got, right in zip(results, case(x, y), strict=True):
                assert isinstance(got, gradwire.Array), name
                assert got.device is remote, name
                assert_allclose(got, right, 1e-8, 1e-10, err_msg=name)
    return counts


@pytest.mark.every_backend
def test_they_match_numpy_and_their_results_stay_remote(server):
    from support.servers import ROOT, environment

    command = [sys.executable, __file__, server.url]
    variables = environment(SCIPY_ARRAY_API="1", PYTHONPATH=str(ROOT / "tests"))
    counts = json.loads(subprocess.check_output(command, env=variables))
    assert counts.keys() == CASES.keys()
    assert counts["einops"] == counts["scipy.special.logsumexp"] == 1


def test_array_api_extra_under_jit_and_grad(rng):
    x = rng.normal(size=(2, 5))
    gradient = gradwire.jit(gradwire.grad(lambda x: xpx.cov(xpx.pad(x, ((0, 0), (1, 2))))[0, 1]))
    assert_allclose(gradient(x), (x - x.sum(1, keepdims=True) / 8)[::-1] / 7)


@pytest.mark.parametrize("nullable", [False, True])
def test_a_dataframe_with_integer_and_float_columns(remote, nullable):
    frame = pd.DataFrame({"count": [1, 2], "share": [0.5, 1.5]})
    frame = frame.convert_dtypes() if nullable else frame
    right = special.digamma([[1, 0.5], [2, 1.5]])
    assert_allclose(remote.digamma(frame), right)
    assert_allclose(xp.special.digamma(frame), right)


if __name__ == "__main__":
    print(json.dumps(round_trips(sys.argv[1]), indent=2))
