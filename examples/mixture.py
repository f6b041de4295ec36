"""A Gaussian mixture of iris petals, fitted by L-BFGS on a server's gradients.

The data are E. Anderson's irises, as published by R. A. Fisher and shipped with scikit-learn.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import optimize
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import gradwire
import gradwire.array_api as xp

COMPONENTS = 2


@gradwire.jit
@gradwire.value_and_grad
def loss(theta, points):
    """Each row of theta is a component's logit, two means and two log deviations."""
    theta = xp.reshape(theta, (COMPONENTS, 5))
    logits, means, log_scales = theta[:, 0], theta[:, 1:3], theta[:, 3:]
    z = (points[:, None] - means) * xp.exp(-log_scales)
    log_density = -xp.sum(z**2 / 2 + log_scales, axis=2) - np.log(2 * np.pi)
    joint = log_density + logits - xp.special.logsumexp(logits)
    return -xp.mean(xp.special.logsumexp(joint, axis=1))


points = load_iris().data[:, 2:]
with gradwire.local() as remote:
    start = [0, 2, 0.5, 0, 0, 0, 5, 1.5, 0, 0]
    kept = xp.asarray(points, device=remote)
    fit = optimize.minimize(
        lambda theta: tuple(map(np.asarray, loss(theta, kept))),
        start,
        method="L-BFGS-B",
        jac=True,
        tol=1e-13,
    )
means, scales = fit.x.reshape(COMPONENTS, 5)[:, 1:3], np.exp(fit.x.reshape(COMPONENTS, 5)[:, 3:])

figure, axes = plt.subplots(layout="constrained")
axes.scatter(*points.T, s=12, color="grey")
angles = np.linspace(0, 2 * np.pi, 100)
for mean, scale in zip(means, scales, strict=True):
    axes.plot(*(mean + 2 * scale * np.stack([np.cos(angles), np.sin(angles)], 1)).T)
axes.set(
    xlabel="petal length (cm)", ylabel="petal width (cm)", title="Components, to two deviations"
)
figure.savefig("mixture.png")

em = GaussianMixture(
    COMPONENTS, covariance_type="diag", tol=1e-12, reg_covar=0, means_init=[[2, 0.5], [5, 1.5]]
)
em.fit(points)
print(f"Mean log-likelihood: gradwire {-fit.fun:.8f}, scikit-learn {em.score(points):.8f}")
np.testing.assert_allclose(means, em.means_, rtol=1e-4)
np.testing.assert_allclose(scales**2, em.covariances_, rtol=1e-4)
