from dataclasses import replace
from math import ceil, exp, log

import pytest

from croupier.orders.shuffles import Blocks, Riffle, TopToRandom, parse_shuffle
from croupier.studies.shuffling_error import least_sufficient, shuffling_error
from tests.studies import plain


def test_riffles_match_the_table_of_bayer_and_diaconis():
    errors = [shuffling_error(Riffle(rounds), 52) for rounds in range(5, 11)]
    assert [round(each.value, 3) for each in errors] == [0.924, 0.614, 0.334, 0.167, 0.085, 0.043]
    assert {each.kind for each in errors} == {"exact"}


def test_four_rows_give_the_known_fractions():
    assert [shuffling_error(Riffle(k), 4).value for k in (1, 2, 3)] == [1 / 2, 9 / 32, 37 / 256]
    moves = [shuffling_error(TopToRandom(k), 4).value for k in (1, 2, 3, 4)]
    assert moves == [5 / 6, 1 / 2, 5 / 16, 11 / 64]


@pytest.mark.parametrize(
    ("name", "rows", "kind"),
    [
        ("riffle:3", 5, "exact"),
        ("top-to-random:9", 5, "exact"),
        ("blocks:2,2", 6, "exact"),
        ("blocks:2,1", 6, "exact"),
        ("blocks:2,3", 5, "exact"),
        ("blocks:1,2", 5, "exact"),
        ("blocks:2,2", 5, "lower bound"),
        ("blocks:2,2", 7, "lower bound"),
    ],
)
def test_errors_match_enumeration(name, rows, kind):
    error = shuffling_error(parse_shuffle(name), rows)
    true = plain.distance_from_uniform(plain.chances_of(name, rows), rows)
    assert error.kind == kind
    assert (
        error.value == pytest.approx(true) if kind == "exact" else 0 < error.value <= true + 1e-12
    )


@pytest.mark.parametrize("rounds", [11, 13, 20])
def test_the_asymptotic_formula_meets_the_exact_one(rounds):
    exact, asymptotic = shuffling_error(Riffle(rounds), 300), shuffling_error(Riffle(rounds), 301)
    assert (exact.kind, asymptotic.kind) == ("exact", "asymptotic")
    assert asymptotic.value == pytest.approx(exact.value, rel=0.02)


@pytest.mark.parametrize(("rows", "kind"), [(52, "exact"), (10_000_000, "upper bound")])
def test_moves_keep_the_coupon_collectors_bound(rows, kind):
    error = shuffling_error(TopToRandom(ceil(rows * log(rows) + 3 * rows)), rows)
    assert error.kind == kind
    assert 0 < error.value <= exp(-3)


@pytest.mark.parametrize("rows", [52, 50_000, 2**31 - 1])
@pytest.mark.parametrize("shuffle", [Riffle(1), TopToRandom(1)])
def test_one_round_fewer_than_the_fewest_falls_short(shuffle, rows):
    enough = least_sufficient(shuffle, rows, 1 / rows)
    fewer = replace(enough, rounds=enough.rounds - 1)
    assert shuffling_error(enough, rows).value <= 1 / rows < shuffling_error(fewer, rows).value


def test_blocks_suffice_only_when_one_run_holds_them_all():
    assert least_sufficient(Blocks(100, 2), 1050, 0.01) == Blocks(100, 11)
