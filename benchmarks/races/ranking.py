"""The ranking metrics against torch-uncertainty and scikit-learn, and the command's start."""

import subprocess
import sys

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import uqbench
from races import timed


def race(device):
    from torch_uncertainty.metrics.classification import AUGRC, AURC

    rng, registry = np.random.default_rng(0), uqbench.Registry()
    confidence = 0.5 + rng.beta(5, 1, 1_000_000) / 2
    loss = 1.0 * (rng.random(len(confidence)) > confidence)
    names = ["aurc", "augrc", "failure_auroc", *registry.expand(uqbench.Metric, "adr")]
    metrics = [registry.create(uqbench.Metric, name) for name in names]
    probs, labels = torch.tensor(confidence, device=device), torch.tensor(1 - loss, device=device)

    def ours():
        outcomes = uqbench.Outcomes(score=confidence, loss=loss)
        return [metric.compute(outcomes) for metric in metrics]

    def peers():
        areas = [AURC().to(device), AUGRC().to(device)]
        for area in areas:
            area.update(probs, labels)
        return [*(float(area.compute()) for area in areas), roc_auc_score(1 - loss, confidence)]

    (own, found), (theirs, expected) = timed(ours, 5), timed(peers, 5)
    assert np.allclose(found[:3], expected, atol=1e-5)
    print(f"1,000,000 scores: uqbench {own:.3f} s, peers {theirs:.3f} s, {theirs / own:.1f}x")


def start_up(device):
    for arguments in (["-m", "uqbench", "--help"], ["-c", "import torch"]):
        title, command = " ".join(arguments[1:]), [sys.executable, *arguments]
        seconds, _ = timed(lambda c=command: subprocess.run(c, check=True, capture_output=True), 3)
        print(f"{title}: {seconds:.2f} s")
