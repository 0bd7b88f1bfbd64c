"""A binary model that decides at another probability than 0.5, and balanced accuracy."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit
from sklearn import metrics

import uqbench
from support import Toy, blobs, matched_filter, run, saved, scores, value
from uqbench import Data, Gate, InputError, Metric, Outcomes, Registry

RNG = np.random.default_rng(0)
CHANCE = expit(RNG.normal(-1.5, 2, 1200)).round(3).clip(0.001, 0.999)
CHANCE[:5] = 0.2
LABELS = (RNG.random(1200) < CHANCE).astype(int)
FORMS = {
    "probs": {"prob_1": CHANCE},
    "stated at 0.5": {"prob_1": CHANCE, "prediction": (CHANCE > 0.5).astype(int)},
    "logit": {"logit": logit(CHANCE) + 1e-5},
}
SETTINGS = {"task": {"threshold": 0.2}, "resamples": 0, "report": False}


@pytest.mark.parametrize("form", FORMS)
def test_predictions_and_margins_follow_the_boundary_and_probabilities_do_not(form):
    table = pd.DataFrame(FORMS[form] | {"label": LABELS})
    names = ["accuracy", "balanced_accuracy", "nll"]
    scorers = ["sr", "logit-margin", "entropy"]
    result = uqbench.evaluate(table, scorers=scorers, metrics=names, **SETTINGS)
    predicted, distance = CHANCE >= 0.2, abs(logit(CHANCE) - logit(0.2))
    assert [value(result, name) for name in names] == pytest.approx(
        [
            metrics.accuracy_score(LABELS, predicted),
            metrics.balanced_accuracy_score(LABELS, predicted),
            metrics.log_loss(LABELS, CHANCE),
        ],
        rel=1e-4,
    )
    for scorer in ("sr", "logit-margin"):
        assert scores(result, scorer) == pytest.approx(distance, abs=1e-4)
    assert scores(result, "entropy")[:5] == pytest.approx(scores(result, "entropy").min())


def test_a_gate_keeps_the_boundary():
    table = pd.DataFrame({"prob_1": CHANCE, "label": LABELS})
    uqbench.evaluate(table[:400], calibration=table[400:], scorers="sr", out="run", **SETTINGS)
    Gate.fit("run", "sr", miss_rate={1: 0.1}).save("gate")
    decisions = Gate.load("gate").apply(pd.DataFrame({"prob_1": [0.001, 0.19, 0.21]}))
    assert list(decisions["prediction"] + decisions["decision"]) == ["0accept", "0defer", "1accept"]


@pytest.mark.slow
def test_every_scorer_sees_a_model_whose_bias_has_moved():
    data = Toy(train=None, calibration=None, probe=blobs(100, 1, 2), test=blobs(60, 2, 2))
    data.load = lambda root: Data(data.splits, classes=["a", "b"])
    moved = matched_filter(2)
    moved[-1].bias.data += torch.tensor([1, -1]) * logit(0.2) / 2
    scorers = ["sr", "margin", "mc-dropout", "tta", "odin", "laplace", "energy"]
    settings = {"dataset": data, "scorers": scorers, "splits": {"calibration": 0}}
    ours = run(**settings, model=matched_filter(2), task={"threshold": 0.2})
    theirs = run(**settings, model=moved)
    for scorer in scorers:
        assert scores(ours, scorer) == pytest.approx(scores(theirs, scorer), abs=1e-3), scorer


@pytest.mark.parametrize(
    ("rows", "threshold", "message"),
    [
        (saved(50), 0.2, "for two classes, and .* has 3 outputs"),
        (saved(50, classes=2), 1.5, "less than 1"),
        ({"labels": LABELS, "predictions": LABELS, "confidence": CHANCE}, 0.2, "needs logits or"),
        ({"label": LABELS, "prob_1": CHANCE, "prediction": 1 * (CHANCE > 0.3)}, 0.2, "neither"),
    ],
)
def test_a_threshold_that_cannot_apply_is_refused(rows, threshold, message):
    with pytest.raises(InputError, match=message):
        uqbench.evaluate(rows, scorers="sr", task={"threshold": threshold})


def test_balanced_accuracy_of_a_resample_is_that_of_its_rows():
    rng = np.random.default_rng(0)
    labels, predicted = np.r_[7, rng.integers(3, size=39)], rng.integers(3, size=40)
    counts = rng.poisson(1, (20, 40)).astype(np.int32)
    outcomes = Outcomes(labels=labels, loss=1.0 * (labels != predicted))
    found = Registry().create(Metric, "balanced_accuracy").weighted(outcomes, counts)
    rows = [(labels.repeat(one), predicted.repeat(one)) for one in counts]
    assert found == pytest.approx([metrics.balanced_accuracy_score(*pair) for pair in rows])
