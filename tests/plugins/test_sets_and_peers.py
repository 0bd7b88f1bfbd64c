"""Sets against MAPIE and TorchCP, on published predictions. `tox -e reference` installs both."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from prediction_sets import (
    OF_CLASSES,
    SaidNumber,
    calibrated,
    mapie_sets,
    method,
    segmenter,
    torchcp,
)
from uqbench import Batch

pytestmark = pytest.mark.reference

OURS = {"raps": {"free": 2, "penalty": 0.05}, "saps": {"weight": 0.1}}
THEIRS = OURS | {"raps": {"kreg": 2, "penalty": 0.05}}
KNOWN = 5004
"""(KNOWN + 1) * coverage is no whole number, at which the peers' rounding would decide."""


@pytest.fixture(params=["cifar10_lenet", "cifar100_densenet"])
def published(request):
    if "UQBENCH_REFERENCE" not in os.environ:
        pytest.skip("UQBENCH_REFERENCE is not set")
    with np.load(Path(os.environ["UQBENCH_REFERENCE"], f"predictions/{request.param}.npz")) as file:
        probs, labels = torch.tensor(file["probs"]).float(), torch.tensor(file["labels"]).long()
    return probs[:KNOWN], labels[:KNOWN], probs[KNOWN:]


def our_sets(name, coverage, probs, labels, new, **options):
    one = calibrated(method(name, coverage=coverage, **options), probs=probs, labels=labels)
    return one.predict(Batch.of(probs=new)).numpy()


@pytest.mark.parametrize("coverage", [0.701, 0.901])
@pytest.mark.parametrize("name", OF_CLASSES)
def test_sets_equal_those_of_torchcp(name, coverage, published, monkeypatch):
    probs, labels, new = published
    base = name.partition("-")[0]
    # The two draw their random numbers in other orders, so every draw is made a half.
    monkeypatch.setattr(torch, "rand", lambda *size, **_: torch.full(tuple(np.ravel(size)), 0.5))
    monkeypatch.setattr(torch, "rand_like", lambda like, **_: torch.full_like(like, 0.5))
    peer = torchcp(name, coverage, **THEIRS.get(base, {}))
    peer.calculate_threshold(probs.double(), labels)
    ours = our_sets(name, coverage, *published, **OURS.get(base, {}))
    differing = (ours != peer.predict_with_logits(new.double()).numpy()).any(1).sum()
    assert differing == 0


@pytest.mark.parametrize("coverage", [0.701, 0.901, 0.99])
def test_lac_equals_that_of_mapie(coverage, published):
    probs, labels, new = published
    theirs = mapie_sets(
        "lac", coverage, probs.double().numpy(), labels.numpy(), new.double().numpy()
    )
    differing = new.numpy()[our_sets("lac", coverage, *published) != theirs]
    # MAPIE also admits what is less than 1e-8 below the threshold.
    assert (differing <= new.numpy()[theirs].min() + 1e-8).all()
    assert len(differing) <= theirs.sum() / 1000


def test_aps_is_as_large_as_the_randomised_one_of_mapie(published):
    probs, labels, new = (one.numpy() for one in published)
    theirs = mapie_sets("aps", 0.9, probs, labels, new, include_last_label="randomized")
    torch.manual_seed(0)
    assert our_sets("aps", 0.9, *published).mean() == pytest.approx(theirs.mean(), rel=0.05)


@pytest.mark.parametrize("name", ["split-interval", "normalised-interval"])
def test_intervals_equal_those_of_mapie(name):
    from mapie.conformity_scores import ResidualNormalisedScore
    from mapie.regression import SplitConformalRegressor

    class Spread(SaidNumber):
        def predict(self, inputs):
            return inputs[:, 1]

    rng = np.random.default_rng(0)
    inputs = rng.uniform(0.2, 2, (705, 2)).astype("float32").astype(float)
    labels = inputs[:, 0] + inputs[:, 1] * rng.standard_t(3, 705)
    score = (
        "absolute"
        if name == "split-interval"
        else ResidualNormalisedScore(Spread().fit(), prefit=True)
    )
    peer = SplitConformalRegressor(SaidNumber().fit(), 0.9, score)
    theirs = peer.conformalize(inputs[:505], labels[:505]).predict_interval(inputs[505:])[1]
    mean, std = torch.tensor(inputs).split(1, 1)
    one = calibrated(
        method(name), mean=mean[:505], std=std[:505], labels=torch.tensor(labels[:505])
    )
    ours = one.predict(Batch.of(mean=mean[505:], std=std[505:]))
    assert ours[:, 0].numpy() == pytest.approx(theirs[..., 0], abs=1e-5)


def test_risk_control_finds_the_threshold_of_mapie():
    from mapie.risk_control import SemanticSegmentationController

    probs, masks = segmenter(np.random.default_rng(0), 100, side=16)
    peer = SemanticSegmentationController(
        lambda maps: maps, risk="recall", method="crc", target_level=0.9
    )
    peer.calibrate(probs[:, 1:].numpy(), masks[:, None].numpy())
    (ours,) = -calibrated(method("pixel-crc"), pixel_probs=probs, pixel_labels=masks).thresholds
    # MAPIE searches a grid with steps of 0.01.
    assert np.floor(100 * ours) / 100 == pytest.approx(np.ravel(peer.best_predict_param)[0])
