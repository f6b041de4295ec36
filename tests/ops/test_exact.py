"""The judge of accuracy must itself be able to fail."""

import numpy as np
import pytest

from support import exact


@pytest.mark.parametrize(
    ("got", "value", "error"),
    [
        (1 + 2**-23, 1, 1),
        (1 - 2**-24, 1 - 2**-23, 1),
        (0, 2**-147, 4),
        (np.inf, 1e39, 0),
        (np.inf, 2.0**128 - 2.0**105, 2),
        (np.nan, 1, np.inf),
    ],
)
def test_ulps(got, value, error):
    assert exact.ulps(got, exact.mp.mpf(value), value, "float32") == error


def test_a_wrong_result_is_caught():
    expected = exact.digamma(np.float32([1]))
    right = np.float32([-np.euler_gamma])
    exact.assert_accurate(right, expected)
    with pytest.raises(AssertionError):
        exact.assert_accurate(right + 2 * np.spacing(right), expected)
