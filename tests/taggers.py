"""Saved predictions, images and models with several labels per sample."""

import numpy as np
import pandas as pd
import torch
from torch import nn

import uqbench
from gate_simulations import fit, registry
from uqbench_plugins.tasks.multi_label import MultiLabel

NAMES = ["dog", "cat", "sofa", "tv", "bird"]


def tagged(count=400, seed=0, classes=5):
    """Calibrated logits, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    logits = 3 * rng.normal(size=(count, classes)) - 1.5
    labels = rng.random(logits.shape) < sigmoid(logits)
    return {"logits": logits.astype("float32"), "labels": labels.astype(int)}


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits.astype(float)))


def frame(data, probs="prob_{}", labels="label_{}"):
    """The same as a table, with the labels' columns in another order than the outputs'."""
    columns = {probs.format(n): sigmoid(data["logits"][:, k]) for k, n in enumerate(NAMES)}
    if labels:
        columns |= {labels.format(n): data["labels"][:, NAMES.index(n)] for n in sorted(NAMES)}
    return pd.DataFrame(columns)


def evaluate(source, *overrides, **settings):
    usual = {"scorers": ["label-margin"], "resamples": 0}
    task = {"name": "multi-label", **settings.pop("task", {})}
    return uqbench.evaluate(source, {"task": task}, *overrides, **usual | settings)


def write_images(path="tags.npz", count=900, **arrays):
    """Images whose first row of pixels holds the logits, which `reader` reads off."""
    data = tagged(count)
    images = np.random.default_rng(1).random((count, 1, 8, 8), "float32")
    images[:, 0, 0, :5] = (data["logits"] / 40 + 0.5).clip(0, 1)
    np.savez(path, **{"images": images, "labels": data["labels"], "classes": NAMES} | arrays)
    return images, data


def reader(*last, order=range(5)):
    head = nn.Linear(64, len(order))
    weights = {"weight": 40 * torch.eye(64)[list(order)], "bias": torch.full((len(order),), -20.0)}
    head.load_state_dict(weights)
    return nn.Sequential(nn.Flatten(), nn.Dropout(0.01), head, *last)


def losses(result):
    return result.samples.query("split == 'test'")["loss"].to_numpy()


def population(rng, count, group=1, step=0.0):
    """Eight labels, from 27% down to 0.6% of the images, and an overconfident model of them.

    The images of a `group` share their labels and most of their logits. A `step` makes ties.
    """
    units = np.arange(count) // group
    scene = rng.normal(size=(units[-1] + 1, 1))
    labels = (scene + rng.logistic(size=(len(scene), 8)) > np.linspace(1.2, 5.6, 8))[units]
    noise = 0.9 * rng.normal(size=(len(scene), 8))[units] + 0.45 * rng.normal(size=labels.shape)
    logits = torch.tensor(3 * (2.5 * labels + noise - 2), dtype=torch.float32)
    logits = (logits / step).round() * step if step else logits
    return logits, torch.tensor(labels).char(), units if group > 1 else None


def below(values, weights, cuts):
    """The share of the weights whose value is below each cut."""
    order = np.argsort(values)
    sums = np.append(0, np.cumsum(weights[order]))
    return sums[np.searchsorted(values[order], cuts)] / sums[-1]


def missed_by_sets(name, trials, count, **kind):
    """Calibrate at 90% so many times. Return the true shares missed: overall, and by label."""
    rng, method, cuts = np.random.default_rng(0), registry().create(uqbench.SetMethod, name), []
    for _ in range(trials):
        logits, labels, groups = population(rng, count, **kind)
        found = method.nonconformity(uqbench.Batch.of(label_logits=logits, labels=labels))
        method.calibrate(uqbench.Calibration(found.numpy(), groups=groups))
        cuts.append(-method.thresholds * np.ones(8))
    logits, labels = (one.numpy() for one in population(rng, 500 * trials, **kind)[:2])
    parts = labels / labels.sum(1, keepdims=True).clip(1)
    columns = list(zip(logits.T, labels.T, parts.T, np.transpose(cuts), strict=True))
    overall = sum(below(z, part, cut) * part.sum() for z, _, part, cut in columns) / parts.sum()
    return np.transpose([overall, *(below(z, true, cut) for z, true, _, cut in columns)])


def missed_by_gates(trials, count, limit=0.1, **kind):
    """Fit so many gates. Return the true share of labels that each misses, and that it defers."""

    def rows(logits, labels, groups):
        values = {"label_logits": logits, "labels": labels}
        fields = uqbench.Fields(values, MultiLabel().rules, torch.device("cpu"))
        score = fields["label_margins"].abs().amin(1).double()
        columns = {"score:s": score, "loss": fields["loss"], "missed": fields["missed"]}
        return pd.DataFrame({k: v.numpy() for k, v in columns.items()} | {"group": groups})

    rng = np.random.default_rng(0)
    tables = (rows(*population(rng, count, **kind)) for _ in range(trials))
    cuts = [fit(table, NAMES, miss=limit).rest for table in tables]
    truth = rows(*population(rng, 500 * trials, **kind))
    score, missed = truth["score:s"].to_numpy(), truth["missed"]
    accepted = 1 - below(score, missed.fillna(0).to_numpy(), cuts)
    return np.transpose([missed.mean() * accepted, below(score, np.ones(len(score)), cuts)])
