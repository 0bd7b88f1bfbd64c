from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import uqbench
from support import QUICK, Tiny, cli, fit, run, scores, value
from taggers import NAMES, evaluate, frame, losses, reader, sigmoid, tagged, write_images
from uqbench import Gate, InputError
from uqbench_plugins._shared.label_losses import LOSSES, expected_loss, label_loss
from uqbench_plugins.metrics.labels import MeanAp
from uqbench_plugins.scorers.labels import CalibratedLoss

DATA = tagged()
TRUE, PROBS = DATA["labels"], sigmoid(DATA["logits"])
HELD_OUT = {"probe": tagged(600, 1), "calibration": tagged(1500, 2)}


def test_the_metrics_are_those_of_scikit_learn():
    result, said = evaluate(DATA, batch_size=64), PROBS >= 0.5
    some = TRUE.any(1)
    expected = {
        "mean_loss": 1 - metrics.f1_score(TRUE, said, average="samples", zero_division=1),
        "hamming_loss": metrics.hamming_loss(TRUE, said),
        "exact_match": metrics.accuracy_score(TRUE, said),
        "missed_labels": 1 - metrics.recall_score(TRUE[some], said[some], average="samples"),
        "macro_f1": metrics.f1_score(TRUE, said, average="macro"),
        "micro_f1": metrics.f1_score(TRUE, said, average="micro"),
    }
    assert {name: value(result, name) for name in expected} == pytest.approx(expected)
    precision = metrics.average_precision_score(TRUE, PROBS)
    assert value(result, "mean_ap") == pytest.approx(precision, abs=5e-4)
    area = metrics.roc_auc_score(TRUE, PROBS)
    assert value(result, "macro_auroc") == pytest.approx(area, abs=5e-4)


def test_coarse_steps_do_not_lower_the_average_precision():
    rng = np.random.default_rng(0)
    true = rng.random((600, 1000)) < 0.03
    logits = rng.normal(size=true.shape) + 2 * true - 4
    batch = uqbench.Batch.of(label_logits=torch.tensor(logits), labels=torch.tensor(true).char())
    found = MeanAp().by_label(MeanAp().tally(batch, 15).double().numpy())[:40].mean()
    exact = metrics.average_precision_score(true[:, :40], logits[:, :40])
    assert found == pytest.approx(exact, abs=0.01)


def test_each_label_has_its_own_calibration_error(tmp_path):
    from netcal.metrics import ECE

    logits = DATA["logits"] + [0, 0, 3, 0, 0]
    result = evaluate(DATA | {"logits": logits, "classes": NAMES}, out="out", bins=10)
    expected = [ECE(10).measure(p, y) for p, y in zip(sigmoid(logits).T, TRUE.T, strict=True)]
    table = pd.read_csv(tmp_path / "out/labels.csv")
    assert list(table["label"]) == NAMES
    assert list(table["ece"]) == pytest.approx(expected, abs=1e-6)
    assert list(table["recall"]) == pytest.approx(
        metrics.recall_score(TRUE, logits > 0, average=None)
    )
    assert value(result, "label_ece") == pytest.approx(np.mean(expected), abs=1e-6)
    assert value(result, "worst_label_ece") == pytest.approx(expected[2], abs=1e-6)


@pytest.mark.parametrize("kind", LOSSES)
def test_the_expected_loss_is_the_sum_over_all_sets_of_labels(kind):
    logits = torch.tensor(DATA["logits"][:40]).double()
    said, sets = logits > -1, torch.tensor(list(product((0, 1), repeat=5)))
    exact = sum(
        (logits * (2 * one - 1)).sigmoid().prod(1) * label_loss(kind, said, one.expand(40, -1))
        for one in sets
    )
    torch.testing.assert_close(expected_loss(kind, said, logits), exact)
    result = evaluate(DATA, task={"loss": kind}, scorers=["expected-loss"])
    assert -scores(result, "expected-loss").mean() == pytest.approx(losses(result).mean(), rel=0.15)


def test_the_expected_loss_does_not_saturate():
    logits = torch.tensor([[40.0, -40], [50, -50]])
    for kind in LOSSES:
        first, second = expected_loss(kind, logits > 0, logits)
        assert first > second > 0


def test_calibration_finds_each_slope_and_offset_and_spares_a_label_without_examples():
    data = tagged(20_000)
    logits, labels = data["logits"] * [3, 1, 1, 0.5, 1] + [0, 4, -2, 0, 0], data["labels"]
    labels[:, 4] = -1
    scorer = CalibratedLoss()
    fit(scorer, label_logits=torch.tensor(logits), labels=torch.tensor(labels))
    weights = scorer.state_dict()["weights"]
    for k in range(4):
        best = LogisticRegression(alpha=1e-9).fit(logits[:, k, None].clip(-20, 20), labels[:, k])
        assert weights[k].tolist() == pytest.approx([*best.coef_[0], *best.intercept_], abs=0.02)
    assert 0.3 < weights[4, 0] < 2


@pytest.mark.parametrize(
    ("threshold", "cuts"),
    [(0.2, 0.2), ([0.1, 0.2, 0.3, 0.4, 0.9],) * 2, ({"Cat": 0.1}, [0.5, 0.1, 0.5, 0.5, 0.5])],
)
def test_thresholds_decide_and_margins_follow_them(threshold, cuts):
    result, cuts = evaluate(frame(DATA), task={"threshold": threshold}), np.array(cuts)
    assert value(result, "hamming_loss") == pytest.approx(np.mean((cuts <= PROBS) != TRUE))
    margins = abs(DATA["logits"] - np.log(cuts / (1 - cuts))).min(1)
    np.testing.assert_allclose(scores(result, "label-margin"), margins, atol=1e-5)


def test_a_probability_that_equals_its_threshold_reaches_it():
    data = {"probs": np.where(TRUE, 0.7, 0.1).astype("float32"), "labels": TRUE}
    assert not losses(evaluate(data, task={"threshold": 0.7})).any()


def test_tuned_thresholds_give_each_label_its_best_f1_on_the_probe_and_reach_the_gate():
    def timid(data):
        return data | {"logits": data["logits"] - [0, 2, 4, 6, 8]}

    held_out = {role: timid(data) for role, data in HELD_OUT.items()}
    result = evaluate(timid(DATA), task={"threshold": "tuned"}, out="out", **held_out)
    cuts, probe = np.array(result.manifest["loss_options"]["threshold"]), held_out["probe"]
    for true, probs, cut in zip(probe["labels"].T, sigmoid(probe["logits"]).T, cuts, strict=True):
        precision, recall, _ = metrics.precision_recall_curve(true, probs)
        best = (2 * precision * recall / (precision + recall + 1e-12)).max()
        assert metrics.f1_score(true, probs >= cut) == pytest.approx(best)
    rows = Gate.fit("out", "label-margin", 0.3).apply({"logits": timid(DATA)["logits"]})
    assert list(rows["prediction"].map(len)) == list(
        (sigmoid(timid(DATA)["logits"]) >= cuts).sum(1)
    )


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        ([0.5, 0.5], "lists 2 values for 5 labels"),
        ({"cow": 0.3}, "names 'cow', which is not among"),
        (30, "threshold"),
        ("tuned", "needs saved probabilities or logits of a probe"),
    ],
)
def test_a_bad_threshold_is_refused(threshold, message):
    with pytest.raises(InputError, match=message):
        evaluate(frame(DATA), calibration=frame(tagged(50, 3)), task={"threshold": threshold})


def test_scorers_of_a_softmax_are_skipped():
    result = evaluate(DATA, scorers=["label-margin", "sr", "energy", "max-logit", "entropy"])
    assert set(result.skipped) == {"sr", "energy", "max-logit", "entropy"}


@pytest.mark.slow
@pytest.mark.parametrize("model", [Tiny(), {"name": "ensemble", "member": Tiny(), "members": 2}])
def test_a_model_is_trained_and_every_scorer_runs(model):
    write_images()
    own = [s.name for s in uqbench.Registry().installed(uqbench.Scorer) if "multi-label" in s.tasks]
    settings = {"model": model, "scorers": [*own, "metaerr"], "training": QUICK | {"epochs": 12}}
    result = run(dataset="tags.npz", task="multi-label", **settings)
    assert (result.failures, result.skipped) == ([], {})
    assert value(result, "macro_auroc") > 0.7


@pytest.mark.slow
def test_a_run_is_frozen_merged_and_gated(tmp_path):
    images, data = write_images(count=3000)
    task = {"name": "multi-label", "threshold": {"tv": 0.2}}
    settings = {"dataset": "tags.npz", "model": reader(), "splits": {"calibration": 0.4}}
    first = run(task=task, scorers=["label-margin", "calibrated-loss"], out="a", **settings)
    uqbench.freeze("a", out="bundle", model=reader())
    second = uqbench.run("bundle", model=reader(), scorers=["joint-energy"], resamples=0, out="b")
    np.testing.assert_array_equal(losses(first), losses(second))
    merged = uqbench.leaderboard(["a", "b"], out="both", resamples=0)
    assert len(merged.cells) == 1
    assert {"calibrated-loss", "joint-energy"} < set(merged.leaderboard["scorer"])
    assert (tmp_path / "both/labels.csv").read_text() == (tmp_path / "a/labels.csv").read_text()

    Gate.fit("a", "calibrated-loss", 0.2, model=reader()).save("gate")
    rows = Gate.load("gate", model=reader()).apply(images[:50])
    said = sigmoid(data["logits"][:50]) >= [0.5, 0.5, 0.5, 0.2, 0.5]
    assert list(rows["prediction"]) == [list(np.array(NAMES)[one]) for one in said]
    assert set(rows["decision"]) == {"accept", "defer"}


def test_runs_with_different_losses_are_not_ranked_together():
    evaluate(DATA, out="a")
    evaluate(DATA, task={"loss": "hamming"}, out="b")
    assert len({cell.data for cell in uqbench.leaderboard(["a", "b"], resamples=0).cells}) == 2


def test_a_gate_matches_columns_by_name_and_refuses_others():
    evaluate(frame(DATA), calibration=frame(HELD_OUT["calibration"]), out="out")
    gate, new = Gate.fit("out", "label-margin", 0.3), frame(DATA, labels="")
    pd.testing.assert_frame_equal(gate.apply(new), gate.apply(new[sorted(new)]))
    for other, message in [
        (new.drop(columns="prob_tv"), "no output column for 'tv'"),
        ({"probs": PROBS[:, :4]}, "not one for each of 5 labels"),
        ({"logits": PROBS}, "logits are probabilities.* same form"),
        ({"predictions": TRUE}, "probabilities are needed"),
    ]:
        with pytest.raises(InputError, match=message):
            gate.apply(other)


@pytest.mark.slow
@pytest.mark.report
def test_the_preset_runs_offline(tmp_path):
    done = cli("run", "shapes-multi-label", "--sets", "label-crc", "--out", "out")
    assert done.exit_code == 0, done.output
    assert "Which labels does the model miss?" in (tmp_path / "out/report.html").read_text()
    aurc = pd.read_csv(tmp_path / "out/leaderboard.csv").set_index("scorer")["aurc"]
    assert aurc["expected-loss"] < aurc["random"] / 2
