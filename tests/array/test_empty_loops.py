"""A loop of no steps computes nothing of its body, not even what no step would change."""

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp

pytestmark = pytest.mark.every_backend
SINGULAR = np.zeros((2, 2))
FAILURES = {
    "inverse": lambda x: xp.sum(xp.linalg.inv(x) * 2),
    "index": lambda x: xp.sum(x[xp.asarray([7])]),
    "fixed index": lambda x: xp.sum(x[7, :]),
    "inner loop": lambda x: gradwire.scan(lambda c, _: (xp.linalg.inv(c), None), x, length=1)[0][
        0, 0
    ],
}


def repeated(f, x, steps):
    return gradwire.while_loop(lambda c: c[0] < steps, lambda c: (c[0] + 1, c[1] + f(x)), (0, 5.0))[
        1
    ]


@pytest.mark.parametrize("failure", FAILURES)
def test_only_a_step_that_is_taken_can_fail(failure):
    f, x = FAILURES[failure], xp.asarray(SINGULAR)
    assert float(repeated(f, x, 0)) == 5
    assert float(gradwire.scan(lambda c, _: (c + f(x), None), 5.0, length=0)[0]) == 5
    with pytest.raises(gradwire.GradwireError, match=r"singular|outside an axis"):
        float(repeated(f, x, 1))


def test_a_body_may_still_read_and_keep_what_no_step_changes():
    x, kept = xp.asarray(np.diag([2.0, 4.0])), []

    def f(x):
        kept.append(xp.linalg.inv(x))
        return xp.sum(kept[0]) + float(xp.linalg.det(x))

    assert float(repeated(f, x, 2) + kept[0][0, 0]) == pytest.approx(23)


def test_what_can_fail_is_still_computed_once_and_has_tangents():
    def f(x):
        return repeated(FAILURES["inverse"], x, 3)

    x = np.diag([2.0, 4.0])
    assert [float(each) for each in gradwire.jvp(f, (x,), (np.eye(2),))] == [9.5, -1.875]


@pytest.mark.parametrize("length", [2**40, 2**62])
def test_the_gradient_of_an_endless_scan_is_refused(length):
    def f(x):
        return gradwire.scan(lambda c, _: (c * c, None), x, length=length)[0]

    with pytest.raises(gradwire.TooLargeError):
        float(gradwire.grad(f)(0.5))
