"""Prediction sets without a run, by us and by the peers, and simulations of their coverage."""

import importlib
import sys
from importlib import util

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

import uqbench
from uqbench import Batch, Calibration, SetMethod

STANDARD = ["lac", "aps", "raps", "saps"]
OF_CLASSES = [name + ending for ending in ("", "-classwise") for name in STANDARD]
REGISTRY = uqbench.Registry()


def method(name, **options):
    return REGISTRY.create(SetMethod, name, options)


def calibrated(one, groups=None, **fields):
    scores = one.nonconformity(Batch.of(**fields)).double().numpy()
    labels = fields["labels"].numpy() if "labels" in fields else None
    one.calibrate(Calibration(scores.reshape(len(scores), -1), labels, groups))
    return one


def classifier(rng, count, classes=5, margin=2.0, prior=0.0):
    """Overconfident probabilities, and labels."""
    logits = margin * rng.normal(size=(count, classes)) + prior
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return torch.tensor(1.5 * logits).float().softmax(1), torch.tensor(labels)


def _draw(kind, rng, units):
    """Return the fields of so many samples or groups, and each row's group."""
    groups = np.arange(units)
    if kind == "groups":  # Near copies, in groups of very unequal size.
        groups = groups.repeat(rng.lognormal(0.5, 0.8, units).astype(int) + 1)
    prior = np.array([0, 0, 0, -1, -4.0]) * (kind == "rare class")
    probs, labels = classifier(rng, units, prior=prior)
    probs = probs[groups] * torch.tensor(rng.uniform(0.99, 1, (len(groups), 5))).float()
    if kind == "ties":
        probs = (probs * 10).round() / 10
    return {"probs": probs, "labels": labels[groups]}, groups


def class_coverage(name, kind, draws, units=100, coverage=0.9):
    """Return each draw's coverage of new units, and of each class: draws x (1 + classes)."""
    rng, one = np.random.default_rng(0), method(name, coverage=coverage)
    found = np.full((draws, 6), np.nan)
    torch.manual_seed(0)
    for row in found:
        fields, groups = _draw(kind, rng, units)
        calibrated(one, groups if kind == "groups" else None, **fields)
        fields, groups = _draw(kind, rng, 200)
        first = np.unique(groups, return_index=True)[1]
        labels = fields["labels"].numpy()[first]
        held = one.predict(Batch.of(probs=fields["probs"])).numpy()[first, labels]
        with np.errstate(invalid="ignore"):
            row[:] = held.mean(), *(np.bincount(labels, held, 5) / np.bincount(labels, None, 5))
    return found


def interval_coverage(name, draws, count=100, coverage=0.9):
    """Heavy tails, and a standard deviation that is a third of what it should be."""
    rng, one, found = np.random.default_rng(0), method(name, coverage=coverage), []
    for _ in range(draws):
        mean, std = torch.tensor(rng.uniform(0.2, 2, (2, count + 200, 1))).float()
        labels = (mean + 3 * std * torch.tensor(rng.standard_t(3, std.shape)))[:, 0]
        calibrated(one, mean=mean[:count], std=std[:count], labels=labels[:count])
        low, high = one.predict(Batch.of(mean=mean[count:], std=std[count:]))[:, 0].T
        found.append(((low <= labels[count:]) & (labels[count:] <= high)).double().mean())
    return np.array(found)


def segmenter(rng, count, side=8):
    """Foreground probabilities, of another quality in each image, and masks."""
    masks = rng.random((count, side, side)) < rng.uniform(0.1, 0.6, (count, 1, 1))
    masks[:, 0, 0] = True
    logits = (2 * masks - 1) * rng.uniform(0, 3, (count, 1, 1)) + rng.normal(size=masks.shape)
    front = torch.tensor(logits).float().sigmoid()
    return torch.stack([1 - front, front], 1), torch.tensor(masks).long()


def pixel_coverage(draws, count=40, coverage=0.9):
    rng, one, found = np.random.default_rng(0), method("pixel-crc", coverage=coverage), []
    for _ in range(draws):
        probs, masks = segmenter(rng, 2 * count)
        calibrated(one, pixel_probs=probs[:count], pixel_labels=masks[:count])
        marked = one.predict(Batch.of(pixel_probs=probs[count:]))[:, 1]
        found.append(((marked * masks[count:]).sum((1, 2)) / masks[count:].sum((1, 2))).mean())
    return np.array(found)


def torchcp(name, coverage, **options):
    """Return TorchCP's predictor for a method, which takes probabilities."""
    # Its packages import its training losses and graph networks, which need compiled extensions.
    for package in ("torchcp", "torchcp.classification"):
        if package not in sys.modules:
            sys.modules[package] = util.module_from_spec(util.find_spec(package))
    scores = importlib.import_module("torchcp.classification.score")
    predictors = importlib.import_module("torchcp.classification.predictor")
    base, _, by_class = name.partition("-")
    score = getattr(scores, base.upper())(score_type="identity", **options)
    kind = predictors.ClassConditionalPredictor if by_class else predictors.SplitPredictor
    return kind(score, alpha=1 - coverage, device="cpu")


class Said(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its probabilities, for MAPIE."""

    def fit(self, probs, _=None):
        self.classes_, self.n_features_in_ = np.arange(probs.shape[1]), probs.shape[1]
        return self

    def predict_proba(self, probs):
        return probs

    def predict(self, probs):
        return probs.argmax(1)


class SaidNumber(RegressorMixin, BaseEstimator):
    """A regressor whose first input is its prediction."""

    def fit(self, *_):
        self.fitted_ = True
        return self

    def predict(self, inputs):
        return inputs[:, 0]


def mapie_sets(name, coverage, probs, labels, new, **options):
    from mapie.classification import SplitConformalClassifier

    peer = SplitConformalClassifier(Said().fit(probs), coverage, name, random_state=0)
    return peer.conformalize(probs, labels).predict_set(new, options or None)[1][..., 0]
