"""Linear and factorization models have one hash on every CPU. `.ci/other-cpus` checks more of them."""

import math

import numpy as np
import pytest

from croupier.base import arithmetic
from tests.other_cpus import pinned


def test_this_cpu_gives_the_pinned_hashes():
    assert pinned.found() == pinned.HASHES


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("exp", -700, 709), ("exp", -1, 1), ("log", 1e-300, 1e300), ("log", 0.5, 2), ("log1p", 0, 1)],
)
def test_the_functions_are_right_to_a_few_units_in_the_last_place(name, low, high):
    for x in np.random.default_rng(0).uniform(low, high, 2000).tolist():
        exact = getattr(math, name)(x)
        assert abs(getattr(arithmetic, name)(x) - exact) <= 3 * math.ulp(exact)


def test_the_functions_at_their_edges():
    exp, log, inf = arithmetic.exp, arithmetic.log, math.inf
    assert [exp(x) for x in (-inf, -750, -745, 0, 709.9, inf)] == [0, 0, 5e-324, 1, inf, inf]
    assert [log(x) for x in (0, 5e-324, 1, inf)] == [-inf, math.log(5e-324), 0, inf]
    assert all(map(math.isnan, [exp(math.nan), log(math.nan), log(-1)]))
    assert arithmetic.power(0, 3) == 0
    angles = np.linspace(0, math.pi, 99)
    np.testing.assert_allclose(list(map(arithmetic.cos, angles)), np.cos(angles), atol=1e-15)


def test_a_product_adds_its_terms_in_order():
    generator = np.random.default_rng(0)
    for rows, terms, width in np.ndindex(7, 4, 19):
        left, right = (
            generator.normal(size=(rows, terms)),
            generator.normal(size=(terms, width + 1)),
        )
        expected = sum(
            (np.outer(x, y) for x, y in zip(left.T, right, strict=True)),
            np.zeros((rows, width + 1)),
        )
        for flat, strides in (left.ravel(), (terms, 1)), (left.T.ravel(), (1, rows)):
            arithmetic.multiply(
                flat, *strides, right.ravel(), width + 1, out := np.empty(expected.size)
            )
            assert out.tolist() == expected.ravel().tolist()
