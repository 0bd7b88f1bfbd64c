"""Saved predictions, images and models with several labels per sample."""

import numpy as np
import pandas as pd
import torch
from torch import nn

import uqbench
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


def missed_by_sets(name, trials, count, coverage=0.9, **kind):
    """Calibrate so many times. Return the true shares missed: of images, and of each label."""
    rng = np.random.default_rng(0)
    logits, labels, _ = population(rng, 200 * trials + 20_000, **kind)
    logits, labels = logits[labels.any(1)], labels[labels.any(1)]
    method, shares = uqbench.Registry().create(uqbench.SetMethod, name, {"coverage": coverage}), []
    for _ in range(trials):
        seen, true, groups = population(rng, count, **kind)
        found = method.nonconformity(uqbench.Batch.of(label_logits=seen, labels=true))
        method.calibrate(uqbench.Calibration(found.numpy(), groups=groups))
        missed = labels * ~method.predict(uqbench.Batch.of(label_logits=logits))
        shares.append([(missed.sum(1) / labels.sum(1)).mean(), *missed.sum(0) / labels.sum(0)])
    return np.array(shares)


def missed_by_gates(trials, count, limit=0.1, **kind):
    """Fit so many gates. Return the true share of labels that each misses, and that it defers."""
    from gate_simulations import fit

    def rows(logits, labels, groups):
        values = {"label_logits": logits, "labels": labels}
        fields = uqbench.Fields(values, MultiLabel().rules, torch.device("cpu"))
        score = fields["label_margins"].abs().amin(1).double()
        columns = {"score:s": score, "loss": fields["loss"], "missed": fields["missed"]}
        return pd.DataFrame({k: v.numpy() for k, v in columns.items()} | {"group": groups})

    rng, shares = np.random.default_rng(0), []
    truth = rows(*population(rng, 200 * trials + 20_000, **kind))
    for _ in range(trials):
        table = rows(*population(rng, count, **kind))
        accepted = fit(table, NAMES, miss=limit).accepts(truth["score:s"])
        shares.append([(truth["missed"] * accepted).mean(), 1 - accepted.mean()])
    return np.array(shares)
