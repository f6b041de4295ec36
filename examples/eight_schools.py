"""64 chains of Hamiltonian Monte Carlo on the eight schools (Rubin, 1981), whole on the server."""

import matplotlib.pyplot as plt
import numpy as np
from tqdm import tqdm

import gradwire
import gradwire.array_api as xp
from gradwire import random

EFFECTS, ERRORS = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
# Of θ, μ and τ, from posteriordb's reference posterior for this model. Each is good to about 0.06.
MEANS = [6.15, 4.94, 3.91, 4.80, 3.61, 4.05, 6.32, 4.88, 4.41, 3.60]
DEVIATIONS = [5.62, 4.65, 5.28, 4.77, 4.61, 4.80, 5.00, 5.32, 3.31, 3.20]


def energy(q):  # -log posterior of z, μ / 5 and log τ, where τ is half-Cauchy and θ = μ + τ z
    z, mu, tau = q[:8], 5 * q[8], xp.exp(q[9])
    misfits = (EFFECTS - mu - tau * z) / ERRORS
    return (xp.sum(misfits**2 + z**2) + q[8] ** 2) / 2 + xp.log1p((tau / 5) ** 2) - q[9]


def transition(q, key):
    def leapfrog(state, _):
        q = state[0] + size / 2 * state[1]
        p = state[1] - size * gradwire.grad(energy)(q)
        return (q + size / 2 * p, p), None

    keys = random.split(key, 3)
    p, size = random.normal(keys[0], q.shape), random.uniform(keys[1], minval=0.1, maxval=0.3)
    (new_q, new_p), _ = gradwire.scan(leapfrog, (q, p), length=10)
    gain = energy(q) - energy(new_q) + xp.sum(p**2 - new_p**2) / 2
    q = xp.where(random.bernoulli(keys[2], xp.exp(gain)), new_q, q)
    return q, q


@gradwire.jit
def advance(chains, key):  # by 200 transitions each. It also gives every state on the way
    return gradwire.scan(gradwire.vmap(transition), chains, random.split(key, (200, len(chains))))


if __name__ == "__main__":
    with gradwire.local() as remote:
        chains, rounds = remote.put(np.zeros((64, 10))), []
        for key in tqdm(random.split(random.key(0), 21), "Sampling", unit="round"):
            chains, states = advance(chains, key)
            rounds.append(states)
        q = xp.concat(rounds[1:]).reshape(-1, 10).numpy()  # the first round is the warm-up
    mu, tau = 5 * q[:, 8:9], np.exp(q[:, 9:])
    draws, names = np.hstack([mu + tau * q[:, :8], mu, tau]), [*"ABCDEFGH", "μ", "τ"]
    print(f"gradwire:    {draws.mean(0).round(2)}\nposteriordb: {np.array(MEANS)}")
    plt.violinplot(draws[::20], showmeans=True, showextrema=False)
    plt.plot(range(1, 11), MEANS, "k.", label="posteriordb's mean")
    plt.gca().set(xticks=range(1, 11), xticklabels=names, ylim=(-15, 25), ylabel="points gained")
    plt.legend(title="The effect of coaching in each school")
    plt.savefig("eight_schools.png")
    np.testing.assert_allclose(draws.mean(0), MEANS, rtol=0, atol=0.15)
    np.testing.assert_allclose(draws.std(0), DEVIATIONS, rtol=0, atol=0.15)
