"""Public data and published models. `tox -e reference` runs these; see docs/development.md."""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm.utils
import torch
import transformers
from PIL import Image
from scipy.special import xlogy
from scipy.stats import entropy, spearmanr

import uqbench
from support import WHOLE_TEST, cli, value

pytestmark = pytest.mark.reference


def folder(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


def test_evaluate_matches_every_expected_value():
    predictions = folder("UQBENCH_REFERENCE") / "predictions"
    expected = pd.read_csv(predictions / "expected.csv", index_col="file")
    assert len(expected) == 8
    for file, row in expected.iterrows():
        assert cli("evaluate", predictions / file, "--bins", 10, "--out", file).exit_code == 0
        found = pd.read_csv(f"{file}/leaderboard.csv", index_col="scorer").loc["sr"]
        for metric, figure in row.dropna().items():
            name = metric.removeprefix("published_")
            assert found[name] == pytest.approx(figure, abs=1e-4), (file, metric)


@pytest.fixture
def imagenet(tmp_path):
    """1,000 labelled images, linked into folders that are named by class index."""
    source = folder("UQBENCH_IMAGENET")
    table = pd.read_csv(source / "images.csv")
    links = []
    for name, label in zip(table["ImageId"], table["TrueLabel"] - 1, strict=True):
        links.append(tmp_path / "images" / str(label) / f"{name}.png")
        links[-1].parent.mkdir(parents=True, exist_ok=True)
        links[-1].symlink_to(source / "images" / links[-1].name)
    return links


@torch.no_grad()
def plain_loop(model, transform, files):
    predicted = []
    for start in range(0, len(files), 20):
        batch = [transform(Image.open(file).convert("RGB")) for file in files[start : start + 20]]
        output = model.eval()(torch.stack(batch))
        predicted += getattr(output, "logits", output).argmax(1).tolist()
    return predicted


def assert_as_plain_loop(predicted, labels, **settings):
    result = uqbench.run(splits=WHOLE_TEST, scorers=["sr"], **settings)
    accuracy = sum(map(int.__eq__, predicted, labels)) / len(labels)
    print(f"{settings['model']}: plain loop {accuracy}, uqbench {value(result, 'accuracy')}")
    assert accuracy > 0.6
    assert value(result, "accuracy") == pytest.approx(accuracy)


def test_a_timm_model(imagenet):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    labels = [int(file.parent.name) for file in imagenet]
    settings = {"dataset": "images", "model": "timm:resnet18.a1_in1k", "class_map": "numbers"}
    assert_as_plain_loop(plain_loop(model, transform, imagenet), labels, **settings)


def test_a_hugging_face_model(imagenet):
    name = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    predicted = plain_loop(
        model, lambda i: processor(i, return_tensors="pt").pixel_values[0], imagenet
    )
    labels = [int(file.parent.name) for file in imagenet]
    assert_as_plain_loop(
        predicted, labels, dataset="images", model=f"hf:{name}", class_map="numbers"
    )


def test_a_timm_model_fine_tuned_to_six_classes(imagenet, tmp_path):
    bounds = {"bird": 25, "dog": 151, "insect": 300, "mammal": 330, "thing": 398, "food": 924}
    names, files = sorted(bounds), []
    for file in imagenet:
        kind = [name for name, start in bounds.items() if start <= int(file.parent.name)] or [
            "bird"
        ]
        files.append(tmp_path / ("six" if len(files) % 2 else "train") / kind[-1] / file.name)
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        file.rename(files[-1])
    labels = [names.index(file.parent.name) for file in files]

    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=6)
    options = {"img_size": 128, "mean": [0.5] * 3, "std": [0.3] * 3}
    transform = timm.data.create_transform(**timm.data.resolve_data_config(options, model=model))
    images = torch.stack([transform(Image.open(file).convert("RGB")) for file in files[::2]])
    optimizer = torch.optim.AdamW(model.parameters(), 5e-4)
    for rows in torch.cat([torch.randperm(500) for _ in range(3)]).split(25):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            model(images[rows]), torch.tensor(labels[::2])[rows]
        ).backward()
        optimizer.step()
    saver = timm.utils.CheckpointSaver(
        model,
        optimizer,
        argparse.Namespace(model="resnet18", **options),
        checkpoint_dir=str(tmp_path),
    )
    saver.save_checkpoint(0, metric=1.0)

    settings = {"dataset": "six", "model": "timm:resnet18.a1_in1k", "weights": "model_best.pth.tar"}
    assert_as_plain_loop(plain_loop(model, transform, files[1::2]), labels[1::2], **settings)


def test_soft_label_metrics_on_cifar10h():
    predictions = folder("UQBENCH_REFERENCE") / "predictions"
    model, votes = (predictions / f"cifar10{name}.npz" for name in ("_wideresnet", "h_votes"))
    assert cli("evaluate", model, "--soft-labels", votes, "--out", "out").exit_code == 0
    found = pd.read_csv("out/leaderboard.csv", index_col="scorer").loc["entropy"]
    probs, human = np.load(model)["probs"].astype(float), np.load(votes)["probs"]
    assert found["soft_cross_entropy"] == pytest.approx(
        -xlogy(human, probs).sum(1).mean(), abs=1e-4
    )
    expected = spearmanr(entropy(probs, axis=1), entropy(human, axis=1).round(9)).statistic
    assert found["disagreement_correlation"] == pytest.approx(expected, abs=1e-4)
