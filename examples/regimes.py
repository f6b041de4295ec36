"""A hidden Markov model finds the calm and the turbulent years of the United States' economy.

The data are quarterly real GDP, 1959 to 2009 (Bureau of Economic Analysis, through FRED), as
shipped with statsmodels.
"""

import matplotlib.pyplot as plt
import numpy as np
import statsmodels.api as sm
from scipy import optimize

import gradwire
import gradwire.array_api as xp
from gradwire.array_api.special import expit, logsumexp


def log_emissions(theta, growth):
    """theta has two logits of leaving a regime, two means and two log variances."""
    means, log_variances = theta[2:4], theta[4:]
    squares = (growth[:, None] - means) ** 2 / xp.exp(log_variances)
    return -(squares + log_variances + np.log(2 * np.pi)) / 2


def log_likelihood(theta, emissions):
    """The forward algorithm, from the chain's steady state."""
    leaving = expit(theta[:2])
    moves = xp.log(xp.where(xp.eye(2, dtype=xp.bool), 1 - leaving[:, None], leaving[:, None]))

    def advance(alpha, emission):
        return logsumexp(alpha[:, None] + moves, axis=0) + emission, None

    alpha, _ = gradwire.scan(advance, xp.log(leaving[::-1] / leaving.sum()), emissions)
    return logsumexp(alpha)


@gradwire.jit
@gradwire.value_and_grad
def loss(theta, growth):
    return -log_likelihood(theta, log_emissions(theta, growth))


economy = sm.datasets.macrodata.load_pandas().data
growth = 100 * np.diff(np.log(economy.realgdp.to_numpy()))
years = (economy.year + (economy.quarter - 1) / 4).to_numpy()[1:]

with gradwire.local() as remote:
    kept = xp.asarray(growth, device=remote)
    fit = optimize.minimize(
        lambda theta: tuple(map(np.asarray, loss(theta, kept))), [-2, -2, 1, 1, -1, 0], jac=True
    )
    # The gradient by a log emission is the chance of that regime, given all the data.
    chances = np.asarray(gradwire.grad(log_likelihood, 1)(fit.x, log_emissions(fit.x, kept)))

figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(9, 5), layout="constrained")
top.plot(years, growth)
top.set(ylabel="growth in a quarter (%)", title="Real GDP of the United States")
bottom.fill_between(years, chances[:, 1])
bottom.set(xlabel="year", ylabel="chance of turbulence", ylim=(0, 1))
figure.savefig("regimes.png")

model = sm.tsa.MarkovRegression(growth, k_regimes=2, switching_variance=True)
expected = model.fit([0.9, 0.1, 1, 1, 0.4, 1], gtol=1e-8)
print(f"Log-likelihood: gradwire {-fit.fun:.6f}, statsmodels {expected.llf:.6f}")
np.testing.assert_allclose(-fit.fun, expected.llf, atol=1e-6)
np.testing.assert_allclose([*fit.x[2:4], *np.exp(fit.x[4:])], expected.params[2:], rtol=1e-3)
np.testing.assert_allclose(chances, expected.smoothed_marginal_probabilities, atol=1e-3)
