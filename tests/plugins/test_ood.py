from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import metrics as sklearn
from torch import nn

from support import NOISE, TRIAL, Tiny, Toy, Traffic, blobs, cli, matched_filter, run, write_folders
from uqbench import InputError, Metric, Outcomes, Registry, evaluate

NAMES = ["ood_auroc", "ood_aupr", "ood_accepted@95id", "ood_aurc"]


def ood_metric(name, inside, outside):
    ood = np.arange(len(inside) + len(outside)) >= len(inside)
    outcomes = Outcomes(score=np.concatenate([inside, outside]) * 1.0, ood=ood, loss=ood * 1.0)
    return Registry().create(Metric, name).compute(outcomes)


def table(result, metric="ood_auroc"):
    return result.leaderboard.pivot(index="scorer", columns="split", values=metric)


def noise(count=50, shape=(8, 8), seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, *shape), dtype=np.uint8)


def test_the_share_accepted_at_95_percent_of_the_test_samples():
    found = ood_metric("ood_accepted@95id", -np.arange(1, 21), [-10.5] * 2 + [-30] * 18)
    assert found == pytest.approx(0.10)


@pytest.mark.parametrize("seed", range(3))
def test_without_ties_the_metrics_are_sklearns(seed):
    rng = np.random.default_rng(seed)
    inside, outside = rng.normal(1, size=200), rng.normal(size=130)
    known, score = np.arange(330) < 200, np.concatenate([inside, outside])
    false_rate, true_rate, _ = sklearn.roc_curve(known, score, drop_intermediate=False)
    expected = [
        sklearn.roc_auc_score(known, score),
        sklearn.average_precision_score(~known, -score),
        false_rate[true_rate.searchsorted(0.95)],
    ]
    assert [ood_metric(name, inside, outside) for name in NAMES[:3]] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_ties_give_the_mean_over_every_order(seed):
    score = np.random.default_rng(seed).integers(2 + seed % 2, size=5)
    untied = [score + np.array(order) / 10 for order in permutations(range(5))]
    for plugin in (Registry().create(Metric, name) for name in NAMES):
        ood = np.arange(5) >= 3
        found = [
            plugin.compute(Outcomes(score=s, ood=ood, loss=ood * 1.0)) for s in (score, *untied)
        ]
        assert found[0] == pytest.approx(np.mean(found[1:]))


def test_energy_is_never_flipped():
    inside = {"logits": [[10.0, 0]], "labels": [0]}
    result = evaluate(inside, ood={"logits": [[0.0, 0]]}, scorers=["energy"])
    assert table(result).loc["energy", "ood:predictions"] == 1


def test_the_test_images_as_an_ood_set_cannot_be_told_apart(tmp_path):
    write_folders(tmp_path / "set", train=150, test=200)
    model = {"name": "small-cnn", "width": 4, "size": 12, "crop": 0.8}
    result = run(dataset="set", model=model, ood=["set/test"], add_scorers=["knn", "odin", "tta"])
    auroc = table(result)["ood:test"]
    stochastic = ["random", "bald", "mc-dropout"]
    assert auroc.drop(stochastic).to_numpy() == pytest.approx(0.5)
    assert auroc[stochastic].to_numpy() == pytest.approx(0.5, abs=0.08)
    assert "Identical images in test and ood:test: 200" in " ".join(result.manifest["notes"])


def test_all_sets_share_the_test_pass_and_groups_get_their_mean():
    for seed, name in enumerate("abc"):
        np.savez(name, images=noise(seed=seed) // (seed + 1))
    with Traffic(lambda layer: isinstance(layer, nn.BatchNorm1d)) as traffic:
        result = run(ood=["near:a.npz", "near:b.npz", "far:c.npz"], scorers=["sr", "bald"])
    assert traffic.images["inference"] == 20 + 100 + 3 * 50 + NOISE + TRIAL
    auroc = table(result)
    np.testing.assert_allclose(auroc["ood:near"], (auroc["ood:a"] + auroc["ood:b"]) / 2)
    np.testing.assert_allclose(auroc["ood:far"], auroc["ood:c"])
    near = result.leaderboard.query("split == 'ood:near'")
    assert near["ood_auroc"].is_monotonic_decreasing
    assert list(near["rank"]) == [1, 2]
    assert set(result.tables["adr"]["split"]) == {"test"}


def test_the_mixed_stream_counts_test_errors_and_every_ood_sample():
    np.savez("noise", images=noise())
    result = run(ood="noise.npz", scorers=["energy"])
    stream = result.samples.query("split != 'calibration'").sort_values("score:energy")[::-1]
    risk = stream["loss"].fillna(1).expanding().mean()
    assert table(result, "ood_aurc").loc["energy", "ood:noise"] == pytest.approx(risk.mean())


def test_an_ood_set_changes_nothing_that_is_fitted_or_measured_on_test():
    np.savez("noise", images=noise())
    stressed = run(ood="noise.npz", shifts="blur:2").results.query("split == 'test'")
    pd.testing.assert_frame_equal(stressed, run(cache=False).results)


def test_an_ood_set_needs_no_labels_and_may_have_another_size(tmp_path):
    (tmp_path / "loose").mkdir()
    images = noise(6, (20, 30, 3))
    for row, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"loose/{row}.png")
    bare = [torch.tensor(image).permute(2, 0, 1) for image in images]
    result = run(ood=["loose", {"name": bare, "title": "bare", "group": "far"}, "loose", "digits"])
    auroc = table(result).drop(columns="test")
    assert list(auroc) == ["ood:bare", "ood:digits", "ood:far", "ood:loose", "ood:loose-2"]
    assert auroc.notna().all(axis=None)


@pytest.mark.slow
def test_held_out_classes_work_offline_and_are_never_trained_on(tmp_path):
    flags = ["--ood", "near:classes:3,9", "--scorer", "mahalanobis", "--seed", 0, "--out", "out"]
    assert cli("run", *flags).exit_code == 0
    test, held = (pd.read_parquet(path) for path in sorted(tmp_path.glob("out/*/*/[to]*"))[::-1])
    assert (len(held), set(test["labels"]), set(test["predictions"])) == (
        363,
        {*range(8)},
        {*range(8)},
    )
    board = pd.read_csv("out/leaderboard.csv", index_col="split")
    assert board.loc["test", "accuracy"] > 0.85
    assert board.loc["ood:near", "ood_auroc"] > 0.7


def test_a_folder_that_a_supplied_model_never_saw_can_be_held_out(tmp_path):
    write_folders(tmp_path / "set", test=90)
    (tmp_path / "set/test/alien").mkdir()
    Image.fromarray(noise()[0]).save(tmp_path / "set/test/alien/0.png")
    result = run(dataset="set", model=matched_filter(), ood="classes:alien", scorers=["sr"])
    assert result.manifest["classes"] == ["a", "b", "c"]
    assert result.leaderboard["accuracy"][0] > 0.6


def test_a_class_that_a_supplied_model_knows_cannot_be_held_out():
    with pytest.raises(InputError, match="3 outputs but the data 2 classes"):
        run(model=matched_filter(), ood="classes:c")


def test_a_black_box_scores_ood_images_with_input_scorers_only(tmp_path):
    write_folders(tmp_path / "set", test=90)
    files = [path.name for path in tmp_path.glob("set/*/*/*")]
    np.savez("noise", images=noise())
    predictions = pd.DataFrame({"file": files, "prediction": "a", "confidence": 0.5})
    result = run(dataset="set", model=None, predictions=predictions, ood="noise.npz")
    assert set(table(result)["ood:noise"].dropna().index) == {"metaerr", "random"}
    assert result.skipped["sr"].startswith("on ood:noise, needs")


def test_saved_ood_predictions_from_the_command():
    top = {"label": [0, 1, 1], "prediction": [0, 1, 0], "confidence": [0.9, 0.8, 0.4]}
    pd.DataFrame(top).to_csv("test.csv")
    pd.DataFrame({"confidence": [0.5, 0.3]}).to_csv("odd.csv", index=False)
    assert cli("evaluate", "test.csv", "--ood", "far:odd.csv", "--out", "out").exit_code == 0
    board = pd.read_csv("out/leaderboard.csv", index_col=["split", "scorer"]).sort_index()
    assert board.loc[("ood:far", "sr"), "ood_auroc"] == pytest.approx(5 / 6)


@pytest.mark.parametrize(
    ("ood", "message"),
    [
        ("classes:d", "no class 'd' to hold out"),
        ("classes:a,b", "at least two classes"),
        ("nowhere", "no dataset 'nowhere'"),
        ({"name": "digits", "group": "close"}, "near or far"),
    ],
)
def test_a_bad_ood_set_is_refused_before_training(ood, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(ood=[ood])
    assert not (tmp_path / "cache").exists()


def test_sets_that_are_prepared_differently_are_refused():
    normalised = [(image / 64 - 2, 0) for image in blobs(9).images.pixels]
    with pytest.raises(InputError, match="normalised images; prepare them alike"):
        run(dataset=Toy(), model=Tiny().build((1, 8, 8), 3), ood=[{"name": normalised}])
    np.savez("unscaled", images=noise().astype(np.float32))
    with pytest.raises(InputError, match="ood:unscaled values up to 255"):
        run(ood="unscaled.npz")
    with pytest.raises(InputError, match="different columns"):
        evaluate(logits=[[1.0, 0]], labels=[0], ood={"logits": [[1.0, 0, 0]]})


def test_the_mean_of_a_group_keeps_a_fallback():
    np.savez("a", images=noise(seed=0))
    given = {"dataset": Toy(train=None), "model": matched_filter(), "resamples": 0}
    board = run(**given, ood="near:a.npz", scorers="mahalanobis").leaderboard.set_index("split")
    assert board["note"]["ood:near"].count("fallback: fitted on probe") == 1
