"""The blocked factorisations against NumPy's, with blocks so small that a small matrix has many."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import gradwire
from gradwire_service.backends import blocks
from gradwire_service.backends.cancellation import Cancellation, Cancelled
from gradwire_service.backends.cpu.library import Lapack
from gradwire_service.backends.cpu.linalg import lapack, spectra
from gradwire_service.backends.cpu.linalg.symmetric import symmetric_product
from gradwire_service.backends.cpu.threads import Threads
from gradwire_service.backends.llvm import jit
from support.servers import KERNELS

close = partial(assert_allclose, rtol=1e-9, atol=1e-10)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Otherwise the threads of NumPy's BLAS and of SciPy's wait for each other."""
    jit.folder = KERNELS / "cpu"
    with threadpool_limits(1):
        yield


def on_cpu(check=lambda: None, threads=2):
    return Lapack(Threads(threads), check)


@pytest.fixture(params=["cpu", "cpu through scipy", "gpu"])
def library(request, monkeypatch):
    if "scipy" in request.param:  # as where NumPy did not come from its wheel
        monkeypatch.setattr(lapack, "IN_WHEEL", False)
        monkeypatch.setattr(lapack, "_function", lapack._function.__wrapped__)
    library = blocks.Library(np, scipy.linalg, lambda: None) if request.param == "gpu" else on_cpu()
    monkeypatch.setattr(spectra, "_MOST_UNDIVIDED", 40)
    library.whole, library.work, library.panel = 100, 40_000, 16
    library.reflectors = 8
    return library


@pytest.fixture(params=[0, 1j], ids=["real", "complex"])
def matrix(request, rng):
    def make(*shape):
        x = rng.normal(size=shape) + request.param * rng.normal(size=shape)
        x.flags.writeable = False
        return x

    return make


def test_cholesky(library, matrix):
    x = matrix(75, 99)
    x = x @ x.conj().T
    out = np.full_like(x, np.nan)
    close(blocks.cholesky(library, np.where(np.tri(75), x, np.nan), out), np.linalg.cholesky(x))
    x[70, 70] = 0
    with pytest.raises(np.linalg.LinAlgError):
        blocks.cholesky(library, x, out)


def test_cholesky_gradient(library, rng):
    factor, g = np.tril(rng.normal(size=(75, 75))) + 9 * np.eye(75), rng.normal(size=(75, 75))
    halved, inverse = np.tri(75) - np.eye(75) / 2, np.linalg.inv(factor)
    half = inverse.T @ (factor.T @ np.tril(g) * halved) @ inverse
    g, out = np.where(np.tri(75), g, np.nan), np.full_like(g, np.nan)
    close(blocks.cholesky_gradient(library, factor, g, out), (half + half.T) * halved)


@pytest.mark.parametrize("sides", [1, 130])
def test_systems(library, matrix, sides):
    x, y = matrix(75, 75), matrix(75, sides)
    close(blocks.solve(library, x, y), np.linalg.solve(x, y))
    x = x + 20 * np.eye(75)
    for lower in (False, True):
        right = scipy.linalg.solve_triangular(x, y, lower=lower)
        for of_x, of_y in ("CC", "CF", "FC", "FF"):
            close(blocks.substitute(library, x.copy(of_x), y.copy(of_y), lower), right)


@pytest.mark.filterwarnings("ignore:.*(exactly zero|divide by zero)")
def test_determinants(library, matrix):
    x = matrix(75, 75)
    for each in (x, x[::-1], x[:9, :9], x[8::-1, :9]):
        close(blocks.slogdet(library, each), np.linalg.slogdet(each))
    singular = x * (np.arange(75) != 40)
    assert_array_equal(blocks.slogdet(library, singular), [0, -np.inf])
    with pytest.raises(np.linalg.LinAlgError):
        blocks.solve(library, singular, x)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("shape", [(65, 65), (90, 35), (35, 90), (70, 1), (1, 70)])
def test_qr_and_svd(library, matrix, shape, full):
    for x in (matrix(*shape), np.triu(matrix(*shape))):
        numpys = np.linalg.qr(x, "complete" if full else "reduced")
        for ours, right in zip(blocks.qr(library, x, full), numpys, strict=True):
            close(ours, right, strict=True)
        u, s, vh = blocks.svd(library, x * 1e300, full)
        assert [u.shape, s.shape, vh.shape] == [each.shape for each in np.linalg.svd(x, full)]
        close(u[:, : len(s)] * (s / 1e300) @ vh[: len(s)], x)
        close(u.conj().T @ u, np.eye(u.shape[1]))
        close(vh @ vh.conj().T, np.eye(len(vh)))
        close(blocks.svd(library, x, vectors=False), np.linalg.svdvals(x))


@pytest.mark.parametrize("n", [64, 65, 75])
def test_eigh(library, matrix, n):
    x = matrix(n, n)
    x = x + x.conj().T
    values, vectors = blocks.eigh(library, np.where(np.tri(n), x, np.nan))
    close(values, np.linalg.eigvalsh(x))
    close(vectors * values @ vectors.conj().T, x)
    library.most_rows = n - 1
    with pytest.raises(gradwire.TooLargeError, match=f"at most {n - 1}"):
        blocks.eigh(library, x)


@pytest.fixture
def shared_steps(monkeypatch):
    """Small matrices take the steps that large ones share among threads."""
    monkeypatch.setattr(spectra, "_LEAST_SHARED", 64)
    monkeypatch.setattr(spectra, "_MOST_UNDIVIDED", 20)


def with_values(rng, values):
    q = np.linalg.qr(rng.normal(size=(len(values),) * 2)).Q
    return q * values @ q.T


SPECTRA = {
    "random": lambda rng: with_values(rng, rng.normal(size=131)),
    "repeated": lambda rng: with_values(rng, np.repeat([-1.0, 0, 2], 43)),
    "graded": lambda rng: with_values(rng, np.logspace(0, -30, 128)),
    "rank one": lambda _: np.ones((130, 130)),
    "zeros": lambda _: np.zeros((96, 96)),
    "Wilkinson's": lambda _: (
        np.diag(abs(np.arange(-64.0, 65))) + np.eye(129, k=1) + np.eye(129, k=-1)
    ),
}


@pytest.mark.usefixtures("shared_steps")
@pytest.mark.parametrize("kind", SPECTRA)
def test_shared_steps_give_the_same_factors_on_any_threads(rng, kind):
    x, libraries = SPECTRA[kind](rng), [on_cpu(threads=n) for n in (1, 3)]
    eye, near = np.eye(len(x)), partial(assert_allclose, rtol=0, atol=1e-12)
    (values, vectors), others = (blocks.eigh(each, x) for each in libraries)
    near(values, np.linalg.eigvalsh(x))
    near(vectors * values @ vectors.T, x)
    near(vectors.T @ vectors, eye)
    assert_array_equal(vectors, others[1])
    x = np.roll(x, 1, 0)
    (u, s, vh), others = (blocks.svd(each, x) for each in libraries)
    near(u * s @ vh, x)
    near([u.T @ u, vh @ vh.T], [eye, eye])
    assert_array_equal(u, others[0])


@pytest.mark.usefixtures("shared_steps")
def test_a_block_of_tiny_eigenvalues_keeps_its_own_accuracy(rng):
    large, small = (with_values(rng, np.arange(1.0, n + 1)) for n in (50, 80))
    values, _ = blocks.eigh(on_cpu(), scipy.linalg.block_diag(large, small * 1e-40))
    assert_allclose(values, [*np.arange(1, 81) * 1e-40, *range(1, 51)], 1e-12)


def test_a_symmetric_product_reads_only_the_lower_triangle(rng):
    x, v = rng.integers(-9, 9, (805, 805)).astype(float).T[1:, 1:], rng.integers(-9, 9, 804) * 1.0
    expected = (np.tril(x) + np.tril(x, -1).T) @ v
    assert_array_equal(symmetric_product(Threads(3), x)(v), expected)


@pytest.mark.parametrize(
    "f",
    [
        lambda library, x: blocks.cholesky(library, x, x.copy()),
        lambda library, x: blocks.cholesky_gradient(library, x, x, x.copy()),
        blocks.slogdet,
        blocks.eigh,
        blocks.svd,
        partial(blocks.qr, full=False),
        lambda library, x: blocks.substitute(library, x, x.copy(), True),
    ],
)
def test_the_work_stops_part_of_the_way(rng, f):
    cancellation, checks = Cancellation(), []

    def check():
        checks.append(None)
        if len(checks) == 4:
            cancellation.cancel()
        cancellation.check()

    library = on_cpu(check)
    library.whole, library.work = 100, 40_000
    with pytest.raises(Cancelled):
        f(library, rng.random((99, 99)) + 99 * np.eye(99))
