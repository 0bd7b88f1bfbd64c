"""Thresholds for each predicted class, against closed forms and a search by brute force."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gate_simulations import Parts, fit, several
from uqbench import InputError

MISS = {"defect": 0.02}


def misses(table, thresholds, label):
    accepted = thresholds.accepts(table["score:s"], table["predictions"])
    return (accepted * table["loss"])[table["labels"] == label]


@pytest.mark.parametrize(("count", "most"), [(2070, 0.02), (1490, 0.02), (5000, 0.05)])
def test_a_miss_rate_allows_as_many_misses_as_the_exact_binomial_bound(count, most):
    table = Parts(count).draw(np.random.default_rng(count))
    found = fit(table, miss={"defect": most})
    missed = misses(table, found, 1)
    allowed = (stats.binom.cdf(np.arange(len(missed)), len(missed), most) <= 0.05).sum() - 1
    next_miss = np.sort(table.query("labels == 1 and loss == 1")["score:s"])[-allowed - 1]
    assert missed.sum() == allowed
    assert next_miss < found.by_class[0] < next_miss + 1e-6
    assert found.by_class[1] == -np.inf


def test_the_amount_of_data_that_a_refusal_names_is_enough_and_one_less_is_not():
    def attempt(defects, miss):
        table = Parts(10 * defects).draw(np.random.default_rng(0))
        return fit(table, miss=miss)

    with pytest.raises(InputError, match="Only the 100 samples.* takes 149, .* about 1,490 calib"):
        attempt(100, MISS)
    both = MISS | {"ok": 0.02}
    with pytest.raises(InputError, match="class 'defect'.* beside the other limits") as refusal:
        attempt(100, both)
    needed = int(re.search(r"takes (\d+)", str(refusal.value))[1])
    attempt(needed, both)
    with pytest.raises(InputError, match=f"takes {needed}"):
        attempt(needed - 1, both)
    with pytest.raises(InputError, match="no sample of the class 'defect'.* at least 149$"):
        fit(Parts(500, share=0).draw(np.random.default_rng(0)), miss=MISS)


def test_a_second_limit_with_plenty_of_rows_takes_no_more_of_the_rare_class():
    table = Parts(1490).draw(np.random.default_rng(0))
    found = fit(table, miss=MISS | {"ok": 0.05})
    p_values = [
        stats.binom.cdf(missed.sum(), len(missed), most)
        for missed, most in ((misses(table, found, 1), 0.02), (misses(table, found, 0), 0.05))
    ]
    assert sum(p_values) <= 0.05


def test_the_number_of_groups_that_a_refusal_names_is_enough():
    def attempt(groups, most=0.02):
        return fit(Parts(4 * groups, 0.5, group=2).draw(np.random.default_rng(0)), miss=most)

    with pytest.raises(InputError, match="Only the 100 groups") as refusal:
        attempt(100)
    needed = int(re.search(r"takes (\d+)", str(refusal.value))[1])
    attempt(needed)
    with pytest.raises(InputError, match=f"takes {needed}"):
        attempt(needed - 1)
    with pytest.raises(InputError, match="takes at least 2,995,73"):
        attempt(100, 1e-9)


def test_copies_in_a_group_count_once():
    table = Parts(1000).draw(np.random.default_rng(0))
    copies = pd.concat([table.assign(group=table.index)] * 5, ignore_index=True)
    fit(copies.assign(group=None), miss=MISS)
    with pytest.raises(InputError, match="Only the 100 groups with that class count"):
        fit(copies, miss=MISS)


@pytest.mark.parametrize("top", [3.0, np.inf])
def test_misses_that_tie_at_the_top_are_all_deferred(top):
    table = Parts(2000).draw(np.random.default_rng(0))
    table["score:s"] = table["score:s"].where(table["loss"] == 0, top).clip(upper=top)
    found = fit(table, miss=MISS)
    assert misses(table, found, 1).sum() == 0
    assert not found.accepts([top], [0]).any()


@pytest.mark.parametrize(
    ("parts", "terms", "gap"),
    [
        (Parts(), {"miss": MISS | {"ok": 0.03}}, 0.1),
        (Parts(), {"miss": {"defect": 0.05}, "risk": 0.02}, 0.08),
        (Parts(), {"miss": {"defect": 0.05}, "cost": {"defer": 1, "defect": 20, "ok": 5}}, 0.02),
        (Parts(), {"risk": 0.02, "cost": {"defer": 1, "defect": 20, "ok": 2}}, 0.02),
        (Parts(step=0.25), {"miss": MISS}, 0.1),
        (Parts(group=2), {"miss": {"defect": 0.05}}, 0.15),
    ],
)
def test_the_limits_hold_at_little_more_than_the_oracles_cost(parts, terms, gap):
    found = parts.trials(8, **terms)
    assert found["broken"] <= 1 / 8
    assert found["paid"] < parts.oracle(**terms) + gap


def test_a_probe_moves_the_deferrals_to_the_class_that_is_confused():
    rng, classes = np.random.default_rng(0), list("abcde")
    table, probe, new = (several(rng, count) for count in (10_000, 5000, 50_000))
    plain, led = (fit(table, classes, rows, miss={"a": 0.03}) for rows in (None, probe))
    assert plain.by_class[1] == plain.by_class[4]
    assert led.by_class[1] > plain.by_class[1] > led.by_class[4]
    assert misses(table, plain, 0).sum() == misses(table, led, 0).sum()
    kept = [one.accepts(new["score:s"], new["predictions"]).mean() for one in (plain, led)]
    assert kept[1] > kept[0]
    assert misses(new, led, 0).mean() < 0.03


def test_costs_alone_give_the_thresholds_of_bayes():
    parts = Parts(100_000, share=0.5)
    found = fit(parts.draw(np.random.default_rng(0)), cost={"defer": 1, "defect": 20, "ok": 4})
    # A score s is wrong with probability 1 / (1 + exp(2.5 s)), and deferred if that costs over 1.
    assert list(found.by_class.values()) == pytest.approx(np.log([19, 3]) / 2.5, abs=0.1)


def test_a_gate_that_would_defer_everything_is_refused():
    table = Parts(2000, apart=0, cut=0, share=0.5).draw(np.random.default_rng(0))
    with pytest.raises(InputError, match="deferring every input costs the least"):
        fit(table, cost={"defer": 1, "error": 1000})
    with pytest.raises(InputError, match="a risk of 0.05 .* unlikely to help"):
        fit(table, risk=0.05, miss=MISS)


def test_a_share_of_missed_labels_is_bounded_over_the_inputs_that_have_any():
    rng = np.random.default_rng(0)
    place = rng.random(4000)
    missed = np.where(rng.random(4000) < 0.5, np.nan, rng.binomial(4, place / 2) / 4)
    table = pd.DataFrame({"score:s": -place, "loss": 0.0, "missed": missed, "group": None})
    # Accepting a share c misses c^2 / 4 of the labels.
    assert 0.04 < fit(table, (), miss=0.05).rest ** 2 / 4 < 0.05
