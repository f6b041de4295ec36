"""A discrete-time survival model with a covariate and censoring.

The data are the Stanford heart transplant patients (R. Miller, 1976), as shipped with statsmodels.
"""

import matplotlib.pyplot as plt
import numpy as np
import statsmodels.api as sm
from scipy import optimize

import gradwire
import gradwire.array_api as xp

ENDS = np.array([30, 90, 365, 1000, 2000])  # of the periods, in days


def hazards(theta, age):
    return xp.special.expit(theta[:-1] + theta[-1] * age[:, None])


@gradwire.jit
@gradwire.value_and_grad
def loss(theta, age, last, died):
    """`last` marks each patient's last period, which those who were censored survived."""
    hazard = hazards(theta, age)
    reached = xp.cumulative_prod(1 - hazard[:, :-1], axis=1, include_initial=True)
    outcome = died * hazard + (1 - died) * (1 - hazard)
    return -xp.mean(xp.log(xp.sum(last * reached * outcome, axis=1)))


patients = sm.datasets.heart.load_pandas().data
age = (patients.age.to_numpy() - 50) / 10
period, died = np.searchsorted(ENDS, patients.survival), patients.censors.to_numpy()[:, None]
last = np.eye(len(ENDS))[period]
ages = np.array([30, 45, 60])

with gradwire.local() as remote:
    data = tuple(xp.asarray(each, device=remote) for each in (age, last, died))
    start = np.zeros(len(ENDS) + 1)
    fit = optimize.minimize(
        lambda theta: tuple(map(np.asarray, loss(theta, *data))), start, jac=True, tol=1e-8
    )
    fitted = hazards(xp.asarray(fit.x, device=remote), (ages - 50) / 10)
    curves = np.asarray(xp.cumulative_prod(1 - fitted, axis=1))

figure, axes = plt.subplots(layout="constrained")
for years, curve in zip(ages, curves, strict=True):
    axes.plot([0, *ENDS], [1, *curve], marker="o", label=f"aged {years}")
axes.set(xlabel="days after the transplant", ylabel="chance of being alive", ylim=(0, 1))
axes.legend()
figure.savefig("survival.png")

# The same model is a logistic regression with a row for each period that a patient reached.
who, when = np.nonzero(np.arange(len(ENDS)) <= period[:, None])
design = np.column_stack([np.eye(len(ENDS))[when], age[who]])
expected = sm.Logit((last * died)[who, when], design).fit(disp=False).params
print(f"Log odds for ten years of age: gradwire {fit.x[-1]:.6f}, statsmodels {expected[-1]:.6f}")
np.testing.assert_allclose(fit.x, expected, atol=1e-5)
