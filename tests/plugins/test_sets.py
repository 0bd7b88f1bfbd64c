"""The set methods against their definitions, and their coverage in simulations."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

import uqbench
from prediction_sets import (
    OF_CLASSES,
    REGISTRY,
    calibrated,
    class_coverage,
    classifier,
    interval_coverage,
    method,
    pixel_coverage,
    segmenter,
)
from support import fit
from uqbench import Batch, Calibration, Outcomes
from uqbench.stats.conformal import falls_short, fewest_units


def by_definition(name, probs, chance):
    """Score every class of every row, one at a time. Tied classes share their last place."""
    scores = np.empty(probs.shape)
    for (row, label), own in np.ndenumerate(probs := probs.double().numpy()):
        ahead, u = probs[row][probs[row] >= own], chance[row]
        aps, top = ahead.sum() - own + u * own, ahead.max()
        scores[row, label] = {
            "lac": -own,
            "aps": aps,
            "raps": aps + 0.01 * max(0, len(ahead) - 1),
            "saps": u * top if len(ahead) == 1 else top + (len(ahead) - 2 + u) * 0.2,
        }[name]
    return scores


def kth(scores, coverage):
    k = math.ceil((len(scores) + 1) * Fraction(str(coverage)))
    return np.sort(scores)[k - 1] if k <= len(scores) else np.inf


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("name", OF_CLASSES)
def test_sets_of_classes_follow_their_definition(name, tied):
    base, _, by_class = name.partition("-")
    for seed, coverage in enumerate([0.5, 0.8, 0.9]):
        probs, labels = classifier(np.random.default_rng(seed), 80, 7, prior=-np.arange(7) / 2)
        probs = (probs * 8).round() / 8 if tied else probs
        torch.manual_seed(seed)
        chance = torch.cat([torch.rand(50), torch.rand(30)]).double().numpy()
        scores = by_definition(base, probs, chance)
        own, known = scores[range(50), labels[:50]], labels[:50].numpy()
        limits = [kth(own[known == c] if by_class else own, coverage) for c in range(7)]
        torch.manual_seed(seed)
        one = calibrated(method(name, coverage=coverage), probs=probs[:50], labels=labels[:50])
        assert np.array_equal(one.predict(Batch.of(probs=probs[50:])), scores[50:] <= limits)


def test_the_threshold_is_the_order_statistic_at_every_count():
    scores = np.random.default_rng(0).normal(size=(120, 1))
    for coverage in (0.3, 0.8, 0.9, 0.95, 0.99):
        found = [Calibration(scores[:n]).threshold(coverage) for n in range(121)]
        assert found == [kth(scores[:n, 0], coverage) for n in range(121)]
        assert np.isfinite(found).argmax() == fewest_units(coverage)


def test_copies_within_a_group_add_nothing():
    rng = np.random.default_rng(0)
    scores, groups = rng.normal(size=(39, 1)), np.arange(39).repeat(rng.integers(1, 30, 39))
    assert Calibration(scores[groups], groups=groups).threshold(0.9) == kth(scores[:, 0], 0.9)


def test_risk_control_takes_the_least_threshold_that_bounds_the_missed_share():
    rng = np.random.default_rng(0)
    scores = np.where(rng.random((30, 6)) < 0.6, np.nan, rng.normal(size=(30, 6)))
    scores[:5] = np.nan
    rows = scores[~np.isnan(scores).all(1)]
    missed = {t: ((rows > t).sum(1) / (rows < np.inf).sum(1)).sum() for t in rows[rows < np.inf]}
    safe = [t for t, total in missed.items() if (total + 1) / (len(rows) + 1) <= 0.2]
    assert Calibration(scores).threshold(0.8) == min(safe)


def within_chance(found, low, high):
    error = 3.5 * np.nanstd(found, 0) / np.sqrt(len(found))
    return np.all((low - error <= np.nanmean(found, 0)) & (np.nanmean(found, 0) <= high + error))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "ties", "groups", "rare class"])
@pytest.mark.parametrize("name", OF_CLASSES)
def test_sets_of_classes_cover(name, kind):
    found = class_coverage(name, kind, 60)
    if name.endswith("classwise"):
        assert within_chance(found[:, 1:], 0.9, 1)
    else:
        assert within_chance(found[:, 0], 0.9, 1 if kind == "ties" else 0.91)


@pytest.mark.parametrize("name", ["split-interval", "normalised-interval"])
def test_intervals_cover(name):
    assert within_chance(interval_coverage(name, 200), 0.9, 0.91)


def test_risk_control_covers_the_foreground():
    assert within_chance(pixel_coverage(60), 0.9, 0.95)


def test_large_masks_are_summarised_on_the_safe_side():
    probs, masks = segmenter(np.random.default_rng(0), 20, side=150)
    exact = Calibration((-probs[:, 1]).where(masks == 1, torch.nan).flatten(1).double().numpy())
    (found,) = calibrated(method("pixel-crc"), pixel_probs=probs, pixel_labels=masks).thresholds
    assert exact.threshold(0.9) <= found <= exact.threshold(0.9005)


def test_a_set_may_be_kept_from_being_empty():
    probs, labels = classifier(np.random.default_rng(0), 200)
    usual, full = (
        calibrated(method("lac", coverage=0.4, allow_empty=empty), probs=probs, labels=labels)
        .predict(Batch.of(probs=probs))
        .sum(1)
        for empty in (True, False)
    )
    assert usual.min() == 0
    assert torch.equal(full, usual.clamp(min=1))


def test_classes_that_tie_for_the_top_all_fill_an_empty_set():
    one = method("lac", allow_empty=False)
    one.thresholds = np.array([-0.9])
    sets = one.predict(Batch.of(probs=torch.tensor([[0.2, 0.4, 0.4]])))
    assert sets.tolist() == [[False, True, True]]


def test_tuning_shrinks_the_sets_and_keeps_what_the_user_set():
    probs, labels = classifier(np.random.default_rng(0), 3000, 50, margin=3)

    def size(one):
        torch.manual_seed(0)
        calibrated(one, probs=probs[1000:], labels=labels[1000:])
        return one.predict(Batch.of(probs=probs[1000:])).sum()

    saps, raps = method("saps"), method("raps", penalty=0.3)
    fit(saps, probs=probs[:1000], labels=labels[:1000])
    assert size(saps) <= 1.03 * min(size(method("saps", weight=w)) for w in (0.02, 0.2, 1))
    places = (probs >= probs.gather(1, labels[:, None])).sum(1)[:1000].numpy()
    notes = fit(raps, probs=probs[:1000], labels=labels[:1000])
    assert (notes, raps.penalty) == ([f"free={kth(places, 0.9)} chosen on probe"], 0.3)


@pytest.mark.parametrize("name", ["raps-classwise", "saps", "lac-classwise"])
def test_the_state_restores_the_sets(name):
    probs, labels = classifier(np.random.default_rng(0), 150, prior=-np.arange(5))
    one, restored = method(name), method(name)
    fit(one, probs=probs, labels=labels)
    state = calibrated(one, probs=probs, labels=labels).state_dict()
    restored.load_state_dict(json.loads(json.dumps(state, allow_nan=False)))
    sets = [(torch.manual_seed(0), m.predict(Batch.of(probs=probs)))[1] for m in (one, restored)]
    assert torch.equal(*sets)
    assert one.as_lists(torch.tensor([[True, False, True]]), "abc") == [["a", "c"]]


def of_sets(name):
    return REGISTRY.create(uqbench.Metric, name)


def test_coverage_by_size_has_the_exact_binomial_interval():
    rng = np.random.default_rng(0)
    size, loss = rng.integers(6, size=300), 1.0 * (rng.random(300) < 0.1)
    outcomes, rows = Outcomes(size=size, loss=loss, units=np.arange(300)), (size > 1) & (size < 4)
    exact, metric = binomtest(int((1 - loss[rows]).sum()), rows.sum()), of_sets("set_coverage@2-3")
    assert metric.compute(outcomes) == pytest.approx(exact.statistic)
    assert metric.exact_interval(outcomes) == pytest.approx(tuple(exact.proportion_ci()))
    copies = outcomes.repeated(np.full(300, 5))
    assert metric.exact_interval(copies) == pytest.approx(tuple(exact.proportion_ci()))


@pytest.mark.parametrize("worst", [0.9, 0.6])
def test_the_interval_of_the_worst_class_holds_its_true_coverage(worst):
    rng, labels, held = np.random.default_rng(0), np.arange(2000) % 40, 0
    for _ in range(200):
        loss = 1.0 * (rng.random(2000) > np.where(labels == 0, worst, 0.9))
        outcomes = Outcomes(loss=loss, labels=labels, units=np.arange(2000))
        low, high = of_sets("set_worst_class").exact_interval(outcomes)
        held += low <= worst <= high
    assert held >= 186


def test_a_sound_method_seldom_falls_short_and_a_broken_one_does():
    rng = np.random.default_rng(0)
    reached = rng.binomial(2000, rng.beta(90, 10, 300)) / 2000
    assert np.mean([falls_short(one, 0.9, 2000, 99) for one in reached]) <= 0.03
    assert falls_short(0.87, 0.9, 2000, 2000)
