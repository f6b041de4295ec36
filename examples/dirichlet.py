"""Fit a Dirichlet distribution to handwritten digits, with a gradwire server doing the calculus.

Each image of a digit becomes the shares of its ink in its eight rows. The data are the UCI optical
digits (E. Alpaydin and C. Kaynak), as shipped with scikit-learn.
"""

import numpy as np
from scipy import optimize, stats
from sklearn.datasets import load_digits

import gradwire
import gradwire.array_api as xp
from gradwire.array_api.special import digamma, polygamma


@gradwire.jit
def newton_step(alpha, shares):
    """Towards the maximum likelihood. The Hessian is a diagonal plus a constant."""
    mean_log = xp.mean(xp.log(shares), axis=0)
    gradient = digamma(alpha.sum()) - digamma(alpha) + mean_log
    diagonal, constant = -polygamma(1, alpha), polygamma(1, alpha.sum())
    common = (gradient / diagonal).sum() / (1 / constant + (1 / diagonal).sum())
    step = (gradient - common) / diagonal
    return alpha - step, abs(step).max()


def fit(remote, shares):
    alpha, kept = np.ones(shares.shape[1]), xp.asarray(shares, device=remote)
    for step_count in range(1, 100):
        alpha, change = newton_step(alpha, kept)
        if float(change) < 1e-10:
            return np.asarray(alpha), step_count
    raise RuntimeError("Newton's method did not converge")


def fit_with_scipy(shares):
    def loss(log_alpha):
        return -stats.dirichlet.logpdf(shares.T, np.exp(log_alpha)).mean()

    start = np.zeros(shares.shape[1])
    return np.exp(optimize.minimize(loss, start, jac="3-point", tol=1e-9).x)


def main():
    ink = load_digits().images.sum(axis=2) + 1
    shares = ink / ink.sum(axis=1, keepdims=True)
    print(f"Fitting a Dirichlet to {len(shares)} digits (a first run compiles its kernels)...")
    with gradwire.local() as remote:
        alpha, steps = fit(remote, shares)
        print(f"Converged in {steps} Newton steps against {remote.url}\n")
    expected = fit_with_scipy(shares)
    print("row   gradwire      SciPy")
    for row, (ours, theirs) in enumerate(zip(alpha, expected, strict=True)):
        print(f"{row:3} {ours:10.5f} {theirs:10.5f}")
    np.testing.assert_allclose(alpha, expected, rtol=1e-6)


if __name__ == "__main__":
    main()
