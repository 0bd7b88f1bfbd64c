"""A sample at coverage c has the score -c, so a threshold's true risk is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqbench
from gate_simulations import fit
from support import saved
from uqbench import InputError
from uqbench.gate.promise import promise_in_words


def table(place, loss, **more):
    return pd.DataFrame({"score:s": -place, "loss": 1.0 * loss, "group": None} | more)


def find_threshold(rows, classes=(), risk=0.05, **terms):
    return fit(rows, classes, risk=risk, **terms).rest


def coverage(rows, risk=0.05, **options):
    try:
        return min(1, -find_threshold(rows, risk=risk, **options))
    except InputError:
        return 0


def test_a_rising_risk_keeps_its_bound_and_most_of_the_coverage():
    rng = np.random.default_rng(0)
    places = rng.random((100, 2000))
    found = np.array([coverage(table(c, rng.random(2000) < 0.4 * c**3)) for c in places])
    assert np.mean(0.1 * found**3 > 0.05) <= 0.06
    assert found.mean() > 0.65


@pytest.mark.parametrize("size", [1, 10], ids=["samples", "groups"])
def test_a_flat_risk_just_above_the_target_is_rarely_accepted(size):
    rng, groups = np.random.default_rng(1), np.arange(600) // size
    tables = (
        table(rng.random(600), (rng.random(600) < 0.052)[groups], group=groups) for _ in range(60)
    )
    assert sum(coverage(rows) > 0 for rows in tables) <= 4


def test_a_tie_is_accepted_whole_or_not_at_all():
    # The top of the tied block is clean only by the order of the rows.
    loss = np.r_[np.zeros(1500), np.ones(500)]
    place = np.r_[np.zeros(500), np.ones(1500)]
    threshold = find_threshold(table(place, loss))
    assert -1 + 1e-9 < threshold <= 0
    assert find_threshold(table(np.where(place, np.inf, -np.inf), loss)) > -np.inf


def test_with_no_errors_it_takes_the_binomials_59_samples():
    assert stats.binom.cdf(0, 59, 0.05) < 0.05 < stats.binom.cdf(0, 58, 0.05)
    assert coverage(table(np.linspace(0, 1, 59), np.zeros(59))) == 1
    with pytest.raises(InputError, match=r"would take about 59 calibration samples$"):
        find_threshold(table(np.linspace(0, 1, 58), np.zeros(58)))


def test_a_hopeless_risk_says_so():
    with pytest.raises(InputError, match="unlikely to help"):
        find_threshold(table(np.linspace(0, 1, 500), np.arange(500) % 3 == 0))


def test_a_class_limit_protects_a_rare_class():
    rng = np.random.default_rng(0)
    place, rare = rng.random(5000), rng.random(5000) < 0.05
    rows = table(place, rare & (place > 0.5), labels=rare.astype(int))
    assert coverage(rows) == 1
    assert 0.4 < coverage(rows, classes=["a", "b"], class_risk={"b": 0.1}) < 0.56
    with pytest.raises(InputError, match="for the class 'b'.* use --miss-rate instead"):
        find_threshold(rows, ["a", "b"], class_risk=0.01)


def test_a_bounded_loss_keeps_its_bound():
    rng = np.random.default_rng(0)
    found = [coverage(table(c, c * rng.random(1000)), 0.15) for c in rng.random((20, 1000))]
    assert 0.45 < np.mean(found) < max(found) <= 0.61


def test_with_groups_each_counts_the_same_whatever_its_size():
    rng, broken, found = np.random.default_rng(0), 0, []
    for _ in range(10):
        # Small groups are the bad ones, and counting rows would hide them.
        sizes = rng.choice([1, 9], 2000)
        groups, small = np.arange(2000).repeat(sizes), (sizes == 1).repeat(sizes)
        place = rng.random(len(groups))
        loss = small & (rng.random(len(groups)) < 0.6 * place)
        found.append(coverage(table(place, loss, group=groups), 0.1))
        broken += 0.15 * found[-1] > 0.1
    assert broken <= 1
    assert np.mean(found) > 0.35


def test_a_large_wrong_group_that_was_seen_gives_no_gate():
    groups = np.r_[np.arange(500), np.full(100, 500)]
    assert coverage(table(np.zeros(600), groups == 500, group=groups)) == 0


def test_a_grouped_promise_says_what_it_bounds():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 6, 300)
    rows = saved(sizes.sum(), 1) | {"groups": np.arange(300).repeat(sizes)}
    test = saved() | {"groups": 300 + np.arange(600)}
    uqbench.evaluate(test, calibration=rows, scorers="sr", resamples=0, out="run")
    gate = uqbench.Gate.fit("run", "sr", 0.25)
    assert "each group counts the same" in promise_in_words(gate.record)
    weights = (gate.apply(rows)["decision"] == "accept") / sizes.repeat(sizes)
    expected = np.average(rows["logits"].argmax(1) != rows["labels"], weights=weights)
    assert gate.by_split["risk_per_group"][0] == pytest.approx(expected)
