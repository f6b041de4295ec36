"""Models of the kinds that scientists publish. `L` is as in zoo.py.

Each gives a 0-d value, and is differentiated by its first argument, a dict of arrays.
"""

import itertools
import math

import numpy as np


def item_response(L, theta, student, question, right):
    """The two-parameter logistic model of sparse answers, with normal priors."""
    xp, prior = L.xp, 0
    for k, name in enumerate(("skill", "log_sharpness", "hardness")):
        log_spread = theta["log_spreads"][k]
        z = (theta[name] - 0.0) * xp.exp(-log_spread)
        prior += xp.sum(-0.5 * z**2 - log_spread - 0.5 * math.log(math.tau))
    margin = theta["skill"][student] - theta["hardness"][question]
    odds = xp.exp(theta["log_sharpness"])[question] * margin
    return prior + xp.sum(right * odds - xp.logaddexp(xp.zeros_like(odds), odds))


def gaussian_process(L, theta, points, heights):
    """The evidence of a process with a Matérn 5/2 kernel, and a length scale for each axis."""
    xp = L.xp
    u = points * xp.exp(-theta["log_scales"])
    d = xp.sqrt(5 * xp.sum((u[:, None] - u) ** 2, axis=2) + 1e-12)
    noise = xp.exp(theta["log_noise"]) * xp.eye(len(points))
    root = xp.linalg.cholesky(xp.exp(theta["log_signal"] - d) * (1 + d + d**2 / 3) + noise)
    misfit = xp.sum(xp.linalg.solve(root, heights) ** 2)
    return -0.5 * misfit - xp.sum(xp.log(xp.linalg.diagonal(root)))


def kalman_filter(L, theta, readings):
    """The likelihood of a linear system with four hidden numbers, of which two mixes are seen."""
    xp, F, H = L.xp, theta["dynamics"], theta["sensors"]
    drift, jitter = (xp.diag(xp.exp(theta[name])) for name in ("log_drift", "log_jitter"))

    def update(state, reading):
        m, P = F @ state[0], F @ state[1] @ F.T + drift
        error, spread = reading - H @ m, H @ P @ H.T + jitter
        K = xp.linalg.solve(spread, H @ P).T
        deviance = error @ xp.linalg.solve(spread, error) + xp.linalg.slogdet(spread)[1]
        return (m + K @ error, P - K @ spread @ K.T), -0.5 * deviance

    return xp.sum(L.scan(update, (xp.zeros(len(F)), xp.eye(len(F))), readings)[1])


def epidemic(L, theta, counts, dt=0.05):
    """The Poisson likelihood of an SEIRS system, which is solved by Runge-Kutta."""
    xp = L.xp
    rate = xp.exp(theta["log_rates"])

    def slope(s):
        leaving = [rate[0] * s[0] * s[2], *(rate[k] * s[k] for k in (1, 2, 3))]
        return xp.stack([leaving[k - 1] - leaving[k] for k in range(4)])

    def advance(s, _):
        a = slope(s)
        b = slope(s + dt / 2 * a)
        c = slope(s + dt / 2 * b)
        s = s + dt / 6 * (a + 2 * b + 2 * c + slope(s + dt * c))
        return s, s[2]

    ill = 1000 * L.scan(advance, L.special.softmax(theta["first"]), None, length=len(counts))[1]
    return xp.sum(counts * xp.log(ill) - ill)


def wave_inversion(L, theta, shot, wavelet, recorded):
    """The misfit of a wave on a periodic grid, which one row of receivers records."""
    xp = L.xp
    stiffness = 0.2 * L.special.expit(theta["medium"])

    def advance(pair, inputs):
        (before, field), (push, heard) = pair, inputs
        up, down, left, right = (xp.roll(field, by, axis=k) for k in (0, 1) for by in (1, -1))
        curvature = up + down + left + right - 4 * field
        after = 2 * field - before + stiffness * curvature + push * shot
        return (field, after), xp.sum((after[2] - heard) ** 2)

    still = xp.zeros_like(shot)
    return xp.sum(L.scan(advance, (still, still), (wavelet, recorded))[1])


def transformer_block(L, theta, words, following, heads=4):
    """One causal layer of a language model, whose output shares the table of its input."""
    xp, table = L.xp, theta["table"]

    def normalised(h):
        h = h - xp.mean(h, axis=-1, keepdims=True)
        return h / xp.sqrt(xp.mean(h**2, axis=-1, keepdims=True) + 1e-5)

    h, size = table[words] + theta["places"], table.shape[1] // heads
    three = xp.reshape(normalised(h) @ theta["project"], (*words.shape, 3, heads, size))
    queries, keys, values = (three[:, :, k] for k in range(3))
    affinity = xp.einsum("nihc,njhc->nhij", queries, keys) / math.sqrt(size)
    place = xp.arange(words.shape[1])
    weights = L.special.softmax(xp.where(place[:, None] >= place, affinity, -math.inf), axis=-1)
    h = h + xp.reshape(xp.einsum("nhij,njhc->nihc", weights, values), h.shape) @ theta["mix"]
    wide = normalised(h) @ theta["widen"]
    h = h + (wide * L.special.ndtr(wide)) @ theta["narrow"]
    odds = L.special.log_softmax(normalised(h) @ table.T, axis=-1)
    return -xp.mean(xp.take_along_axis(odds, following[..., None], axis=-1))


def graph_potential(L, theta, one, other, box=30.0):
    """The Lennard-Jones and Ewald energy of pairs of atoms, in a periodic box."""
    xp, q = L.xp, theta["charges"]
    bond = theta["atoms"][one] - theta["atoms"][other]
    d = xp.linalg.vector_norm(bond - box * xp.round(bond / box), axis=1)
    contact = xp.where(d < 2.5, 4 * (d**-12 - d**-6), 0.0)
    return xp.sum(contact + q[one] * q[other] * L.special.erfc(0.4 * d) / d)


def _lattice(side):
    """The sites of a cube, and ten near neighbours of each."""
    sites = np.array(list(itertools.product(range(side), repeat=3)))
    near = [hop for hop in itertools.product((-1, 0, 1), repeat=3) if hop > (0, 0, 0)]
    hops = [hop for hop in near if 0 in hop] + [(2, 0, 0)]
    others = np.ravel_multi_index((sites[:, None] + hops).reshape(-1, 3).T, [side] * 3, "wrap")
    return sites, np.arange(len(others)) // len(hops), others


def problems(rng):
    """By name: the model, its parameters, and its data."""

    def normal(spread, *shape):
        return np.asarray(rng.normal(0, spread, shape))

    sites, *pairs = _lattice(25)
    ticks, shot = np.arange(200), np.zeros((128, 128))
    shot[12, 64] = 1
    layers = {"project": (64, 192), "mix": (64, 64), "widen": (64, 256), "narrow": (256, 64)}
    parameters = {
        item_response: {
            "skill": normal(1, 20_000),
            "log_sharpness": normal(0.3, 500),
            "hardness": normal(1, 500),
            "log_spreads": normal(0.2, 3),
        },
        gaussian_process: {
            "log_scales": normal(0.2, 4),
            "log_signal": normal(0.2),
            "log_noise": np.array(-2.0),
        },
        kalman_filter: {
            "dynamics": normal(0.05, 4, 4) + np.eye(4) * 0.8,
            "sensors": normal(1, 2, 4),
            "log_drift": normal(0.3, 4),
            "log_jitter": normal(0.3, 2),
        },
        epidemic: {"log_rates": np.log([0.6, 0.25, 0.15, 0.01]), "first": np.r_[0.0, -5, -5, -5]},
        wave_inversion: {"medium": normal(0.3, 128, 128)},
        transformer_block: {"table": normal(0.2, 512, 64), "places": normal(0.1, 64, 64)}
        | {name: normal(n**-0.5, n, m) for name, (n, m) in layers.items()},
        graph_potential: {
            "atoms": sites * 1.2 + normal(0.05, *sites.shape),
            "charges": normal(0.3, len(sites)),
        },
    }
    student, question, right = (rng.integers(n, size=500_000) for n in (20_000, 500, 2))
    data = {
        item_response: (student, question, right * 1.0),
        gaussian_process: (normal(1, 600, 4), normal(1, 600)),
        kalman_filter: (normal(1, 2000, 2),),
        epidemic: (rng.poisson(50, 10_000) * 1.0,),
        wave_inversion: (shot, np.sin(0.3 * ticks) * np.exp(-ticks / 40), normal(0.01, 200, 128)),
        transformer_block: rng.integers(512, size=(2, 16, 64)),
        graph_potential: pairs,
    }
    return {model.__name__: (model, parameters[model], *data[model]) for model in parameters}
