"""Small files in the formats in which the public datasets are distributed."""

import pickle
import struct

import numpy as np
import scipy.io
from torchvision.datasets import cifar, svhn

from support import blobs


def write(name, root, monkeypatch, count=10):
    """Write a dataset under `root`, and return the test split that was written."""
    for module in (cifar, svhn):
        monkeypatch.setattr(module, "check_integrity", lambda path, md5: True)
    root.mkdir(exist_ok=True)
    side, channels = (28, 1) if "mnist" in name else (32, 3)
    splits = [blobs(count, seed, 10, side, channels) for seed in (0, 1)]
    train, test = [(split.images.pixels.numpy(), split.labels.numpy()) for split in splits]
    {"cifar": _cifar, "svhn": _svhn}.get(name.rstrip("01"), _mnist)(name, root, train, test)
    return splits[1]


def _cifar(name, root, train, test):
    loader = cifar.CIFAR10 if name == "cifar10" else cifar.CIFAR100
    folder = root / loader.base_folder
    folder.mkdir()
    for files, (pixels, labels) in ((loader.train_list, train), (loader.test_list, test)):
        for (file, _), rows in zip(
            files, np.array_split(range(len(labels)), len(files)), strict=True
        ):
            entry = {"data": pixels[rows].reshape(len(rows), -1), "labels": labels[rows].tolist()}
            (folder / file).write_bytes(pickle.dumps(entry))
    names = [f"class {index}" for index in range(int(name.removeprefix("cifar")))]
    (folder / loader.meta["filename"]).write_bytes(pickle.dumps({loader.meta["key"]: names}))


def _svhn(name, root, train, test):
    for role, (pixels, labels) in (("train", train), ("test", test)):
        content = {"X": pixels.transpose(2, 3, 1, 0), "y": np.where(labels, labels, 10)[:, None]}
        scipy.io.savemat(root / f"{role}_32x32.mat", content)


def _mnist(name, root, train, test):
    folder = root / ("MNIST" if name == "mnist" else "FashionMNIST") / "raw"
    folder.mkdir(parents=True)
    for prefix, (pixels, labels) in (("train", train), ("t10k", test)):
        header = struct.pack(">4i", 2051, len(labels), 28, 28)
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(header + pixels.tobytes())
        header = struct.pack(">2i", 2049, len(labels))
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(header + labels.astype("u1").tobytes())
