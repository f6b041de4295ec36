"""A discrete-time survival model with a covariate and censoring.

The data are the Stanford heart transplant patients (R. Miller, 1976), as shipped with statsmodels.
"""

import matplotlib.pyplot as plt
import numpy as np
import statsmodels.api as sm
from scipy import optimize

import gradwire
from gradwire import ops

ENDS = np.array([30, 90, 365, 1000, 2000])  # of the periods, in days


def hazards(theta, age):
    return ops.sigmoid(theta[:-1] + theta[-1] * age[:, None])


def loss(theta, age, last, died):
    """`last` marks each patient's last period, which those who were censored survived."""
    hazard = hazards(theta, age)
    reached = ops.cumprod(1 - hazard, 1, exclusive=True)
    outcome = died * hazard + (1 - died) * (1 - hazard)
    return -ops.mean(ops.log(ops.sum(last * reached * outcome, axis=1)))


patients = sm.datasets.heart.load_pandas().data
age = (patients.age.to_numpy() - 50) / 10
period, died = np.searchsorted(ENDS, patients.survival), patients.censors.to_numpy()[:, None]
last = np.eye(len(ENDS))[period]
ages = np.array([30, 45, 60])

with gradwire.local() as remote:
    data = tuple(map(remote.put, (age, last, died)))
    start = np.zeros(len(ENDS) + 1)
    fit = optimize.minimize(remote.value_and_grad(loss), start, data, jac=True, tol=1e-8)
    curves = remote.function(lambda *a: ops.cumprod(1 - hazards(*a), 1))(fit.x, (ages - 50) / 10)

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
