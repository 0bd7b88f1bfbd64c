import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import uqbench
from support import run, saved
from uqbench import InputError, Metric, Outcomes, Registry, Skip
from uqbench.stats.resampling import resamples
from uqbench.stats.ties import tied_with_best


def board(source, scorers=("sr",), **settings):
    result = uqbench.evaluate(source, scorers=list(scorers), **settings)
    assert not result.failures
    return result.leaderboard.set_index("scorer")


def test_an_interval_agrees_with_scipys_bootstrap():
    data = saved(400)
    row = board(data, metrics=["failure_auroc"], resamples=4000).loc["sr"]
    right = data["logits"].argmax(1) == data["labels"]
    confidence = np.exp(data["logits"]).max(1) / np.exp(data["logits"]).sum(1)
    options = {"paired": True, "vectorized": False, "method": "percentile", "n_resamples": 600}
    expected = stats.bootstrap((right, confidence), roc_auc_score, **options, random_state=0)
    found = row[["failure_auroc_low", "failure_auroc_high"]].to_list()
    assert found == pytest.approx(list(expected.confidence_interval), abs=0.008)


@pytest.mark.parametrize("name", ["aurc", "eaurc", "augrc"])
@pytest.mark.parametrize("seed", range(4))
def test_resampled_curves_equal_repeated_rows_for_any_loss(name, seed):
    rng, metric = np.random.default_rng(seed), Registry().create(Metric, name)
    score = rng.choice([-np.inf, 0, 1, 2, np.inf], 50) if seed % 2 else rng.normal(size=50)
    outcomes = Outcomes(score=score, loss=rng.choice([0, 0, 0.3, 7.5], 50))
    counts = rng.poisson(1, (6, 50))
    expected = [metric.compute(outcomes.repeated(row)) for row in counts]
    assert metric.weighted(outcomes, counts) == pytest.approx(expected)


def test_resamples_keep_groups_whole_and_each_stratum_its_size():
    groups = np.repeat(np.arange(10), 3)
    counts = np.concatenate(list(resamples({"test": groups, "other": np.arange(5)}, 200)))
    assert (np.ptp(counts[:, :30].reshape(200, 10, 3), axis=2) == 0).all()
    assert set(counts[:, :30].sum(1)) == {30}
    assert set(counts[:, 30:].sum(1)) == {5}
    assert np.array_equal(counts[:, :30], np.concatenate(list(resamples({"test": groups}, 200))))


def test_copies_within_a_group_do_not_narrow_the_interval():
    data = saved(200)
    copies = {key: values.repeat(9, axis=0) for key, values in data.items()}
    widths = [
        (row := board(source, metrics=["accuracy"]).loc["sr"])["accuracy_high"]
        - row["accuracy_low"]
        for source in (data, copies | {"group": np.arange(200).repeat(9)}, copies)
    ]
    assert widths[1] == pytest.approx(widths[0])
    assert widths[2] == pytest.approx(widths[0] / 3, rel=0.2)


def test_a_third_party_metric_gets_an_interval_with_no_code():
    class Errors(Metric):
        name, needs, scope = "errors", frozenset({"loss"}), "model"

        def compute(self, outcomes):
            if outcomes.loss.sum() % 50 == 49:
                raise Skip("now and then")
            return outcomes.loss.mean()

    row = board(saved(), metrics=[Errors, "accuracy"]).loc["sr"]
    assert row["errors_low"] == pytest.approx(1 - row["accuracy_high"], abs=0.003)


def test_a_scorers_interval_does_not_depend_on_the_others():
    alone, among = board(saved()), board(saved(), ["random", "energy", "sr"])
    columns = alone.filter(regex="_(low|high)$").columns
    pd.testing.assert_series_equal(alone.loc["sr", columns], among.loc["sr", columns])
    assert not among.loc["random", "tied_with_best"]
    assert among.loc["sr", "tied_with_best"]


@pytest.mark.parametrize("name", ["ce", "ece", "mce", "ece_equal_mass"])
def test_the_calibrated_band_is_what_calibrated_outcomes_show(name):
    rng, metric = np.random.default_rng(0), Registry().create(Metric, name)
    probability = rng.beta(5, 1, 300)
    direct = [
        metric.compute(
            Outcomes(probability=probability, loss=1.0 * (rng.random(300) > probability))
        )
        for _ in range(300)
    ]
    drawn = metric.if_calibrated(Outcomes(probability=probability), 3000, rng)
    assert stats.ks_2samp(np.round(direct, 9), drawn.round(9)).pvalue > 0.001


def test_calibration_gets_that_band_and_no_claim():
    data = saved(3000)
    rows = board(data | {"logits": 3 * data["logits"]}, ["sr"], rank_by="ece")
    assert rows.loc["sr", "ece"] > 3 * rows.loc["sr", "ece_calibrated_high"]
    assert "ece_low" not in rows
    assert rows["tied_with_best"].isna().all()


def test_few_errors_and_few_groups_are_flagged():
    assert board(saved()).loc["sr", "caution"] == ""
    assert "errors" in board(saved(200, margin=12)).loc["sr", "caution"]
    assert "only 6 groups" in board(saved() | {"group": np.arange(600) % 6}).loc["sr", "caution"]


def test_no_resamples_means_no_interval_and_no_claim():
    rows = board(saved(), resamples=0)
    assert rows[["aurc_low", "tied_with_best"]].isna().all(axis=None)
    with pytest.raises(InputError, match="0 for no intervals"):
        board(saved(), resamples=3)


def test_near_has_an_interval_of_its_own():
    sets = [
        {"name": {"logits": saved(200, seed, margin=1)["logits"]}, "group": "near"}
        for seed in (1, 2)
    ]
    rows = uqbench.evaluate(saved(), scorers="energy", ood=sets).leaderboard.set_index("split")
    widths = (rows["ood_auroc_high"] - rows["ood_auroc_low"]).dropna()
    assert widths["ood:near"] < widths.drop("ood:near").min()


def test_seeds_share_their_resamples():
    one, three = (board(saved(), seeds=seeds).loc["sr"] for seeds in ([0], [0, 1, 2]))
    assert three["aurc_low"] == pytest.approx(one["aurc_low"])
    assert run(seeds=[0, 1], scorers="sr", resamples=100).leaderboard["aurc_low"].notna().all()


@pytest.mark.parametrize("noise", [np.ones(20), np.geomspace(0.05, 1, 20)], ids=["even", "uneven"])
def test_equal_scorers_with_seed_noise_are_rarely_parted_and_a_worse_one_is(noise):
    rng, parted, found = np.random.default_rng(0), 0, 0
    for _ in range(150):
        costs = noise[:, None] * rng.normal(size=(20, 3)) + 0.2 * rng.normal(size=(20, 1))
        draws = 0.2 * rng.normal(size=(20, 200))
        parted += not tied_with_best(costs, draws).all()
        costs[0] += 10
        found += not tied_with_best(costs, draws)[0]
    assert parted <= 13
    assert found >= 140
