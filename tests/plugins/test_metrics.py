from itertools import permutations

import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn

from support import metric
from uqbench import Batch, Metric, Outcomes, Registry, Skip
from uqbench_plugins.metrics.prediction import Brier, Nll

RANKING = ["aurc", "eaurc", "augrc", "failure_auroc", *(f"adr@{d}" for d in range(10, 101, 10))]


def simulated(seed, count=200, levels=12):
    rng = np.random.default_rng(seed)
    probability = rng.integers(1, levels + 1, count) / levels
    loss = (rng.random(count) > probability).astype(float)
    return {"score": probability, "probability": probability, "loss": loss}


def test_a_confidence_of_one_belongs_to_the_last_bin():
    assert metric("ece", probability=[0.95, 1.0], loss=[0, 1]) == pytest.approx(0.475)


@pytest.mark.parametrize(("name", "expected"), [("ce", 0.95), ("ece", 0.35), ("mce", 0.45)])
def test_calibration_errors_by_hand(name, expected):
    found = metric(name, probability=[0.95, 0.95, 0.65, 0.15], loss=[0, 1, 0, 1])
    assert found == pytest.approx(expected)


def test_float32_confidences_are_binned_rightly():
    confidence = np.repeat(np.float32([0.7, 0.9, 1.0]), 100)
    outcomes = Outcomes(bins=10, probability=confidence, loss=np.repeat([1.0, 1.0, 0.0], 100))
    assert Registry().create(Metric, "ece").compute(outcomes) == pytest.approx(0.533, abs=1e-3)


@pytest.mark.parametrize("loss", [0, 1])
def test_calibration_when_all_are_right_or_all_wrong(loss):
    assert metric("ece", probability=[0.75, 0.75], loss=[loss] * 2) == pytest.approx(
        0.25 + loss / 2
    )


@pytest.mark.parametrize("seed", range(5))
def test_calibration_errors_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    confidence, loss = rng.beta(5, 1, 300), rng.integers(2, size=300)
    bins = (confidence * 15).astype(int)
    gaps = {b: abs((1 - loss - confidence)[bins == b].mean()) for b in set(bins)}
    expected = [sum(gaps.values()), np.mean([gaps[b] for b in bins]), max(gaps.values())]
    found = [metric(name, 15, probability=confidence, loss=loss) for name in ("ce", "ece", "mce")]
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("loss", sorted(set(permutations([0, 0, 1, 1]))))
def test_four_ties_in_any_order(loss):
    for name in ["aurc", *RANKING[3:]]:
        assert metric(name, score=[3] * 4, loss=loss) == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(4))
def test_ties_give_the_mean_over_every_order(seed):
    rng = np.random.default_rng(seed)
    score, loss = rng.integers(3, size=6), np.array([0, 1, *rng.integers(2, size=4)])
    orders = [o for o in permutations(range(6)) if (np.diff(score[list(o)]) <= 0).all()]
    risks = np.mean([loss[list(order)].cumsum() / np.arange(1, 7) for order in orders], axis=0)
    assert metric("aurc", score=score, loss=loss) == pytest.approx(risks.mean())
    assert metric("adr@50", score=score, loss=loss) == pytest.approx(1 - risks[2])


@pytest.mark.parametrize("seed", range(5))
def test_auroc_matches_sklearn_and_augrc_its_closed_form(seed):
    data = simulated(seed)
    auroc = sklearn.roc_auc_score(1 - data["loss"], data["score"])
    error = data["loss"].mean()
    assert metric("failure_auroc", **data) == pytest.approx(auroc)
    assert metric("augrc", **data) == pytest.approx(
        (1 - auroc) * error * (1 - error) + error**2 / 2
    )


def test_row_order_and_monotone_maps_change_nothing():
    data = simulated(0)
    order = np.random.default_rng(1).permutation(200)
    moved = {"score": np.exp(data["score"][order]), "loss": data["loss"][order]}
    assert [metric(n, **data) for n in RANKING] == [metric(n, **moved) for n in RANKING]


def test_excess_aurc_is_zero_for_the_oracle_and_positive_otherwise():
    loss = np.random.default_rng(0).exponential(size=50)
    assert metric("eaurc", score=-loss, loss=loss) == 0
    assert metric("eaurc", score=[1, 2], loss=[0, 1]) == pytest.approx((1 + 0.5) / 2 - 0.5 / 2)


def test_infinite_scores_tie_at_the_top():
    assert metric("failure_auroc", score=[np.inf, np.inf, 0], loss=[0, 1, 1]) == 0.75


def test_adr_counts_in_integers():
    # In floating point 70 * 0.01 * 10 is above 7, and its ceiling would take one sample more.
    score, loss = -np.arange(10), [0] * 7 + [1] * 3
    assert metric("adr@70", score=score, loss=loss) == 1
    assert metric("adr@10", score=[3, 2, 1], loss=[0, 1, 1]) == 1
    assert metric("adr@40", score=[3, 2, 1], loss=[0, 1, 1]) == 0.5


def test_with_no_errors_auroc_is_empty_and_aurc_zero():
    assert metric("aurc", score=[1, 2], loss=[0, 0]) == 0
    with pytest.raises(Skip, match="every prediction is right"):
        metric("failure_auroc", score=[1, 2], loss=[0, 0])


def test_nll_and_brier_match_sklearn():
    generator = torch.Generator().manual_seed(0)
    probs = torch.randn(60, 4, generator=generator).softmax(1)
    labels = torch.arange(60) % 4
    found = [
        plugin.compute(Outcomes(values=plugin.per_sample(batch).numpy()))
        for plugin in (Nll(), Brier())
        for batch in [Batch.of(probs=probs, log_probs=probs.log(), labels=labels)]
    ]
    brier = 4 * sklearn.mean_squared_error(np.eye(4)[labels], probs)
    assert found == pytest.approx([sklearn.log_loss(labels, probs.numpy()), brier], abs=1e-6)


@pytest.mark.parametrize(
    "plugin",
    [m for m in Registry().installed(Metric) if m().band and m.tally is Metric.tally],
    ids=lambda plugin: plugin.name,
)
def test_the_weighted_form_equals_repeating_rows(plugin):
    data = simulated(0, count=60) | {"values": np.linspace(0, 2, 60), "ood": np.arange(60) > 30}
    data["labels"] = np.arange(60) % 3
    if plugin.scope == "sets":
        data |= {"size": np.resize([1, 2, 5, 11], 60), "units": np.arange(60)}
    counts = np.random.default_rng(0).multinomial(60, np.ones(60) / 60, size=3)
    repeated = [Outcomes(**{k: v.repeat(row) for k, v in data.items()}) for row in counts]
    expected = [plugin().compute(outcomes) for outcomes in repeated]
    assert plugin().weighted(Outcomes(**data), counts) == pytest.approx(expected)
