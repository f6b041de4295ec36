"""Find a rod's conductivity from its temperatures, by differentiating through an iterative solver.

Conjugate gradients run in a `while_loop`, which `grad` cannot go back through. Nor does it need to:
the gradient of a solution is one more solve, which `custom_vjp` puts in the loop's place. So no
iterate is stored, however many there are.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import optimize

import gradwire
import gradwire.array_api as xp

POINTS = 40
HEATING = np.stack([np.ones(POINTS), np.linspace(-1, 1, POINTS)])  # in two experiments


def heat_loss(conductivity, temperature):
    """From each point, with both ends held at 0. It is linear, symmetric and positive definite."""
    flow = conductivity * xp.diff(temperature, prepend=xp.zeros(1), append=xp.zeros(1))
    return -xp.diff(flow) * (POINTS + 1) ** 2


@gradwire.custom_vjp
def solve(conductivity, heating):
    """The temperatures at which the loss of heat equals the heating."""

    def improve(state):
        x, residual, direction = state
        loss = heat_loss(conductivity, direction)
        step = (residual @ residual) / (direction @ loss)
        left = residual - step * loss
        return x + step * direction, left, left + (left @ left) / (residual @ residual) * direction

    def is_inexact(state):
        return state[1] @ state[1] > 1e-26 * (heating @ heating)

    return gradwire.while_loop(is_inexact, improve, (xp.zeros(POINTS), heating, heating))[0]


def forward(conductivity, heating):
    temperature = solve(conductivity, heating)
    return temperature, (conductivity, temperature)


def backward(residuals, out_grad):
    """Where A x = b, the gradient by b is y = A⁻ᵀ out_grad, and that by A is -y xᵀ."""
    conductivity, temperature = residuals
    adjoint = solve(conductivity, out_grad)
    return gradwire.grad(lambda c: -adjoint @ heat_loss(c, temperature))(conductivity), adjoint


solve.defvjp(forward, backward)


@gradwire.jit
@gradwire.value_and_grad
def misfit(log_conductivity, measured):
    found = gradwire.vmap(solve, in_axes=(None, 0))(xp.exp(log_conductivity), HEATING)
    return 1e6 * xp.sum((found - measured) ** 2)


def solve_with_numpy(log_conductivity):
    differences = np.diff(np.eye(POINTS), axis=0, prepend=0, append=0) * (POINTS + 1)
    return np.linalg.solve(differences.T * np.exp(log_conductivity) @ differences, HEATING.T).T


places, start = np.linspace(0, 1, POINTS + 1), np.zeros(POINTS + 1)
truth = -np.exp(-(((places - 0.3) / 0.1) ** 2))  # a weak spot
measured = solve_with_numpy(truth)

with gradwire.local() as remote:
    kept = remote.put(measured)
    gradient = misfit(start, kept)[1].numpy()
    fit = optimize.minimize(lambda x: tuple(map(np.asarray, misfit(x, kept))), start, jac=True)

plt.plot(places, np.exp(truth), label="true")
plt.plot(places, np.exp(fit.x), "k.", label="found from the temperatures")
plt.gca().set(xlabel="place along the rod", ylabel="conductivity")
plt.legend()
plt.savefig("implicit_gradient.png")

# A tiny imaginary step gives the derivatives of NumPy's direct solver, with nothing to cancel.
steps = start + 1e-30j * np.eye(POINTS + 1)
expected = [1e36 * np.sum((solve_with_numpy(x) - measured) ** 2).imag for x in steps]
print(f"The gradient is within {abs(gradient - expected).max():.0e} of NumPy's.")
print(f"After {fit.nit} steps, the conductivity is within {abs(fit.x - truth).max():.0e}.")
np.testing.assert_allclose(gradient, expected, rtol=1e-8)
np.testing.assert_allclose(fit.x, truth, atol=1e-4)
