"""The models that speed.py times. `L` has one library's functions, so all run the same text.

Each gives a 0-d loss, and is differentiated by its first argument.
"""

import numpy as np


def mixture(L, means, x):
    """A Gaussian mixture's negative log-likelihood."""
    gaps = x[:, None, :] - means[None]
    return -L.mean(L.logsumexp(-0.5 * L.sum(gaps * gaps, axis=2), axis=1))


def sinkhorn(L, start, cost, iterations=10):
    """Entropic optimal transport, in the log domain."""

    def iterate(rows, _):
        columns = -L.logsumexp(rows[:, None] - cost, axis=0)
        return -L.logsumexp(columns[None, :] - cost, axis=1), None

    return L.sum(L.scan(iterate, start, np.zeros(iterations, np.float32))[0] ** 2)


def survival(L, weights, x):
    """Discrete-time hazards."""
    hazard = L.sigmoid(x * weights - 4)
    return L.mean(L.cumprod(1 - hazard, axis=1) * hazard)


def hmm(L, moves, emissions):
    """The forward algorithm of a hidden Markov model, on a batch of sequences."""

    def advance(alpha, emission):
        return L.logsumexp(alpha[:, :, None] + moves, axis=1) + emission, None

    return L.mean(L.logsumexp(L.scan(advance, emissions[0], emissions)[0], axis=1))


def logistic(L, weights, x, labels):
    """Logistic regression."""
    scores = x @ weights
    return L.mean(L.softplus(scores) - labels * scores)


def density(L, centres, x):
    """A kernel density estimate, over all pairs of points."""
    gaps = x[:, None, :] - centres[None]
    return -L.mean(L.logsumexp(L.sum(gaps * gaps, axis=2) * -8, axis=1))


def dirichlet(L, log_alpha, counts):
    """The likelihood of a Dirichlet-multinomial."""
    alpha = L.exp(log_alpha)
    total = L.sum(alpha)
    each = L.sum(L.lgamma(counts + alpha) - L.lgamma(alpha), axis=1)
    return -L.mean(each + L.lgamma(total) - L.lgamma(L.sum(counts, axis=1) + total))


def garch(L, theta, returns):
    """The likelihood of GARCH(1, 1) volatility, for many series at once."""
    floor, shock, memory = (L.sigmoid(theta[k]) for k in range(3))

    def advance(variance, r):
        return floor + shock * r * r + memory * variance, L.log(variance) + r * r / variance

    return L.mean(L.scan(advance, returns[0] * 0 + 1, returns)[1])


def full_mixture(L, parameters, x):
    """A Gaussian mixture with full covariances. A component has a mean, then a square factor."""
    means, factors = parameters[:, :1], parameters[:, 1:]
    roots = L.linalg.cholesky(factors @ factors.mT)
    white = (x - means) @ L.linalg.inv(roots).mT
    volumes = L.sum(L.log(L.linalg.diagonal(roots)), axis=1)
    return -L.mean(L.logsumexp(-0.5 * L.sum(white * white, axis=2) - volumes[:, None], axis=0))


def attention(L, weights, x, mask):
    """A layer of self-attention under a mask."""
    queries, keys, values = (x @ weights[k] for k in range(3))
    scores = L.where(mask, queries @ keys.mT / x.shape[-1] ** 0.5, -np.inf)
    return L.mean((L.softmax(scores, axis=-1) @ values) ** 2)


def ragged_softmax(L, weights, x, ids, chosen):
    """A choice among each customer's own offers. `chosen` has the row that each one took."""
    scores = x @ weights
    return L.mean(L.segment_logsumexp(scores, ids, len(chosen)) - scores[chosen])


def mlp(L, layers, x, targets):
    """A classifier with two hidden layers. Its benchmark is a whole step of Adam."""
    for k in (0, 2):
        x = L.relu(x @ layers[k] + layers[k + 1])
    scores = x @ layers[4] + layers[5]
    return L.mean(L.logsumexp(scores, axis=1) - L.sum(scores * targets, axis=1))


def mlp_loop(L, *arguments):
    """The same, but one call takes LOOP_STEPS steps of Adam."""
    return mlp(L, *arguments)


def adam(L, weights, means, squares, count, gradients):
    count = count + 1
    rate, scale = 1e-3 / (1 - 0.9**count), 1 / (1 - 0.999**count)
    means = [0.9 * m + 0.1 * g for m, g in zip(means, gradients, strict=True)]
    squares = [0.999 * v + 0.001 * g * g for v, g in zip(squares, gradients, strict=True)]
    steps = (rate * m / (L.sqrt(v * scale) + 1e-8) for m, v in zip(means, squares, strict=True))
    return [w - step for w, step in zip(weights, steps, strict=True)], means, squares, count


LOOP_STEPS = 10
TRAINING_STEPS = {mlp: 1, mlp_loop: LOOP_STEPS}
HEADLINE = "mixture", "sinkhorn", "survival", "hmm"


def problems(rng):
    """By name: the model, its parameters, and its data."""
    normal, sizes = rng.standard_normal, [(784, 256), (256, 128), (128, 10)]
    layers = [each for n, m in sizes for each in (normal((n, m)) / n**0.5, np.zeros(m))]
    offers = rng.integers(1, 100, 20_000)
    ids, chosen = np.repeat(np.arange(len(offers)), offers), np.cumsum(offers) - 1
    found = [
        (mixture, normal((8, 4)), normal((10**6, 4))),
        (sinkhorn, np.zeros(2000), rng.uniform(0, 20, (2000, 2000))),
        (survival, normal(64), normal((65536, 64))),
        (hmm, normal((16, 16)), normal((1000, 8, 16))),
        (logistic, normal(32), normal((500_000, 32)), rng.integers(0, 2, 500_000) * 1.0),
        (density, normal((3000, 3)), normal((3000, 3))),
        (dirichlet, normal(20), rng.poisson(3, (100_000, 20)) * 1.0),
        (garch, np.array([-2.0, -2.0, 1.0]), normal((5000, 64))),
        (full_mixture, normal((8, 9, 8)) / 8 + np.eye(9, 8, -1), normal((100_000, 8))),
        (attention, normal((3, 64, 64)) / 8, normal((32, 256, 64)), np.tri(256, dtype=bool)),
        (ragged_softmax, normal(8), normal((len(ids), 8)), ids, chosen),
        (mlp, layers, normal((512, 784)), np.eye(10)[rng.integers(0, 10, 512)]),
    ]
    found.append((mlp_loop, *found[-1][1:]))
    return {each[0].__name__: each for each in found}


def in_dtype(dtype, model, parameters, *data):
    """A problem as a contender takes it."""
    if isinstance(parameters, list):
        parameters = [each.astype(dtype) for each in parameters]
    elif isinstance(parameters, dict):
        parameters = {name: each.astype(dtype) for name, each in parameters.items()}
    else:
        parameters = parameters.astype(dtype)
    return model, parameters, [x.astype(dtype) if x.dtype == float else x for x in data]
