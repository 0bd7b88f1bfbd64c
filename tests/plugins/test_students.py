"""metaerr-twin, second-opinion and stack."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from torch import nn

import uqbench
from support import Tiny, Toy, Traffic, blobs, matched_filter, run, saved, scores, value
from uqbench import Gate, Scorer

SMALL = {"model": Tiny(hidden=32), "training": {"epochs": 6, "precision": "float32"}}
OPTIONS = {"second-opinion": SMALL, "metaerr-twin": SMALL, "metaerr": SMALL}
DATA = Toy(train=None, probe=blobs(900, 1), calibration=blobs(300, 2), test=blobs(600, 3))


AS_IT_IS = {"label_offset": 0}


def confused():
    """A model that is confidently wrong: it calls class 2 class 1."""
    model = matched_filter()
    model[-1].weight.data[1:] = model[-1].weight.data[[2, 1]]
    model[-1].bias.data[1:] = model[-1].bias.data[[2, 1]]
    return model


def black_box(**columns):
    splits = [replace(one, ids=role + one.ids) for role, one in DATA.splits.items()]
    rows = pd.concat(
        pd.DataFrame({"id": one.ids, "prediction": np.where(one.labels == 2, 1, one.labels)})
        for one in splits
    )
    dataset = Toy(train=None, **dict(zip(DATA.splits, splits, strict=True)))
    return {"dataset": dataset, "model": None, "predictions": rows.assign(**columns)}


def test_they_find_errors_that_softmax_response_cannot():
    names = ["sr", "metaerr-twin", "second-opinion", "stack"]
    result = run(dataset=DATA, model=confused(), task=AS_IT_IS, scorers=names, scorer=OPTIONS)
    sr, *others = (value(result, "failure_auroc", name) for name in names)
    assert min(others) > max(0.8, sr + 0.2)
    assert value(result, "ece", "stack") < 0.07
    board = result.leaderboard.set_index("scorer")
    assert list(board.loc["metaerr-twin", ["access", "passes"]]) == ["input", 0]
    assert not board["outside_data"].any()


@pytest.mark.parametrize("columns", [{}, {"confidence": 0.9}], ids=["label", "confidence"])
def test_a_second_opinion_needs_only_a_black_boxs_label(columns):
    result = run(
        **black_box(**columns), scorers=["second-opinion", "stack"], scorer=OPTIONS, out="run"
    )
    assert set(result.leaderboard["access"]) == {"output"}
    Gate.fit("run", "stack", 0.3, plugins=[Tiny])
    assert value(result, "failure_auroc", "second-opinion") > 0.8
    assert value(result, "failure_auroc", "stack") > 0.8


def test_the_twins_score_is_the_agreement_of_its_heads(monkeypatch):
    logits = torch.randn(100, 6, generator=torch.Generator().manual_seed(0))
    kind = type(uqbench.Registry().create(Scorer, "metaerr-twin"))
    monkeypatch.setattr(kind, "_logits", lambda self, inputs: logits)
    score, probability = kind().score(uqbench.Batch.of(inputs=torch.zeros(100, 1, 8, 8)))
    expected = (softmax(logits[:, :3].numpy(), 1) * softmax(logits[:, 3:].numpy(), 1)).sum(1)
    assert probability.numpy() == pytest.approx(expected, abs=1e-6)
    assert score.sigmoid().numpy() == pytest.approx(expected, abs=1e-6)


def test_a_stack_trains_no_second_opinion_again():
    counts = []
    for name in ("second-opinion", "stack"):
        with Traffic(lambda module: isinstance(module, nn.BatchNorm1d)) as traffic:
            run(
                dataset=DATA,
                model=confused(),
                task=AS_IT_IS,
                scorers=name,
                scorer=OPTIONS,
                cache=False,
            )
        counts.append(traffic.images["training"])
    assert counts[0] == counts[1]


def with_columns(count, seed):
    data, rng = saved(count, seed), np.random.default_rng(100 + seed)
    right = data["logits"].argmax(1) == data["labels"]
    noise = {f"noise{n}": rng.normal(size=count) for n in range(5)}
    return data | noise | {"hint": right + rng.normal(size=count)}


def stacked(members, probe, seed=0):
    options = {"stack": {"of": ["sr", *members]}}
    given = {"probe": with_columns(probe, seed + 1), "score_columns": members, "resamples": 0}
    return uqbench.evaluate(with_columns(2000, 0), scorers=["sr", "stack"], scorer=options, **given)


def test_a_stack_is_as_good_as_scikit_learns_logistic_regression():
    result, probe = stacked(["hint"], 2000), with_columns(2000, 1)
    top = softmax(probe["logits"].astype(float), 1).max(1)
    inputs = np.c_[np.log(top / (1 - top)), probe["hint"]]
    oracle = LogisticRegression().fit(inputs, probe["logits"].argmax(1) == probe["labels"])
    expected = oracle.predict_proba(np.c_[scores(result, "sr"), scores(result, "hint")])[:, 1]
    found = result.samples["probability:stack"]
    assert abs(found - expected).mean() < 0.015
    assert value(result, "eaurc", "stack") < 0.8 * value(result, "eaurc", "sr")


def test_a_stack_ranks_hopeless_predictions_last_and_in_the_order_of_its_first_member():
    result = stacked(["hint"], 2000)
    found = result.samples.query("split == 'test'").sort_values("score:stack")
    last = found.head(len(found) // 10)
    assert last["score:sr"].is_monotonic_increasing
    assert last["probability:stack"].max() < 0.5
    assert found.tail(len(found) // 2)["probability:stack"].is_monotonic_increasing


def test_a_stack_pools_opinions_on_all_classes_as_bayes_rule_does():
    """Three independent views of the class, of which the model has one."""

    def views(count, seed):
        rng = np.random.default_rng(seed)
        labels = rng.integers(5, size=count)
        seen = 1.5 * (1.5 * np.eye(5)[labels] + rng.normal(size=(3, count, 5)))
        return {"labels": labels, "logits": seen[0], "features": np.hstack(seen[1:])}, seen.sum(0)

    class View(Scorer):
        name, needs = "view", frozenset({"features"})
        number: int = 0

        def score(self, batch):
            classes = batch.features.chunk(2, 1)[self.number].log_softmax(1)
            return uqbench.ClassScores(torch.zeros(len(batch)), None, classes)

    test, logits = views(500, 0)
    options = {"stack": {"of": ["sr", "view", "other"]}, "other": {"use": View, "number": 1}}
    given = {"probe": views(2000, 1)[0], "scorer": options, "resamples": 0}
    result = uqbench.evaluate(test, scorers=["stack", View], **given)
    expected = softmax(logits, 1)[np.arange(500), test["logits"].argmax(1)]
    assert abs(result.samples["probability:stack"] - expected).mean() < 0.03


def test_with_200_probe_samples_and_useless_members_it_falls_back():
    results = [stacked([f"noise{n}" for n in range(5)], 200, seed) for seed in range(6)]
    assert sum(np.array_equal(scores(r, "stack"), scores(r, "sr")) for r in results) >= 5
    assert np.mean([value(result, "ece", "stack") for result in results]) < 0.06


def test_a_member_that_remembers_the_probe_does_not_fool_it():
    class Memory(Scorer):
        name, needs, fit_needs = "memory", frozenset({"log_odds"}), frozenset({"loss"})

        def fit(self, data):
            self.wrong = data.gather("log_odds")[data.gather("loss") > 0]

        def score(self, batch):
            return -1.0 * torch.isin(batch.log_odds, self.wrong)

    options = {"stack": {"of": ["sr", "memory"]}}
    result = uqbench.evaluate(
        saved(), probe=saved(600, 1), scorers=["stack", Memory], scorer=options
    )
    assert "fell back to sr" in result.leaderboard.set_index("scorer").loc["stack", "note"]


def test_a_backbone_is_marked_shared_and_saved_in_a_gate():
    torch.save(Tiny(hidden=40).build((1, 8, 8), 7).state_dict(), "backbone.pt")
    own = {"backbone": Tiny(hidden=40, weights="backbone.pt"), "training": SMALL["training"]}
    settings = {"scorer": {"second-opinion": own, "metaerr-twin": own}, "out": "run"}
    with Traffic(lambda module: getattr(module, "out_features", 0) == 7) as traffic:
        result = run(
            dataset=DATA,
            model=confused(),
            task=AS_IT_IS,
            scorers=["stack", "metaerr-twin"],
            **settings,
        )
    assert traffic.images["inference"] == 900 + 300 + 600
    assert result.leaderboard["outside_data"].all()
    assert "stack \N{DAGGER}" in Path("run/leaderboard.md").read_text("utf-8")
    Path("backbone.pt").unlink()
    Gate.fit("run", "metaerr-twin", 0.8, model=confused(), plugins=[Tiny]).save("gate")
    found = Gate.load("gate", model=confused(), plugins=[Tiny]).apply(
        DATA.splits["test"].images.pixels
    )
    assert found["score"].to_numpy() == pytest.approx(scores(result, "metaerr-twin"), abs=1e-3)


def test_an_untrained_backbone_is_refused():
    result = run(scorers="second-opinion", scorer={"second-opinion": {"backbone": "small-cnn"}})
    assert "is not pretrained" in result.failures[0]
