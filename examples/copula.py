"""A Gaussian copula of wine chemistry: ranks become normal scores, whose dependence is then fitted.

The data are the UCI wines (M. Forina and others), as shipped with scikit-learn.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import optimize, stats
from sklearn.datasets import load_wine

import gradwire
import gradwire.array_api as xp

COLUMNS = [0, 1, 6, 12]
SIZE = len(COLUMNS)


def factor(theta):
    """A triangular factor of the scores' precision matrix, and the logarithms of its diagonal."""
    free = xp.reshape(theta, (SIZE, SIZE))
    log_diagonal = xp.diag(free)
    return free * np.tri(SIZE, k=-1) + xp.diag(xp.exp(log_diagonal)), log_diagonal


@gradwire.jit
@gradwire.value_and_grad
def loss(theta, scores):
    triangle, log_diagonal = factor(theta)
    return xp.mean(xp.sum((scores @ triangle) ** 2, axis=1)) / 2 - xp.sum(log_diagonal)


wine = load_wine()
values = wine.data[:, COLUMNS]
uniform = stats.rankdata(values, axis=0) / (len(values) + 1)

with gradwire.local() as remote:
    kept = 2**0.5 * xp.special.erfinv(2 * xp.asarray(uniform, device=remote) - 1)
    fit = optimize.minimize(
        lambda theta: tuple(map(np.asarray, loss(theta, kept))),
        np.zeros(SIZE**2),
        jac=True,
        tol=1e-8,
    )
    triangle = np.asarray(factor(xp.asarray(fit.x, device=remote))[0])
    scores = np.asarray(kept)
covariance = np.linalg.inv(triangle @ triangle.T)
correlation = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))

figure, (raw, normal) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
names = {"xlabel": wine.feature_names[COLUMNS[0]], "ylabel": wine.feature_names[COLUMNS[3]]}
raw.scatter(values[:, 0], values[:, 3], s=12)
raw.set(title="As measured", **names)
normal.scatter(scores[:, 0], scores[:, 3], s=12)
normal.set(title=f"As normal scores, with correlation {correlation[0, 3]:.2f}", **names)
figure.savefig("copula.png")

expected = stats.norm.ppf(uniform)
print(f"The copula's correlations:\n{correlation.round(4)}")
np.testing.assert_allclose(scores, expected, atol=1e-12)
np.testing.assert_allclose(covariance, expected.T @ expected / len(values), atol=1e-6)
