"""Deferral at each share, and paired differences, against plain computations."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats

import uqbench
from support import saved
from uqbench.stats.deferral import Deferral
from uqbench.stats.intervals import Estimate
from uqbench.stats.ties import paired_interval, tied_with_best


@pytest.mark.parametrize("seed", range(4))
def test_deferral_is_the_mean_over_all_orders_of_tied_inputs(seed):
    rng = np.random.default_rng(seed)
    score, loss = rng.choice([0, 1, np.inf], 6), rng.random(6)
    found = Deferral([score], [loss])
    orders = [sorted(order, key=lambda row: -score[row]) for order in permutations(range(6))]
    for percent, count in {0: 6, 16: 6, 17: 5, 50: 3, 99: 1}.items():
        chances = np.mean([np.isin(range(6), order[:count]) for order in orders], 0)
        assert found.chances(percent) == pytest.approx(chances)
        assert found.left[percent] == pytest.approx(chances @ loss)
        assert found.passing([score])[percent] == pytest.approx(count / 6)


def test_a_paired_interval_of_means_is_students():
    rng = np.random.default_rng(0)
    first = rng.normal(size=200)
    second = first + rng.normal(0.05, 0.2, 200)
    rows = rng.integers(200, size=(4000, 200))
    estimates = [Estimate(v.mean(), v[rows].mean(1), np.zeros(2), 200) for v in (first, second)]
    found = paired_interval(np.array([[first.mean()], [second.mean()]]), *estimates)
    assert found == pytest.approx(stats.ttest_rel(first, second).confidence_interval(), abs=1e-3)


def test_it_leaves_out_zero_just_when_the_two_are_not_tied():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(60):
        values = rng.normal(size=(2, 1)) + rng.normal(0, 0.2, (2, rng.integers(1, 4)))
        estimates = [
            Estimate(own.mean(), rng.normal(own.mean(), 0.2, 50), rng.random(2) / 2, 40)
            for own in values
        ]
        low, high = paired_interval(values, *estimates)
        seen.add(tied := tied_with_best(values, estimates).all())
        assert tied == (low <= 0 <= high)
    assert seen == {True, False}


def test_a_result_compares_each_scorer_with_the_baseline():
    result = uqbench.evaluate(saved(), scorers=["sr", "random", "margin"], resamples=100)
    board = result.leaderboard.set_index("scorer")
    for metric in ("aurc", "failure_auroc"):
        table = result.differences("test", result.cells[0], "sr", metric).set_index("scorer")
        gaps = board[metric].drop("sr") - board[metric]["sr"]
        assert dict(table["difference"]) == pytest.approx(dict(gaps))
        assert dict(table["significant"]) == {"random": True, "margin": False}
