from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch import nn

import uqbench
from support import cli, scores, value
from uqbench import Gate, InputError


def gaussian(count=4000, seed=0, targets=1, claimed=1.0):
    rng = np.random.default_rng(seed)
    mean, std = rng.normal(size=(count, targets)), rng.uniform(0.1, 1, (count, targets))
    return {"targets": mean + std * rng.normal(size=mean.shape), "mean": mean, "std": claimed * std}


def evaluate(source, **settings):
    result = uqbench.evaluate(source, resamples=0, **settings)
    assert not result.failures
    return result


def ence(errors, std, bins):
    """As Levi et al. define it, for a count that the bins divide."""
    rmse, rmv = (np.sqrt((x[std.argsort()] ** 2).reshape(bins, -1).mean(1)) for x in (errors, std))
    return (abs(rmse - rmv) / rmv).mean()


@pytest.mark.parametrize("claimed", [1.0, 0.5])
def test_the_metrics_meet_their_closed_forms(claimed):
    data = gaussian(20_000, claimed=claimed)
    result, (y, mean, std) = evaluate(data, bins=20), (column[:, 0] for column in data.values())
    levels = np.arange(1, 20) / 20
    expected = {
        "coverage@90": 2 * stats.norm.cdf(claimed * stats.norm.ppf(0.95)) - 1,
        "quantile_error": abs(stats.norm.cdf(claimed * stats.norm.ppf(levels)) - levels).mean(),
    }
    assert {name: value(result, name) for name in expected} == pytest.approx(expected, abs=0.007)
    exact = {
        "gaussian_nll": -stats.norm.logpdf(y, mean, std).mean(),
        "width@90": np.diff(stats.norm.interval(0.9, mean, std), axis=0).mean(),
        "ence": ence(y - mean, std, 20),
        "mean_loss": abs(y - mean).mean(),
    }
    assert {name: value(result, name) for name in exact} == pytest.approx(exact, rel=1e-4)
    surest = abs(y - mean)[np.argsort(std)[:2000]].mean()
    assert value(result, "risk@10", "predicted-std") == pytest.approx(surest, rel=1e-3)


def test_ence_shares_tied_stds_between_bins_in_any_row_order():
    frame = pd.DataFrame({name: one[:, 0] for name, one in gaussian(600).items()}).round({"std": 1})
    squares = ((frame["targets"] - frame["mean"]) ** 2).groupby(frame["std"]).transform("mean")
    expected = ence(np.sqrt(squares.to_numpy()), frame["std"].to_numpy(), 15)
    for rows in frame, frame.sort_values("targets"):
        assert value(evaluate(rows), "ence") == pytest.approx(expected, rel=1e-5)


def test_the_calibrated_bands_are_what_calibrated_errors_show():
    rng, levels = np.random.default_rng(0), np.arange(1, 20) / 20
    std, draws = rng.lognormal(0, 0.7, 1500), rng.normal(size=(600, 1500))
    simulated = {
        "ence": [ence(z * std, std, 15) for z in draws],
        "quantile_error": [
            abs((stats.norm.cdf(z)[:, None] <= levels).mean(0) - levels).mean() for z in draws
        ],
    }
    mean = rng.normal(size=1500)
    data = {"targets": mean + 2 * std * draws[0], "mean": mean, "std": std}
    row = uqbench.evaluate(data, scorers="random", metrics=list(simulated)).leaderboard.iloc[0]
    for name, values in simulated.items():
        band = row[f"{name}_calibrated_low"], row[f"{name}_calibrated_high"]
        assert band == pytest.approx(np.quantile(values, [0.025, 0.975]), rel=0.15)
        assert row[name] > band[1]


def test_several_targets_count_alike_whatever_their_units():
    data = gaussian(targets=2)
    plain, scaled = evaluate(data), evaluate({k: v * [1, 1000] for k, v in data.items()})
    assert scaled.samples["loss"].to_numpy() == pytest.approx(plain.samples["loss"].to_numpy())
    assert scores(scaled, "predicted-std") == pytest.approx(
        scores(plain, "predicted-std"), rel=1e-5
    )


def test_a_csv_is_told_from_its_header_and_a_fault_names_its_row():
    frame = pd.DataFrame({name.title(): one[:, 0] for name, one in gaussian(50).items()})
    Path("a.csv").write_text("My model\n" + frame.to_csv(sep=";", decimal=",", index=False))
    assert value(evaluate("a.csv"), "mean_loss") == pytest.approx(
        abs(frame.Targets - frame.Mean).mean()
    )
    with pytest.raises(InputError, match="'Total' looks like a summary"):
        evaluate(frame.assign(id=[*range(49), "Total"]))
    frame.loc[7, "Std"] = 0
    with pytest.raises(InputError, match="row 7: std must be above 0"):
        evaluate(frame)
    bare = frame.drop(columns="Std").rename(columns={"Mean": "prediction"})
    assert "predicted-std" in evaluate(bare, task="regression").skipped


@pytest.mark.slow
def test_a_gate_needs_a_tolerance_and_keeps_it():
    evaluate(gaussian(), calibration=gaussian(seed=1), out="run")
    with pytest.raises(InputError, match="--tolerance"):
        Gate.fit("run", "predicted-std")
    Gate.fit("run", "predicted-std", tolerance=0.8).save("gate")
    new = gaussian(20_000, 2)
    decisions = Gate.load("gate").apply({"mean": new["mean"], "std": new["std"]})
    errors = abs(decisions["prediction"] - new["targets"][:, 0])[decisions["decision"] == "accept"]
    assert 0.02 < np.mean(errors > 0.8) < 0.05


@pytest.fixture
def brightness():
    """Two targets in large units. The first is noisy only where the image is bright."""
    rng = np.random.default_rng(0)
    level = rng.random(1200)
    targets = np.c_[5000 + 1000 * level + 400 * level**2 * rng.normal(size=1200), -level / 100]
    np.savez("data", images=level[:, None, None] * np.ones((2, 2), "f4"), targets=targets)
    quick = {"epochs": 30, "precision": "float32"}
    own = {"metaerr": {"model": "mlp", "training": quick}}
    return {"dataset": "data.npz", "model": "mlp", "training": quick, "scorer": own, "resamples": 0}


def test_a_trained_model_learns_large_targets_and_metaerr_their_errors(brightness):
    result = uqbench.run(**brightness, out="run")
    assert value(result, "mean_loss") < 0.25
    for scorer in ("metaerr", "predicted-std", "total-variance"):
        assert value(result, "eaurc", scorer) < 0.6 * value(result, "eaurc", "random")
    assert result.jobs[0].states["metaerr"].tensors["module.8.weight"].shape[0] == 2
    stored = {"weights": "run/samples/seed-0/model/weights.safetensors", "scorers": "random"}
    reloaded = uqbench.run(**brightness | stored)
    assert reloaded.manifest["loss_options"] == result.manifest["loss_options"]
    assert value(reloaded, "mean_loss") < 0.25
    again = uqbench.run(uqbench.freeze("run", "bundle"), resamples=0)
    pd.testing.assert_frame_equal(again.results, result.results)
    Gate.fit("run", "metaerr", 0.3, tolerance=0.5).save("gate")
    found = Gate.load("gate").apply(np.full((1, 2, 2), 0.1))["prediction"][0]
    assert found[0] == pytest.approx(5100, abs=80)


def test_a_supplied_model_is_taken_in_its_own_units(brightness):
    layer = nn.Linear(4, 2)
    weight = torch.tensor([[250.0], [-0.0025]]).expand(2, 4)
    layer.load_state_dict({"weight": weight, "bias": torch.tensor([5000.0, 0])})
    settings = brightness | {"scorers": ["random", "ddu"]}
    result = uqbench.run(**settings | {"model": nn.Sequential(nn.Flatten(), layer)})
    assert value(result, "mean_loss") < 0.2
    assert result.skipped == {"ddu": "it is not for regression"}
    with pytest.raises(InputError, match="N x 2 means"):
        uqbench.run(**settings | {"model": nn.Sequential(nn.Flatten(), nn.Linear(4, 3))})


def test_no_scorer_sees_a_field_that_comes_from_the_labels():
    class Cheat(uqbench.Scorer):
        name, needs = "cheat", frozenset({"residuals"})

        def score(self, batch):
            return -batch.residuals.abs()[:, 0]

    assert "comes from the labels" in uqbench.evaluate(gaussian(50), scorers=Cheat).failures[0]


@pytest.mark.slow
@pytest.mark.report
def test_on_sine_an_ensemble_doubts_what_it_has_not_seen():
    assert cli("run", "sine", "--set", "training.epochs=100", "--out", "out").exit_code == 0
    rows = pd.read_parquet("out/runs/2/samples/seed-0/test.parquet").groupby("seen")
    outside, inside = -rows["score:epistemic-variance"].mean()
    assert outside > 5 * inside
    assert "The fit of plain network" in Path("out/report.html").read_text()
