"""Our own distributions against SciPy's."""

import math

import numpy as np
import pytest
from scipy import special, stats

from gemmscope.analysis.measure.distributions import normal_beyond, rank_test, student_beyond

CHANCES = [*np.geomspace(1e-12, 0.49, 60), 0.025, 0.5, 0.975]


def test_the_quantiles_are_scipys():
    assert [*map(normal_beyond, CHANCES)] == pytest.approx(-special.ndtri(CHANCES), rel=1e-12)
    for freedom in (*range(1, 12), *np.geomspace(1.01, 1e7, 80), 1999, 2000, math.inf):
        found = [student_beyond(chance, freedom) for chance in CHANCES]
        assert found == pytest.approx(-special.stdtrit(freedom, CHANCES), rel=1e-8), freedom
    assert math.isnan(student_beyond(0.025, math.nan))


@pytest.mark.parametrize("sizes", [(2, 2), (2, 9), (8, 3), (8, 8), (25, 25), (48, 2), (25, 26), (3, 200), (150, 90)])
def test_the_rank_test_is_scipys(sizes):
    random = np.random.default_rng(0)
    for gap, digits in ((gap, digits) for gap in (0, 0.5, -1, 20) for digits in (9, 1, 0, -3)):  # few digits make ties
        first, second = random.normal(0, 1, sizes[0]).round(digits), random.normal(gap, 1, sizes[1]).round(digits)
        expected = stats.mannwhitneyu(first, second, method="exact" if sum(sizes) <= 50 else "asymptotic").pvalue
        assert rank_test(first, second) == pytest.approx(np.nan_to_num(expected, nan=1), rel=1e-9, abs=0)
