"""CUDA against the CPU. `tox -e cuda` runs these."""

import numpy as np
import pandas as pd
import pytest
import torch

from support import OF_CLASSES, QUICK, TRAINED, Tiny, Toy, blobs, run, scores, value
from uqbench import Registry, Scorer
from uqbench_plugins.models.small_cnn import SmallCnn

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU, so CUDA was NOT checked"),
]

DEVICES = ("cpu", "cuda")
# The devices have different random generators, so these agree only in distribution.
SAMPLED = {
    name for name in Registry().names(Scorer) if "samples" in Registry().create(Scorer, name).needs
}


NEED_ARGUMENTS = {"pytorch-ood/MCM", "pytorch-ood/WeightedEBO"}


@pytest.mark.parametrize("name", sorted({s.name for s in OF_CLASSES} - NEED_ARGUMENTS))
def test_every_scorer_agrees(name, tmp_path):
    torch.manual_seed(0)
    torch.save(Tiny().build((1, 8, 8), 3).state_dict(), tmp_path / "tiny.pt")
    # Without dropout, the meta-model trains from the same draws on both devices.
    meta = {"model": SmallCnn(dropout=0), "training": QUICK | {"optimizer": "sgd", "lr": 1e-3}}
    settings = {
        "weights": "tiny.pt",
        "scorers": [name],
        "scorer": dict.fromkeys(TRAINED, meta),
        "sampler": {name: {"passes": 2000} for name in ("dropout", "dropconnect", "batchnorm")},
    }
    on_cpu, on_gpu = (scores(run(device=device, **settings), name) for device in DEVICES)
    tolerance = (0.3 if name in SAMPLED else 0.02) * on_cpu.std()
    assert np.abs(on_gpu - on_cpu).mean() < tolerance


@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.parametrize(
    "model", ["small-cnn", "bayes", {"name": "small-cnn", "spectral_norm": 3}], ids=str
)
def test_training_reaches_the_same_accuracy(model, precision):
    settings = {
        "dataset": Toy(train=blobs(2000), test=blobs(2000, 9)),
        "model": model,
        "training": {"epochs": 4, "precision": precision},
        "scorers": ["sr"],
    }
    on_cpu, on_gpu = (value(run(device=device, **settings), "accuracy") for device in DEVICES)
    assert on_gpu == pytest.approx(on_cpu, abs=0.04)


def test_inference_is_true_float32(tmp_path):
    torch.save(SmallCnn().build((1, 8, 8), 3).state_dict(), tmp_path / "cnn.pt")
    settings = {"model": "small-cnn", "weights": "cnn.pt", "scorers": ["energy"]}
    on_cpu, on_gpu = (scores(run(device=device, **settings), "energy") for device in DEVICES)
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-6)


def test_a_run_repeats_exactly():
    settings = {"model": "small-cnn", "device": "cuda", "training": {"epochs": 2, "shift": 1}}
    cold, *others = (run(cache=cache, **settings).samples for cache in (True, True, False))
    for other in others:
        pd.testing.assert_frame_equal(cold, other, check_exact=True)
